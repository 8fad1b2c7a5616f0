"""Agents that know only OpenAI's client are trained."""

import concurrent.futures
import functools

import jax
import numpy as np
import pytest

from jaxrl import UsageError, language
from jaxrl.language.episodes import flat
from tests.language import tiny
from tests.language.serving.served import served, until

SIZES = {"num_envs": 16, "group_size": 8, "rollout_length": 64, "lora_rank": 8, "remat": False}


def played_by(agent):
    return language.TaskSet(language.read_tasks(tiny.rows(answer="xY")), agent=agent)


async def asking_later(client, task):
    async with client:
        reply = await client.chat.completions.create(model="any", messages=task.messages, seed=1)
    return len(reply.choices[0].message.content)


@pytest.mark.parametrize("agent", [tiny.asking_twice, asking_later])
def test_an_agents_episodes_differ_and_have_a_ratio_of_1(agent, key):
    learner = language.grpo(tiny.model(), played_by(agent), reply_length=3, **SIZES)
    state = learner.init(key)
    _, groups = learner.env.draw(state.memory.choices, key, 2, learner.policy(state))
    assert [episode.error for episode in flat(groups)] == [None] * 16
    assert len({tuple(episode.tokens) for episode in groups[0]}) > 4
    assert tiny.gap_to_learner(learner, state, groups) < 1e-4


@pytest.mark.parametrize(
    ("agent", "cause"),
    [(lambda client, task: 1, "must call the client"), (lambda client, task: 1 / 0, "ZeroDiv")],
)
def test_an_agent_that_always_fails_is_named(agent, cause, key):
    with pytest.raises(UsageError, match=cause):
        language.evaluate(tiny.model(), played_by(agent), key)


@pytest.mark.slow
def test_an_agent_function_learns():
    settings = SIZES | {"num_envs": 64, "group_size": 32, "learning_rate": 0.005}
    learner = language.grpo(tiny.model(), played_by(tiny.asking_twice), iterations=40, **settings)
    runs = [learner.train(jax.random.key(seed))[1]["accuracy"] for seed in range(3)]
    assert np.mean([x[0] for x in runs]) < 0.35
    assert np.median([x[-5:].mean() for x in runs]) > 0.7  # the frozen head is too narrow for 1


def outside_episode(client, seed):
    """The tool takes a small letter, and the answer after its result must be a capital one."""
    messages, asking = (
        [{"role": "user", "content": "a"}],
        {"model": "", "max_tokens": 1, "seed": seed},
    )
    first = client.chat.completions.create(messages=messages, **asking)
    is_found = first.choices[0].message.content.islower()
    messages += [first.choices[0].message, {"role": "tool", "content": "cb"[is_found] * 8}]
    second = client.chat.completions.create(messages=messages, **asking)
    return [first.id, second.id], (is_found + second.choices[0].message.content.isupper()) / 2


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_an_outside_script_with_a_tool_learns_through_the_endpoint(seed, tmp_path):
    buffer, iterations, width = tmp_path / "buffer.db", 12, 32
    sizes = SIZES | {"num_envs": width, "group_size": width, "iterations": iterations}
    sizes |= {"buffer": language.buffers.sql(buffer, 120), "learning_rate": 0.01, "lora_rank": None}
    learner = language.grpo(tiny.model(), None, **sizes)

    def rewarded(seed):
        ids, reward = outside_episode(server.client, seed)
        assert server.call("/feedback", {"msg_ids": ids, "reward": reward})[0] == 200

    def is_serving(version):
        return server.call("/health")[1]["version"] == version or training.done()

    with served(buffer, slots=4) as server, concurrent.futures.ThreadPoolExecutor(9) as pool:
        training = pool.submit(learner.train, jax.random.key(seed))
        for version in range(iterations):
            until(functools.partial(is_serving, version))
            first = width * (seed * iterations + version)
            list(pool.map(rewarded, range(first, first + width)))
            assert server.call("/commit", {})[1]["groups"] == 1
        metrics = training.result()[1]
    print(metrics["episode_return"].round(2))
    assert not metrics["staleness"].any()
    assert metrics["episode_return"][0] < 0.4
    assert metrics["episode_return"][-3:].mean() > 0.6  # one right turn of the two earns 0.5
