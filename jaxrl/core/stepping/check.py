"""Tell an env's author what is wrong with it."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.env import Env, Step, action_mask, random_action, reset_env, step_env
from jaxrl.core.settings import Count, checked
from jaxrl.core.spaces import Dict, Discrete, MultiDiscrete, Space
from jaxrl.core.struct import PyTree
from jaxrl.errors import UsageError

_MOST_STEPS = 2_000
_TRACING_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@checked()
def check_env(env: Env, *, episodes: Count = 8, steps: Count | None = None) -> None:
    """Raise a `UsageError` that lists an env's faults, if it has any.

    It checks the spaces, tracing, and the shapes and dtypes of `reset` and `step`. If those are
    sound, it takes random legal actions and checks bounds, finiteness, masks and `max_steps`.

    Args:
        env: the environment.
        episodes: the number of episodes to play.
        steps: the most steps to play per episode; by default `max_steps`, up to 2,000.
    """
    faults = (
        list(_declaration_faults(env))
        or list(_tracing_faults(env))
        or list(_play_faults(env, episodes, steps or min(env.max_steps or 200, _MOST_STEPS)))
    )
    if faults:
        listed = "".join(f"\n- {fault}" for fault in faults)
        raise UsageError(f"{type(env).__name__} does not keep to the Env protocol:{listed}")


def _declaration_faults(env: Env) -> Iterator[str]:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, Space):
            yield f"{name} must be one of jaxrl.spaces, as an attribute or property, not {space!r}."
    limit = env.max_steps
    if limit is not None and not (isinstance(limit, int | np.integer) and limit > 0):
        yield f"max_steps must be a positive integer, or None if endless, not {limit!r}."
    try:
        hash(trees.structure(env).node_data())
    except TypeError as error:
        yield f"A static field is not hashable ({error}). Use a tuple, or annotate it Array."


def _tracing_faults(env: Env) -> Iterator[str]:
    key, action, method = jax.random.key(0), env.action_space.zeros(), "reset"
    try:
        # The env is an argument, so its float fields are traced, as in evaluation and sweeps.
        started = jax.eval_shape(lambda env: _arrays(env.reset(key)), env)
        if not isinstance(started, tuple) or len(started) != 2:
            yield "reset must return (state, obs)."
            return
        method = "step"
        stepped = jax.eval_shape(lambda e, s: _arrays(e.step(key, s, action)), env, started[0])
    except _TRACING_ERRORS as error:
        yield (
            f"{method} cannot be traced: {str(error).splitlines()[0]} Use jnp and jnp.where, not "
            "NumPy or if, on the state, the action and fields annotated float."
        )
        return
    except (AttributeError, LookupError, NotImplementedError, TypeError, ValueError) as error:
        yield f"{method} fails: {type(error).__name__}: {error}"
        declared = env.observation_space.zeros()
        if method == "step" and not trees.differences(declared, started[0], "", ""):
            yield "The state looks like an observation. Does reset return (state, obs)?"
        return
    if not (isinstance(stepped, tuple) and len(stepped) == 2 and isinstance(stepped[1], Step)):
        yield "step must return (state, jaxrl.Step(obs, reward, terminated, truncated))."
        return
    yield from _shape_faults(env, *started, *stepped)


def _arrays(result: PyTree) -> PyTree:
    return jax.tree.map(jnp.asarray, result)


def _shape_faults(env: Env, state: PyTree, obs: PyTree, after: PyTree, step: Step) -> Iterator[str]:
    declared = env.observation_space.zeros()
    for subject, difference in (
        ("state", trees.differences(state, after, "reset", "step")),
        ("obs", trees.differences(declared, obs, "observation_space", "reset")),
        ("obs", trees.differences(declared, step.obs, "observation_space", "step")),
    ):
        yield from (f"{subject}{phrase}: the shape and dtype must agree." for phrase in difference)
    for name in ("reward", "terminated", "truncated", "duration"):
        value, is_flag = getattr(step, name), name in ("terminated", "truncated")
        if getattr(value, "shape", None) != ():
            yield f"{name} has shape {getattr(value, 'shape', None)} but must be a scalar."
        elif (value.dtype == bool) != is_flag:
            yield f"{name} has dtype {value.dtype} but must be {'bool' if is_flag else 'float'}."
    if not isinstance(step.info, Mapping):
        yield "info must be a dict."
    for group in env.agent_groups or [env]:
        yield from _mask_faults(group.observation_space, group.action_space)


def _mask_faults(seen: Space, actions: Space) -> Iterator[str]:
    mask = action_mask(seen.zeros())
    if mask is not None and not isinstance(actions, Discrete | MultiDiscrete):
        yield f"action_mask needs a Discrete or MultiDiscrete action space, not {actions}."
    elif mask is not None and mask.shape != (needed := (actions.num_options,)):  # type: ignore[attr-defined]
        yield f"action_mask has shape {mask.shape}, but {actions} needs {needed}."


def _play_faults(env: Env, episodes: int, steps: int) -> Iterator[str]:
    def one_step(now: tuple[PyTree, PyTree], key: Array) -> tuple[tuple[PyTree, PyTree], Any]:
        action_key, env_key = jax.random.split(key)
        action = random_action(env.action_space, now[1], action_key)
        state, step = step_env(env, env_key, now[0], action)
        return (state, step.obs), (now[1], step)

    def play(key: Array) -> tuple[PyTree, Step]:
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(one_step, reset_env(env, keys[0]), keys[1:])[1]

    keys = jax.random.split(jax.random.key(0), episodes)
    obs, step = jax.device_get(jax.jit(jax.vmap(play))(keys))
    done = step.terminated | step.truncated
    live = np.cumsum(done, axis=1) - done == 0
    seen = jax.tree.map(lambda a, b: np.concatenate([a[:, 0], b[live]]), obs, step.obs)
    yield from _bound_faults("obs", env.observation_space, seen)
    if not np.isfinite(step.reward[live]).all():
        yield "reward is NaN or infinite on some steps."
    if not (step.duration[live] >= 0).all():
        yield "duration is negative or NaN on some steps."
    masks = map(action_mask, [obs[group.name] for group in env.agent_groups] or [obs])
    if any(mask is not None and not mask[live].any(-1).all() for mask in masks):
        yield "action_mask allows no action on some steps before the episode's end."
    if env.max_steps and steps >= env.max_steps and not done[:, : env.max_steps].any(1).all():
        yield (
            f"An episode outlasted max_steps={env.max_steps}. step must report truncated=True "
            "itself; max_steps is only a bound."
        )


def _bound_faults(name: str, space: Space, seen: PyTree) -> Iterator[str]:
    if isinstance(space, Dict):
        for entry, part in space.items():
            yield from _bound_faults(f"{name}[{entry!r}]", part, seen[entry])
    elif not np.isfinite(seen).all():
        yield f"{name} is NaN or infinite on some steps."
    elif (outside := seen[~np.asarray(jax.vmap(space.contains)(seen))]).size:
        example = np.array2string(outside[0], threshold=12, precision=4)
        yield f"{name} leaves the bounds of {space}, as in {example}."
