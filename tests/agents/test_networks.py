import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UsageError, agents, spaces
from tests.probes import close


def apply(agent, obs, variables=None, **inputs):
    key = jax.random.key(0)
    variables = variables or agent.init(key, {"obs": obs})
    return agent.step(variables, variables.initial_carry, {"obs": obs, **inputs}, key)[1]


def test_reordering_jobs_reorders_their_scores():
    jobs, order = np.random.default_rng(0).random((5, 3)), np.array([3, 0, 4, 1, 2])
    score = jax.jit(lambda jobs: apply(agents.job_scorer(), {"jobs": jobs, "t": 0.5})["logits"])
    logits, reordered = 1000 * score(jobs), 1000 * score(jobs[order])
    assert np.ptp(logits[:5]) > 0.1
    close(reordered, logits[np.append(order, 5)], 1e-3)


def test_the_normalizer_sees_only_live_rows_and_keeps_a_constant_finite(key):
    agent = agents.normalizer()
    obs = jnp.array([[10000, 7], [10001, 7], [10002, 7], [jnp.nan, 0]])[:, None]
    variables, live = agent.init(key, {"obs": obs[0, 0]}), jnp.arange(4)[:, None] < 3
    history = agents.History({"obs": obs}, live, jax.random.split(key, (4, 1)), ())
    variables = variables._replace(stats=agent.adapt(variables, history, live))
    close(apply(agent, obs[2, 0], variables)["features"], [1 / 0.8165, 0], 1e-4)


def test_observations_are_encoded_by_their_space():
    space = spaces.Dict(kind=spaces.Discrete(3), pixel=spaces.Box(0, 255, (1,), np.uint8))
    obs = {"kind": jnp.int32(1), "pixel": jnp.array([51], jnp.uint8)}
    features = apply(agents.encode(space), obs)["features"]
    close(features["kind"], [0, 1, 0])
    close(features["pixel"], [0.2])


@pytest.mark.parametrize("squash", [False, True])
def test_continuous_actions_are_centred_and_within_bounds(squash, key):
    space = spaces.Box([[2, -1]], [[6, 0]])
    agent, obs = agents.acting(agents.policy_head(space, squash=squash), space), jnp.zeros(2)

    @jax.jit
    def act():
        variables, keys = agent.init(key, {"obs": obs}), jax.random.split(key, 200)
        drawn = jax.vmap(lambda k: agent.step(variables, (), {"obs": obs}, k)[1]["action"])(keys)
        return apply(agent, obs, variables, greedy=True)["action"], jax.vmap(space.contains)(drawn)

    greedy, inside = act()
    close(greedy, [[4, -0.5]])
    assert inside.all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: apply(agents.cnn(), jnp.zeros(4)), "needs an image"),
        (lambda: apply(agents.job_scorer(), jnp.zeros(4)), "entry 'jobs'"),
        (lambda: agents.mlp(activation="rellu"), "Did you mean 'relu'"),
        (lambda: agents.mlp((64, 0)), "hidden=0"),
    ],
)
def test_misuse_is_explained(build, message):
    with pytest.raises(UsageError, match=message):
        build()


def test_q_values_follow_their_jobs():
    jobs, order = np.random.default_rng(0).random((3, 2)), np.array([2, 0, 1])
    critic = agents.chain(agents.job_scorer(other_actions=0), agents.q_head(spaces.Discrete(3)))
    q = jax.jit(lambda jobs: 1000 * apply(critic, {"jobs": jobs})["q"])
    close(q(jobs[order]), q(jobs)[order], 1e-3)


def test_bfloat16_rounds_the_products_and_keeps_float32_weights(key):
    obs, first = jax.random.normal(key, (8, 2, 5)), jnp.zeros((8, 2), bool)
    history = agents.History({"obs": obs}, first, jax.random.split(key, (8, 2)), ())

    @jax.jit
    def results():
        exact, rounded = agents.mlp(), agents.mlp(dtype="bfloat16")
        variables = rounded.init(key, {"obs": obs[0, 0]})

        def loss(params, agent):
            features = agent.replay(variables._replace(params=params), history)[1]["features"]
            return jnp.mean(features**2), features

        both = [jax.grad(loss, has_aux=True)(variables.params, x) for x in (exact, rounded)]
        return *both, apply(rounded, obs[3, 1], variables)["features"]

    exact, rounded, stepped = results()
    for own, near in zip(jax.tree.leaves(rounded), jax.tree.leaves(exact), strict=True):
        assert own.dtype == jnp.float32
        assert 0 < np.abs(own - near).max() < 0.03 * np.abs(near).max()
    close(stepped, rounded[1][3, 1], 1e-5)
