import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.envs.cluster import heuristics, node_scorer
from jaxrl.envs.cluster.placement import files, leftovers
from jaxrl.envs.cluster.placement.env import pod_placement
from jaxrl.envs.cluster.placement.heuristics import NO_POD
from jaxrl.envs.cluster.placement.workload import Node, Pod
from jaxrl.runs.cluster.placing import allocation_curve
from jaxrl.runs.cluster.scheduling import last_states
from tests.probes import close

NODES = "cpu_milli,memory_mib,gpu,model\n12000,9000,2,T4\n"
PODS = "cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "".join(
    5 * ["4000,1,1,500\n"] + 3 * ["8000,1,1,1000\n"] + 2 * ["2000,1,0,0\n"]
)
NAMES = "dot_prod", "gpu_clustering", "gpu_packing", "best_fit", "fgd"
# Weng et al. 2023: pods and units placed in file order; each mean and deviation at 130% and 100%.
IN_ORDER = {
    "default": "7375 5417520 7489 5502550 7538 5541790 7695 5685920 7886 5857560",
    "gpuspec33": "6669 4868450 6816 4950050 6904 5016080 6698 4896840 7330 5313290",
}
PUBLISHED = {
    "default": "87.47 .32 90.85 .20 91.88 .62 92.00 .54 93.08 .13 95.39 .08 "
    "86.30 .33 90.62 .19 91.65 .61 91.78 .53 92.86 .14 95.23 .11",
    "gpushare100": "79.44 .13 82.42 .31 82.65 .48 82.57 .49 85.01 .20 86.90 .15 "
    "78.90 .15 81.98 .30 82.22 .51 82.13 .50 84.62 .22 86.64 .16",
    "gpuspec33": "86.46 .13 89.14 .38 92.12 .68 93.22 .63 93.09 .15 94.55 .14 "
    "83.87 .26 79.82 .25 81.09 .22 82.22 .39 80.40 .27 87.84 .18",
    "multigpu50": "90.27 .44 94.85 .21 95.81 .29 96.18 .31 95.74 .19 97.18 .10 "
    "81.28 .83 94.73 .20 95.69 .28 96.06 .31 95.62 .18 97.09 .11",
}


@pytest.fixture
def written(tmp_path):
    def write(nodes=NODES, pods=PODS):
        (tmp_path / "nodes.csv").write_text(nodes)
        (tmp_path / "pods.csv").write_text(pods)
        return tmp_path / "nodes.csv", tmp_path / "pods.csv"

    return write


def alibaba(data, workload):
    folder = data("gpu2023")
    return folder / "openb_node_list_gpu_node.csv", folder / f"openb_pod_list_{workload}.csv"


def test_fragmentation_and_scores_of_a_worked_example(written):
    env = pod_placement(*written())
    node, pod = Node(10_000, 9000, jnp.array([1000, 300]), 0, 0), Pod(2000, 1, 300)

    @jax.jit
    def figures():
        before, after = (env.workload.fragmentation(node, x) / 10 for x in (NO_POD, pod))
        return before, after, heuristics(env)["fgd"].score((), node, pod)

    assert [x.tolist() for x in figures()] == [[500, 500], [650, 200], [46, 57]]


def test_any_actions_exceed_no_resource_and_drop_only_what_fits_nowhere(key):
    env = pod_placement()

    def step(state, key):
        action = jax.random.randint(key, (2,), -1, 50)
        after, result = env.step(key, state, action)
        return after, (state.free, result.reward)

    def play(key):
        return jax.lax.scan(step, env.reset(key)[0], jax.random.split(key, env.max_steps))

    last, (frees, rewards) = jax.device_get(jax.jit(play)(key))
    pods = np.asarray(env.workload.pods)[last.arrivals[: last.length]]
    assert last.free[:, : len(last.kinds)].min() >= 0
    assert last.dropped == last.length - last.placed.sum() > 20
    for time, (cpu, gpus, units, memory, accepted) in enumerate(pods):
        free, taken = frees[time], frees[time] - frees[time + 1]
        fits = (free[0] >= cpu) & (free[1] >= memory) & ((free[2:] >= units).sum(0) >= gpus)
        fits &= (accepted >> last.models) & 1 > 0
        assert last.placed[time] == fits.any()
        assert np.all(fits[taken.any(0)])
        asked = [cpu, memory, *[units] * gpus] if fits.any() else []
        assert taken[taken > 0].tolist() == asked
    close(rewards.sum(), 100 * last.units[1:] @ [0.96, 0.04] / env.capacity, 1e-2)


@pytest.mark.slow
def test_scoring_only_what_changed_changes_no_choice():
    env = pod_placement()
    for agent in (heuristics(env)["fgd"], heuristics(env)["gpu_clustering"]):
        kept, fresh = (last_states(env, x, 0, 2) for x in (agent, agent.without_cache()))
        assert all(np.array_equal(a.free, b.free) for a, b in zip(kept, fresh, strict=True))


def test_the_curve_averages_what_rounds_to_each_per_cent():
    arrived = np.array([0.4, 0.5, 1.2, 1.4, 3.0, 7.0])
    curve = allocation_curve(arrived, np.array([1, 2, 3, 5, 10, 20]), 7)
    close(curve, [1.5, 4, 6, 10, 10, 15, 20, 20])


def test_files_as_a_spreadsheet_saves_them(written):
    clean = pod_placement(*written()).files_checksum
    saved = "\ufeffOur nodes\n\nCPU_milli;Memory_MiB;GPU;Model\n12000;9000;2;t4\n;;;\n"
    assert pod_placement(*written(saved, PODS.replace(",", "\t"))).files_checksum == clean


@pytest.mark.parametrize(
    ("nodes", "pods", "cause"),
    [
        (PODS, NODES, "nodes' file comes first"),
        (NODES.replace("12000", "12.000"), PODS, "line 2.*thousands"),
        (NODES, PODS + "1,1,2,500\n", "line 12.*num_gpu=2"),
        (NODES.replace(",2,", f",{files.MOST_GPUS + 1},"), PODS, "from 0 to 16"),
    ],
)
def test_a_bad_file_is_named(nodes, pods, cause, written):
    with pytest.raises(UsageError, match=cause):
        pod_placement(*written(nodes, pods))


def test_the_scorer_is_for_placement_alone():
    with pytest.raises(UsageError, match="cluster/placement"):
        node_scorer(jaxrl.make("cluster/deeprm"))


@pytest.mark.slow
@pytest.mark.parametrize("workload", IN_ORDER)
def test_in_file_order_the_authors_placements_are_exact(workload, data):
    found = jaxrl.runs.place(*alibaba(data, workload), NAMES, in_order=True)["policies"]
    own = [f"{x['placed']} {x['allocated_units']}" for x in found.values()]
    assert " ".join(own) == IN_ORDER[workload]


@pytest.mark.slow
@pytest.mark.parametrize("workload", PUBLISHED)
def test_the_published_table(workload, data):
    found = jaxrl.runs.place(*alibaba(data, workload), ["random", *NAMES])["policies"].values()
    own = [x[name] for name in ("allocation", "allocation_at_100") for x in found]
    print(workload, np.round(own, 2).tolist())
    means, deviations = np.array(PUBLISHED[workload].split(), float).reshape(-1, 2).T
    assert np.all(np.abs(own - means) <= np.maximum(0.2, 1.35 * deviations))


def test_a_free_share_is_worth_the_dual_prices_of_the_pods_that_fit_it():
    # Each 700 needs a GPU, and leaves room for all the 300s, which so cost nothing. 500s pair up.
    units = np.repeat([700, 300, 500], [10, 5, 4])
    worth = np.linspace(0, 1, 1001) - leftovers.unpackable(units)
    np.testing.assert_allclose(worth[[299, 300, 500, 699, 700]], [0, 0, 0.5, 0.5, 1], atol=1e-6)
