"""One copy of a Gymnasium env, made to give its values in fixed shapes and types.

A vector env batches each value in the type and shape of the first copy's, so an int there would
round the others. Everything here is a closure, which is sent whole: a subprocess need not import
jaxrl.
"""

import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

MaskOf = Callable[[gymnasium.Env, Mapping[str, Any]], np.ndarray]


def mask_reader(options: int, from_method: bool) -> MaskOf:
    """Gives `[options]` legal actions, from `action_masks()` or else from `info`."""

    def flat(mask: Any) -> np.ndarray:
        is_nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
        return np.concatenate([flat(x) for x in mask]) if is_nested else np.ravel(mask) != 0

    def mask_of(env: gymnasium.Env, info: Mapping[str, Any]) -> np.ndarray:
        given = env.get_wrapper_attr("action_masks")() if from_method else info.get("action_mask")
        mask = np.ones(options, bool) if given is None else flat(given)
        if mask.size != options:
            raise ValueError(f"the action mask has {mask.size} entries for {options} options")
        return mask

    return mask_of


def maker(
    factory: Callable[[], Any], limit: int | None, figures: tuple[str, ...], mask_of: MaskOf | None
) -> Callable[[], gymnasium.Env]:
    defaults, parent = dict.fromkeys(figures, 0) | {"duration": 1}, os.getpid()

    def number(name: str, value: Any) -> Any:
        if np.size(value) != 1:
            raise ValueError(f"{name} has shape {np.shape(value)}, but must be one number")
        if value is None or isinstance(value, str | bytes):
            raise ValueError(f"{name} is {value!r}, but must be a number")
        return np.asarray(value).item()

    def declared(space: Any, value: Any, name: str = "the observation") -> Any:
        if isinstance(space, spaces.Dict):
            return {k: declared(x, value[k], f"{name}[{k!r}]") for k, x in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(declared(x, value[n], f"{name}[{n}]") for n, x in enumerate(space))
        array = np.asarray(value)
        if array.shape != space.shape:
            if array.squeeze().shape != np.empty(space.shape, bool).squeeze().shape:
                raise ValueError(f"{name} has shape {array.shape}, but its space is {space}")
            array = array.reshape(space.shape)
        if space.dtype.kind == "f":
            return array
        held = array.astype(space.dtype)
        if (held != array).any() or (held.itemsize > 4 and (abs(held) >= 2**31).any()):
            raise ValueError(f"{name} is {value}, which is no whole number of {space} in 32 bits")
        if not isinstance(space, spaces.Box) and not space.contains(held[()]):
            warnings.warn(f"{name} has left {space}, so networks read it as zeros.", stacklevel=1)
        return held

    def mask(inner: gymnasium.Env, info: Mapping[str, Any]) -> dict[str, Any]:
        return {"action_mask": mask_of(inner, info)} if mask_of else {}

    def reset(inner: gymnasium.Env, *, seed: int, options: Any) -> tuple[Any, ...]:
        obs, info = inner.reset(seed=seed)  # `options` is the {} that the reset mask leaves
        return declared(inner.observation_space, obs), mask(inner, info)

    def step(inner: gymnasium.Env, action: Any) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = inner.step(action)
        ending = bool(number("terminated", terminated)), bool(number("truncated", truncated))
        read = {n: np.float32(number(f"info[{n!r}]", info.get(n, x))) for n, x in defaults.items()}
        obs, reward = declared(inner.observation_space, obs), float(number("the reward", reward))
        return obs, reward, *ending, read | mask(inner, info)

    def sendable(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except Exception as error:
            try:  # as Gymnasium will, which waits for ever on an error that cannot be pickled
                type(error)(pickle.loads(pickle.dumps(error)))
            except Exception:
                raise RuntimeError(f"{type(error).__name__}: {error}") from error
            raise

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    def make() -> gymnasium.Env:
        if is_subprocess := os.getpid() != parent:
            # Ctrl-C is for the run, which saves and then closes this.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            threading.Thread(target=end_with_parent, daemon=True).start()
        inner = factory() if limit is None else gymnasium.wrappers.TimeLimit(factory(), limit)
        made: Any = gymnasium.Wrapper(inner)
        made.reset, made.step = partial(reset, inner), partial(step, inner)
        if is_subprocess:
            made.reset, made.step = partial(sendable, made.reset), partial(sendable, made.step)
        return made

    return make
