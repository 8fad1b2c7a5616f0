"""What holds for any numbers, and the cases that Trinity-RFT could not be recorded on."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

import jaxrl
from jaxrl import agents, objectives as obj
from jaxrl.objectives import maths, recipes
from tests.objectives.given import KEY, descent, episodes, networks, prepared
from tests.probes import Combination, Recall, always, close

ESTIMATORS = ["k1", "k2", "k3", "capped_k3", "abs", "corrected_k3"]
ACTOR_TERMS = [
    obj.clipped_surrogate(dual_clip=3),
    obj.clipped_surrogate(per="sequence").replace(aggregation=obj.sequence_mean),
    obj.skip_stale_negatives(obj.gated_surrogate()),
    obj.policy_gradient([obj.importance(per="sequence"), obj.trust_ring(), obj.exp_advantage()]),
    obj.policy_gradient([obj.tapered_importance()]).replace(aggregation=obj.slot_mean()),
    obj.proximal_loss(1.0).replace(aggregation=obj.sequence_sum),
    obj.imitation_loss(emphasis="uncertain", cutoff=0.5).replace(aggregation=obj.sum_over()),
    obj.preference_loss(),
    obj.entropy_bonus(),
    *[obj.kl_loss(1.0, estimator) for estimator in ESTIMATORS],
]
ADVANTAGES = [
    [obj.kl_penalty(0.1), obj.gae(0.9), obj.normalize_advantages()],
    [obj.length_penalty(), obj.returns(), obj.batch_entropy_mask(0.5)],
    [obj.rank_penalty(0.5), obj.group_relative(balance=True), obj.policy_entropy_mask(0.1, 0.1)],
    [obj.last_reward(), obj.leave_one_out(), obj.divide_by_length()],
    [obj.filter_spread(), obj.soft_baseline()],
    [obj.group_in_group()],
    [obj.distillation(mixture=0.5)],
]


@pytest.mark.parametrize("seed", range(len(ADVANTAGES)))
def test_padding_and_gaps_of_any_value_change_nothing(seed):
    rng, shape = np.random.default_rng(seed), (6, 8)
    acted = (rng.random(shape) < 0.7) & (np.arange(8) != 3)
    names = "log_prob", "reference_log_prob", "teacher_log_prob", "entropy", "expected_score"
    drawn = {name: -rng.random(shape) for name in (*names, "reward", "value", "new")}
    terms = ACTOR_TERMS if seed == 0 else ACTOR_TERMS[:1]
    objective, nets = obj.chain(*ADVANTAGES[seed], *terms), networks(jnp.zeros(shape))

    @jax.jit
    def outcome(batch, new):
        batch = objective.prepare(objective.init(nets), batch, nets, KEY)[1]
        return descent(batch, new, *terms)

    def padded_with(filler):
        given = {name: np.where(acted, x, filler) for name, x in drawn.items()}
        new = given.pop("new")
        return outcome(episodes(acted, gamma=0.9, group=np.arange(8) // 4, **given), new)

    clean = padded_with(0.0)
    assert np.isfinite(clean[1]).all()
    assert np.abs(clean[1]).max() > 0
    for filler in (np.nan, -np.inf, 1e30):
        jax.tree.map(np.testing.assert_array_equal, padded_with(filler), clean)


def test_extreme_ratios_and_empty_masks_give_finite_gradients():
    new, given = np.array([[-1000.0, 0, -1000, 0]]), [0.0, -1000, 0, -1000]
    extras = {"log_prob": given, "reference_log_prob": given, "advantage": [1.0, 1, -1, -1]}
    (loss, _), gradient = descent(episodes(np.ones((1, 4)), **extras), new, *ACTOR_TERMS)
    assert np.isfinite([loss, *gradient.ravel()]).all()
    (loss, _), gradient = descent(episodes(np.zeros((1, 4)), **extras), new, *ACTOR_TERMS)
    assert [loss, *gradient.ravel()] == [0] * 5


def test_the_absolute_kl_has_no_gradient_where_the_policies_agree():
    assert jax.grad(maths.kl_estimate)(0.0, "abs") == 0


@pytest.mark.parametrize("mixture", [0.0, 0.2, 0.5, 1.0])
def test_distillation_follows_the_exact_gradient(mixture, key):
    logits, teacher = jax.nn.log_softmax(jax.random.normal(key, (2, 5)))

    def kl(p, q):
        return jnp.sum(jnp.exp(p) * (p - q))

    def divergence(logits):
        student = jax.nn.log_softmax(logits)
        if mixture in (0, 1):
            return kl(teacher, student) if mixture else kl(student, teacher)
        mix = jnp.log((1 - mixture) * jnp.exp(student) + mixture * jnp.exp(teacher))
        return mixture * kl(teacher, mix) + (1 - mixture) * kl(student, mix)

    def expected_loss(new):
        advantage = maths.distillation(logits, teacher, mixture)
        return -jnp.sum(jnp.exp(logits) * advantage * jax.nn.log_softmax(new))

    close(jax.jit(jax.grad(expected_loss))(logits), jax.jit(jax.grad(divergence))(logits))


def test_the_expected_score_is_the_policys_mean_of_the_score(key):
    dist = jaxrl.distributions.Categorical(jnp.log(jnp.array([[[0.2, 0.8]]])))
    nets = {"actor": lambda batch: {"dist": dist}}
    batch = obj.policy_entropy().apply((), obj.Batch(), nets, key)[1]
    close(batch["expected_score"], [[0.04 * (0.5004 - 1.6094) + 0.64 * (0.5004 - 0.2231)]], 1e-4)


def test_only_negative_advantages_are_masked_for_entropy():
    given = {"log_prob": 0.0, "entropy": 0.0, "expected_score": [9.0, 8, 7, 0]}
    batch = episodes(np.ones((1, 4)), advantage=[0.0, 1, -1, -1], **given)
    assert prepared(batch, obj.policy_entropy_mask(0.1, 1))[1]["mask"].tolist() == [[1, 1, 0, 1]]


def test_a_kl_penalty_reaches_group_advantages():
    batch = episodes(np.ones((2, 2)), log_prob=[1.0, 0], reference_log_prob=0.0)
    batch = prepared(batch, obj.kl_penalty(0.5), obj.group_relative(scale=None))[1]
    close(batch["advantage"][0], [-0.5, 0.5])


def test_lone_and_equal_episodes():
    batch = episodes(np.ones((1, 9)), np.array([0.9] * 8 + [2]), group=[0] * 8 + [1])
    batch = prepared(batch, obj.group_relative(ddof=0, balance=True, epsilon=1e-12))[1]
    assert batch["advantage"].tolist() == [[0] * 8 + [2]]


def test_steps_are_compared_where_their_observations_are_equal():
    seen = np.array([[1.0, 1.0], [2.0, 0.5], [0.0, -0.0]])
    batch = episodes(np.ones((3, 2)), np.array([1.0, 0]), value=seen)
    close(prepared(batch, obj.group_in_group())[1]["advantage"][:, 0], [1, 0.5, 1])


def test_greedy_episodes_meet_the_same_start_as_their_group(key):
    learner = jaxrl.grpo(Combination(), objective=recipes.remax(), num_envs=256, hidden=())
    variables = learner.init(key).networks["actor"].variables
    first_action = jax.tree.map(jnp.zeros_like, variables)
    state = learner.init(key, {"actor": first_action})
    trajectory = jax.jit(learner.collect)(state)[1]
    expected = np.where((trajectory.obs == 0).all(0), 1, -1)
    assert set(expected) == {1, -1}
    assert (trajectory.extras["greedy_return"] == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("split", ["microbatches", "devices"])
def test_splitting_a_minibatch_keeps_its_gradient(split, key):
    """Episodes of many lengths, dropped ones and expert ones lie unevenly among the parts."""

    @obj.transform
    def uneven(batch, nets, key):
        ragged = jax.random.bernoulli(key, jnp.linspace(0.2, 1, 16), batch["mask"].shape)
        return batch.keeping(jnp.arange(16) > 1) | {"mask": batch["mask"] & ragged}

    mix = recipes.chord(jaxrl.record(Recall(), always(1), key, 4), share=0.25, peak=0.5)
    objective = obj.chain(uneven, mix, *ACTOR_TERMS[1:8])
    settings = {"num_envs": 16, "num_minibatches": 2, "agent": agents.gru(4), "group_size": 4}

    def step(mesh=None, **more):
        learner = jaxrl.grpo(
            Recall(), objective=objective, optimizer=optax.sgd(1.0), **settings, **more
        ).across(mesh)
        before = jax.jit(learner.init)(key)
        after, metrics = jax.jit(learner.step)(before)
        weights = [ravel_pytree(s.networks["actor"].variables.params)[0] for s in (after, before)]
        return np.subtract(*weights), metrics

    whole = step()
    mesh = Mesh(np.array(jax.devices()), ("devices",))
    parts = step(num_microbatches=4) if split == "microbatches" else step(mesh)
    assert np.abs(whole[0]).max() > 0.01
    jax.tree.map(lambda a, b: close(a, b, 1e-4), parts, whole)
