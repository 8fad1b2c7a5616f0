"""Tiny models learn, and the loop around them keeps its books."""

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from jaxrl import UsageError, language, objectives as obj
from jaxrl.language import buffers
from jaxrl.language.evaluation import best_of
from jaxrl.objectives import recipes
from tests.language import tiny
from tests.probes import close

SIZES = {"num_envs": 64, "group_size": 32, "rollout_length": 2, "lora_rank": 8, "remat": False}
FEW = SIZES | {"num_envs": 8, "group_size": 4}


def examples(**columns):
    return language.TaskSet(language.read_tasks(tiny.rows(**columns)))


def trained(learner, seed=0):
    state, metrics = learner.train(jax.random.key(seed))
    return learner.policy(state), metrics


def for_three_seeds(learner):
    """Each run's metrics, through one learner so that they share its programs."""
    for seed in range(3):
        state, rows = learner.init(jax.random.key(seed)), []
        for _ in range(learner.iterations):
            state, row = learner.step(state)
            rows.append(row)
        yield learner.policy(state), {name: np.array([x[name] for x in rows]) for name in row}


@pytest.fixture(scope="module")
def teacher():
    settings = {"num_envs": 2, "iterations": 40, "lora_rank": None, "learning_rate": 0.01}
    return trained(language.sft(tiny.model(), examples(answer="xY"), **settings))[0]


def test_sft_of_all_weights_learns_the_answers_and_when_to_stop(teacher):
    assert language.generate(teacher, [8 * "a", 8 * "b"], reply_length=8) == ["x", "Y"]
    assert not teacher.variables.frozen


@pytest.mark.slow
def test_dpo_learns_the_preference():
    pairs = examples(chosen=["xx", "yy"], rejected=["yy", "x"])
    settings = {"num_envs": 4, "iterations": 20, "lora_rank": 4, "learning_rate": 0.01}
    for _, metrics in for_three_seeds(
        language.dpo(tiny.model(dtype="bfloat16"), pairs, **settings)
    ):
        close(metrics["loss/preference_loss"][0], np.log(2), 0.01)  # the reference is the base
        assert metrics["loss/preference_loss"][-1] < 0.3
        assert metrics["chosen_reward"][-1] > 0 > metrics["rejected_reward"][-1]


@pytest.mark.slow
def test_grpo_learns_and_leaves_the_base_alone():
    learner = language.grpo(
        tiny.model(), tiny.letters(), iterations=40, learning_rate=0.005, **SIZES
    )
    runs = list(for_three_seeds(learner))
    assert np.mean([metrics["accuracy"][0] for _, metrics in runs]) < 0.35
    assert np.median([metrics["accuracy"][-5:].mean() for _, metrics in runs]) > 0.8
    jax.tree.map(
        np.testing.assert_array_equal, runs[0][0].variables.frozen, tiny.model().variables.frozen
    )


@pytest.mark.slow
def test_distillation_learns_what_no_reward_pays_for(teacher):
    unpaid = tiny.letters(
        lambda reply: {"accuracy": tiny.accuracy(reply), "back": -tiny.accuracy(reply)}
    )
    settings = SIZES | {"objective": recipes.jsd(teacher), "iterations": 40, "learning_rate": 0.01}
    settings["lora_rank"] = None  # a frozen head this narrow cannot be as sure as the teacher
    runs = [x for _, x in for_three_seeds(language.grpo(tiny.model(), unpaid, **settings))]
    assert all((metrics["episode_return"] == 0).all() for metrics in runs)
    assert np.median([metrics["accuracy"][-5:].mean() for metrics in runs]) > 0.7


@pytest.mark.slow
def test_a_multi_turn_task_is_learned_from_the_models_tokens_alone(key):
    tasks = language.TaskSet(language.numbered_tasks(2), env=tiny.Echo())
    settings = SIZES | {"rollout_length": 24, "reply_length": 1, "learning_rate": 0.005}
    learner = language.grpo(
        tiny.model(), tasks, iterations=40, objective=recipes.gigpo(kl_weight=None), **settings
    )
    runs = list(for_three_seeds(learner))
    assert np.median([metrics["accuracy"][-5:].mean() for _, metrics in runs]) > 1.3

    trajectory, chat = learner.collect(learner.init(key))[1], tiny.model().agent.chat
    live, acted = trajectory.live[:, 0], trajectory.extras["acted"][:, 0]
    assert (
        chat.decode(trajectory.action[live & ~acted, 0].tolist())
        == "<end>.<start>ubbbbbbbb<end>.<start>a"
    )
    assert np.flatnonzero(acted).tolist() == [0, live.sum() - 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(recipes.__all__) - {"sft"}))
def test_every_recipe_learns(name, teacher):
    given = {"distill": [teacher], "jsd": [teacher]}.get(name, [])
    objective = getattr(recipes, name)(*given)
    more = {"expert": examples(answer="xY"), "group_size": 16} if name in ("mix", "chord") else {}
    settings = SIZES | {"iterations": 40, "learning_rate": 0.005, "objective": objective} | more
    if given:  # a frozen head this narrow cannot be as sure as the teacher
        settings |= {"lora_rank": None, "learning_rate": 0.01, "iterations": 80}
    tasks = tiny.letters(lambda reply: 2 * tiny.accuracy(reply) - 1)
    returns = trained(language.grpo(tiny.model(), tasks, **settings))[1]["episode_return"]
    assert returns[-10:].mean() > returns[:3].mean() + 0.5


@pytest.mark.slow
def test_the_value_head_learns_what_is_still_to_come(key):
    objective = obj.chain(obj.gae(0.5), obj.value_loss())
    tasks = language.TaskSet(
        language.read_tasks(tiny.rows(answer=[1, -1])), lambda x: x.task.answer
    )
    settings = {"num_envs": 16, "rollout_length": 3, "iterations": 60, "lora_rank": 4}
    learner = language.ppo(tiny.model(), tasks, objective=objective, learning_rate=0.01, **settings)
    losses = trained(learner)[1]["loss/value_loss"]
    assert losses[-5:].mean() < 0.1 * losses[0]


@pytest.mark.slow
def test_sharing_remat_micro_batches_and_devices_keep_the_gradient(key):
    def step(mesh=None, **settings):
        given = FEW | {"optimizer": optax.sgd(1.0), "lora_rank": None, "rollout_length": 4}
        learner = language.grpo(tiny.model(), tiny.letters(), **given | settings).across(mesh)
        before = learner.init(key)
        after = learner.policy(learner.step(before)[0]).variables.params
        if mesh:
            assert after["weights"]["embed_tokens"].addressable_shards[0].data.shape == (128, 8)
        return (
            ravel_pytree(jax.device_get(after))[0]
            - ravel_pytree(jax.device_get(learner.policy(before).variables.params))[0]
        )

    whole = step()
    assert np.abs(whole).max() > 0.01
    close(step(num_microbatches=8, remat=True), whole, 1e-4)
    close(step(Mesh(np.array(jax.devices()), ("devices",))), whole, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "ages"),
    [
        ({"sync_offset": 2}, [0, 1, 2, 2, 2]),
        ({"sync_interval": 3, "max_staleness": 1}, [0, 1, np.nan, 0, 1]),
        ({"buffer": buffers.priority(reads=2, cooldown=1)}, [0, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_staleness(settings, ages):
    learner = language.grpo(
        tiny.model(), tiny.letters(), iterations=5, learning_rate=0.01, **FEW, **settings
    )
    metrics = trained(learner)[1]
    close(metrics["staleness"], ages)
    assert ((metrics["approx_kl"] > 1e-8) == (np.array(ages) > 0)).all()


@pytest.mark.slow
def test_rescoring_makes_the_ratio_1_in_bfloat16_too():
    learner = language.grpo(tiny.model(dtype="bfloat16"), tiny.letters(), rescore=True, **FEW)
    assert np.abs(trained(learner)[1]["log_ratio"]).max() < 1e-6


@pytest.mark.slow
def test_dynamic_sampling_and_experts_fill_the_batch():
    rows = [{"prompt": "a", "answer": varied} for varied in (0, 0, 1)]
    tasks = language.TaskSet(
        language.read_tasks(rows), lambda x: x.task.answer * sum(x.text.encode())
    )
    objective = obj.chain(obj.dynamic_sampling(rounds=9), recipes.mix(kl_weight=None))
    settings = FEW | {"num_envs": 12, "objective": objective, "iterations": 2, "expert_share": 0.3}
    metrics = trained(language.grpo(tiny.model(), tasks, expert=examples(answer="xY"), **settings))[
        1
    ]
    close(metrics["kept"], [2 / 3] * 2)
    assert (metrics["extra_steps"] > 0).all()
    assert (metrics["loss/imitation_loss"] > 1).all()


def test_failing_rewards_drop_their_rows_unless_all_fail():
    def flaky(reply):
        if reply.task.answer == "x":
            raise ValueError
        return np.nan if ord(reply.text[0]) % 3 == 0 else 1

    metrics = trained(language.grpo(tiny.model(), tiny.letters(flaky), iterations=2, **FEW))[1]
    close(metrics["kept"], 1 - metrics["failed"] / 8)
    assert (metrics["failed"] > 4).any()
    assert (metrics["episode_return"] == 1).all()
    assert np.isfinite(metrics["loss/clipped_surrogate"]).all()
    with pytest.raises(UsageError, match=r"all 8 episodes.*KeyError: 'nope'.*test_learning.py"):
        trained(language.grpo(tiny.model(), tiny.letters(lambda x: x.task.row["nope"]), **FEW))


def test_evaluation_gives_the_mean_and_the_best_of_k(key):
    close([best_of(np.array([0, 0, 1, 0]), k) for k in (1, 2, 4)], [0.25, 0.5, 1])
    odd = tiny.letters(lambda reply: ord(reply.text[:1] or "a") % 2)
    result = language.evaluate(tiny.model(), odd, key, samples=6, greedy=False, rollout_length=1)
    ordered = [
        result.figures[f"{x}_of_{k}"].mean()
        for x, k in [("worst", 6), ("worst", 2), ("best", 2), ("best", 4)]
    ]
    assert ordered[0] < ordered[1] < result.returns.mean() < ordered[2] < ordered[3]
