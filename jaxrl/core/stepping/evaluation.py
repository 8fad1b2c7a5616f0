"""Score a policy on fresh episodes."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import loops, metrics, trees
from jaxrl.core.agent import Agent, Variables
from jaxrl.core.devices import tuning
from jaxrl.core.discontinuities import without_derivative
from jaxrl.core.env import Env, Step, reset_env, step_env
from jaxrl.core.keys import as_key
from jaxrl.core.loops import any_in_batch
from jaxrl.core.policy import Policy, as_policy
from jaxrl.core.settings import Count, Whole, checked, is_traced
from jaxrl.core.stepping import simulator, simulator_rollout
from jaxrl.core.stepping.rollout import Episodes, rollout_groups, start, stepping, take_step
from jaxrl.core.struct import PyTree
from jaxrl.core.trajectory import Trajectory
from jaxrl.errors import UsageError

_FEWEST_AT_ONCE, _MOST_AT_ONCE, _MOST_BYTES_AT_ONCE = 2**8, 2**15, 2**26


class Evaluation(NamedTuple):
    """The result of `evaluate`.

    Attributes:
        returns: `[episodes]` undiscounted returns.
        lengths: `[episodes]` episode lengths.
        figures: `[episodes]` for each episode metric, which is the env's `info` at the last step.
    """

    returns: Array  # [episodes] undiscounted
    lengths: Array  # [episodes]
    figures: dict[str, Array]  # [episodes] each: the env's `info` at the last step


@checked()
def evaluate(
    env: Env,
    policy: Policy | Agent,
    key: Array,
    episodes: Count = 128,
    *,
    greedy: bool = True,
    steps: Count | None = None,
    warmup: Whole = 0,
) -> Evaluation:
    """Evaluate a policy. This works under `jit` and `vmap` if the env does.

    The env's randomness depends on `key` and the episode's number alone, so policies that are given
    one key meet the same episodes.

    Args:
        env: the environment.
        policy: a trained policy, or a bare agent such as a heuristic.
        key: a PRNG key.
        episodes: the number of episodes.
        greedy: take the most likely action, rather than sampling.
        steps: the most steps to count; needed if the env is endless.
        warmup: steps to take before counting returns and lengths. Episode metrics still cover them.

    Returns:
        Each episode's return, length and metrics.

    Examples:
        >>> env = jaxrl.make("CartPole-v1")
        >>> jaxrl.evaluate(env, agents.random_agent(env.action_space), key, 8).returns.shape
        (8,)
    """
    env = env.for_evaluation()
    key, limit = as_key(key), _most_steps(env, steps) + (0 if steps is None else warmup)
    if simulator.is_external(env):
        return _on_host(env, as_policy(policy, env), key, episodes, greedy, limit, warmup)
    policy = as_policy(policy, env)
    batches = 1 if episodes <= _FEWEST_AT_ONCE else -(-episodes // _most_at_once(env, policy, key))
    width = -(-episodes // batches)

    def batch(first: Array | int) -> Evaluation:
        return _play(env, policy, key, width, greedy, limit, warmup, tuning.chosen(), first).result

    if batches == 1:
        results = batch(0)
    else:
        results = jax.lax.map(batch, width * jnp.arange(batches))
        results = jax.tree.map(lambda x: x.ravel()[:episodes], results)
    return by_jumps(results, policy.variables.params) if jumps(env, policy.variables) else results


def figures_of(env: Env) -> list[str]:
    """The names in an env's `info`. Finding them traces a whole step, and runs nothing."""

    def play(key: Array) -> Step:
        traceable = simulator.without_simulator(env)
        return step_env(traceable, key, reset_env(traceable, key)[0], env.action_space.zeros())[1]

    return list(jax.eval_shape(play, jax.random.key(0)).info)


def jumps(env: Env, variables: Variables) -> bool:
    """Whether the weights are traced, and episodes change with them only by discrete actions."""
    actions = jax.tree.leaves(jax.eval_shape(lambda: env.action_space.zeros()))
    is_smooth = all(jnp.issubdtype(x.dtype, jnp.floating) for x in actions)
    return not is_smooth and any(map(is_traced, jax.tree.leaves(variables.params)))


def by_jumps(values: PyTree, params: PyTree) -> PyTree:
    """What such episodes gave. It has no derivative in the weights."""
    return without_derivative(
        values,
        params,
        "With discrete actions, an episode's return changes with the weights only by jumps, so "
        "its derivative would be 0. Differentiate a surrogate instead, such as the log-probability "
        "of fresh actions times their advantages.",
    )


def _most_at_once(env: Env, policy: Policy, key: Array) -> int:
    each = trees.nbytes(jax.eval_shape(lambda: start(env, policy, key[None])))
    return max(min(_MOST_BYTES_AT_ONCE // each, _MOST_AT_ONCE), _FEWEST_AT_ONCE)


@checked()
def record(
    env: Env,
    policy: Policy | Agent,
    key: Array,
    episodes: Count = 64,
    *,
    greedy: bool = True,
    steps: Count | None = None,
) -> Trajectory:
    """Roll out whole episodes, to learn from or to look at.

    Args:
        env: the environment.
        policy: a trained policy, or a bare agent such as a heuristic.
        key: a PRNG key.
        episodes: the number of episodes.
        greedy: take the most likely action, rather than sampling.
        steps: the most steps in each; needed if the env is endless.

    Returns:
        A `[steps, episodes]` trajectory, whose `live` is false for padding.
    """
    key, length = as_key(key), _most_steps(env, steps)
    if simulator.is_external(env):
        return simulator_rollout.record(env, as_policy(policy, env), key, episodes, length, greedy)
    return rollout_groups(env, as_policy(policy, env), key, length, episodes, 1, greedy=greedy)


def _most_steps(env: Env, steps: int | None) -> int:
    limit = steps or env.max_steps
    if limit is None:
        raise UsageError(
            f"{type(env).__name__} is endless (its max_steps is None): "
            "say how long to evaluate it, such as steps=1000."
        )
    return limit


def _on_host(
    env: Env, policy: Policy, key: Array, episodes: int, greedy: bool, limit: int, warmup: int
) -> Evaluation:
    def read(rows: Iterator[Trajectory]) -> Evaluation:
        return totals(rows, warmup)[0]

    waves = simulator_rollout.waves(env, policy, key, episodes, limit, greedy, read)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *waves)


def totals(rows: Iterator[Trajectory], warmup: int = 0) -> tuple[Evaluation, np.ndarray]:
    """What the rows of a simulator's episodes add up to, and which episodes terminated."""
    returns: Any = np.float64(0)
    lengths: Any = np.int32(0)
    terminated: Any = np.False_
    figures: dict[str, Any] = {}
    for time, row in enumerate(rows):
        counts = row.live & (time >= warmup)
        returns, lengths = returns + np.where(counts, row.reward, np.float64(0)), lengths + counts
        figures = {n: np.where(counts, x, figures.get(n, np.nan)) for n, x in row.info.items()}
        terminated = terminated | (row.live & row.terminated)
    result = jax.tree.map(jnp.asarray, (np.float32(returns), lengths, figures))
    return Evaluation(*result), terminated


class Progress(NamedTuple):
    """Episodes that have ended go on stepping beside the others, but count no more."""

    time: Array
    now: Episodes
    running: Array  # [episodes]
    terminated: Array  # [episodes]
    result: Evaluation
    lost: Array  # [episodes] what rounding has taken from each return (Kahan summation)


def play(
    env: Env, policy: Policy, key: Array, episodes: int, greedy: bool, limit: int, warmup: int
) -> Progress:
    """Where the episodes stand after at most `limit` steps."""
    return _play(env, policy, key, episodes, greedy, limit, warmup, tuning.chosen())


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6, 7))
def _play(
    env: Env,
    policy: Policy,
    key: Array,
    episodes: int,
    greedy: bool,
    limit: int,
    warmup: int,
    chosen: tuning.Form | None,  # only so that `jit` keeps a trace for each
    first_number: Array | int = 0,
) -> Progress:
    numbers = first_number + jnp.arange(episodes)
    keys = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(key, number), 3))(numbers)
    at_time = jax.vmap(jax.random.fold_in, in_axes=(0, None))

    step_envs = stepping(env)

    def step(now: Episodes, time: Array) -> tuple[Episodes, Trajectory]:
        env_keys, action_keys = at_time(keys[:, 1], time), at_time(keys[:, 2], time)
        return take_step(step_envs, policy, now, env_keys, action_keys, greedy=greedy)

    def advance(progress: Progress) -> Progress:
        time, now, running, terminated, result, lost = progress
        now, row = step(now, time)
        returns = result.returns + (row.reward + lost)
        missed = (row.reward + lost) - (returns - result.returns)
        missed = jnp.where(jnp.isfinite(missed), missed, 0)
        counted = Evaluation(returns, result.lengths + 1, row.info), missed
        result, lost = trees.where(running & (time >= warmup), counted, (result, lost))
        terminated |= running & row.terminated
        return Progress(time + 1, now, running & ~row.done, terminated, result, lost)

    def goes_on(progress: Progress) -> Array:
        return (progress.time < limit) & any_in_batch(progress.running)

    now, time = start(env, policy, keys[:, 0]), jnp.zeros((), jnp.int32)
    figures = {
        name: jnp.full(episodes, metrics.missing())
        for name in jax.eval_shape(step, now, time)[1].info
    }
    nothing = Evaluation(now.episode_return, now.episode_length, figures)
    everyone = jnp.ones(episodes, bool)
    first = Progress(time, now, everyone, ~everyone, nothing, now.episode_return)
    return loops.while_loop(goes_on, advance, first, limit)
