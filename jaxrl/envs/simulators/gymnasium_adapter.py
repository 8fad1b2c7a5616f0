"""Gymnasium's envs as outside simulators, stepped through its vector envs."""

import contextlib
import dataclasses
import functools
import math
import numbers
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, cast

import gymnasium
import numpy as np

from jaxrl.core import PyTree, Step, spaces
from jaxrl.core.stepping import watchdog
from jaxrl.core.stepping.simulator import SimulatorEnv
from jaxrl.envs.simulators import gymnasium_spaces, gymnasium_worker
from jaxrl.envs.simulators.finite import require_finite, require_finite_action
from jaxrl.errors import SimulatorError, UsageError, unknown_name

_CLOSING_SECONDS = 5


@dataclasses.dataclass(frozen=True, eq=False)
class OwnSpaces:
    """Gymnasium's spaces cannot be hashed, as an env's static fields must be."""

    observation: Any
    action: Any


class GymnasiumEnv(SimulatorEnv):
    """Build one with `jaxrl.from_gymnasium`.

    Attributes:
        masks_from: where the legal actions come from, if not in the observation. They join it.
    """

    factory: Any = None
    own_spaces: Any = None
    subprocesses: bool = False
    subprocess_timeout: Any = None
    masks_from: Literal["info", "action_masks"] | None = None

    def open(self, copies: int) -> "_Vector":
        return _Vector(self, copies)

    def own_observation(self) -> PyTree:
        obs = gymnasium_spaces.examples(self.own_spaces.observation)
        return _with_mask(obs, self.blank().obs["action_mask"]) if self.masks_from else obs

    def from_own(self, obs: PyTree) -> PyTree:
        space = self.own_spaces.observation
        if not self.masks_from:
            return gymnasium_spaces.inward(space, obs)
        is_array = not isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
        seen = gymnasium_spaces.inward(space, obs["obs"] if is_array else obs)
        return _with_mask(seen, obs["action_mask"])

    def to_own(self, action: PyTree) -> PyTree:
        return gymnasium_spaces.outward(self.own_spaces.action, action)

    def mask_reader(self) -> gymnasium_worker.MaskOf | None:
        options = getattr(self.action_space, "num_options", 0)
        from_method = self.masks_from == "action_masks"
        return gymnasium_worker.mask_reader(options, from_method) if self.masks_from else None


def _with_mask(obs: PyTree, mask: Any) -> PyTree:
    return (obs if isinstance(obs, dict) else {"obs": obs}) | {"action_mask": mask}


def by_id(name: str, settings: Mapping[str, Any], max_steps: int | None) -> Callable[[], Any]:
    """A factory that works in a new process too, where the id may not be registered."""
    if name not in gymnasium.registry:
        raise unknown_name("Gymnasium env", name, gymnasium.registry)
    spec = gymnasium.spec(name)
    return functools.partial(gymnasium.make, spec, max_episode_steps=max_steps, **settings)


def adapt(
    factory: Callable[[], Any],
    first: Any,
    max_steps: int | None,
    figures: tuple[str, ...] | None,
    action_masks: bool,
    **options: Any,
) -> GymnasiumEnv:
    """Learn a simulator's spaces, figures and attributes from a `first` copy, and close that."""
    if not isinstance(first, gymnasium.Env):
        raise UsageError(
            f"The factory gave a {type(first).__name__}, but it must give a jaxrl.Env or a single "
            "gymnasium.Env, of which jaxrl makes the copies."
        )
    with contextlib.closing(first):
        own = OwnSpaces(first.observation_space, first.action_space)
        seen = gymnasium_spaces.convert(own.observation)
        actions = gymnasium_spaces.convert(own.action, of_actions=True)
        limit = max_steps or (first.spec.max_episode_steps if first.spec else None)
        env = GymnasiumEnv(seen, actions, limit, factory=factory, own_spaces=own, **options)
        with _blamed("its first episode"):
            _, info = first.reset(seed=0)
            settable = _numbers(vars(first.unwrapped))
            env = _with_masks(env, first, info, action_masks)
            if figures is None:
                figures = tuple(_numbers(first.step(_any_action(env, first, info))[4], flags=True))
    figures = tuple(name for name in figures if name != "duration")
    return env.replace(figures=figures).with_settable(settable)


def _with_masks(
    env: GymnasiumEnv, first: Any, info: Mapping[str, Any], ask_method: bool
) -> GymnasiumEnv:
    seen, options = env.observation_space, getattr(env.action_space, "num_options", None)
    named = dict(seen) if isinstance(seen, spaces.Dict) else {"obs": seen}
    # The env of `to_gymnasium` has that method even if every action is always legal.
    has_method = first.has_wrapper_attr("action_masks") and not first.has_wrapper_attr("jaxrl_env")
    source = (
        "info" if "action_mask" in info else "action_masks" if ask_method and has_method else None
    )
    if source is None or options is None or "action_mask" in named:
        return env
    seen = spaces.Dict(named, action_mask=spaces.Box(0, 1, (options,), bool))
    return env.replace(observation_space=seen, masks_from=source)


def _any_action(env: GymnasiumEnv, first: Any, info: Mapping[str, Any]) -> Any:
    """A legal one."""
    first.action_space.seed(0)
    mask_of, space = env.mask_reader(), env.action_space
    if isinstance(space, spaces.Discrete):
        legal = mask_of(first, info) if mask_of else info.get("action_mask")
        return first.action_space.sample(None if legal is None else np.int8(legal))
    if isinstance(space, spaces.MultiDiscrete) and mask_of:
        by_choice = np.split(mask_of(first, info), np.cumsum(space.nvec)[:-1])
        return env.to_own(np.array([legal.argmax() for legal in by_choice]))
    return first.action_space.sample()


def _numbers(entries: Mapping[Any, Any], *, flags: bool = False) -> dict[str, float]:
    kinds: Any = (numbers.Real, np.bool_) if flags else (float, np.floating)
    public = {str(name): x for name, x in entries.items() if not str(name).startswith("_")}
    return {name: float(x) for name, x in public.items() if isinstance(x, kinds) and x == x}


@contextlib.contextmanager
def _blamed(doing: str) -> Iterator[None]:
    try:
        yield
    except SimulatorError:
        raise
    except (EOFError, ConnectionError) as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise SimulatorError(f"The simulator was lost in {doing} ({cause}).") from error
    except Exception as error:
        raise SimulatorError(
            f"The simulator failed in {doing}: {type(error).__name__}: {error}"
        ) from error


@contextlib.contextmanager
def _blamed_from_afar(doing: str) -> Iterator[None]:
    """Gymnasium gives a subprocess's traceback as warnings. They become notes on the error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with _blamed(doing):
                yield
        except SimulatorError as error:
            for warning in caught:
                error.add_note(str(warning.message))
            raise


class _Vector:
    """Autoreset is off. The rollout resets each copy, because a teacher may end its episode."""

    def __init__(self, env: GymnasiumEnv, copies: int) -> None:
        make = gymnasium_worker.maker(env.factory, env.max_steps, env.figures, env.mask_reader())
        options: Any = {"copy": False, "autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
        self._env, self._vector = env, cast(Any, None)
        self._caller: int | None = None
        self._timed_out = False
        self._limit = env.subprocess_timeout or math.inf
        with self._calling("starting"):
            if env.subprocesses:  # JAX does not survive a fork
                options |= {"context": "spawn", "daemon": False}
                self._vector = gymnasium.vector.AsyncVectorEnv([make] * copies, **options)
            else:
                self._vector = gymnasium.vector.SyncVectorEnv([make] * copies, **options)
        # Gymnasium puts no limit on some of its waits, but ending the processes ends them all.
        self._watch = watchdog.watch(self._is_late, self._kill) if env.subprocesses else None

    def _is_late(self) -> bool:
        self._timed_out = watchdog.seconds_waiting(self._caller) > self._limit
        return self._timed_out

    def _kill(self) -> None:
        for process in getattr(self._vector, "processes", ()):
            process.kill()

    @contextlib.contextmanager
    def _calling(self, doing: str) -> Iterator[None]:
        blamed = _blamed_from_afar if self._env.subprocesses else _blamed
        self._caller = threading.get_ident()
        try:
            with blamed(doing), watchdog.calling():
                yield
        except SimulatorError as error:
            if self._timed_out:
                raise SimulatorError(
                    f"The simulator did not answer in {doing} within {self._limit:g} seconds. "
                    "If it needs longer, raise subprocess_timeout."
                ) from error
            raise
        finally:
            self._caller = None

    def reset(self, due: np.ndarray, seeds: np.ndarray, attributes: Mapping[str, Any]) -> PyTree:
        with self._calling("reset"):
            for name, values in attributes.items():
                # All copies are set at once, so those in mid-episode get back what they have.
                each = zip(due, values.tolist(), self._vector.get_attr(name), strict=True)
                self._vector.set_attr(name, [new if starts else old for starts, new, old in each])
            obs, info = self._vector.reset(seed=seeds.tolist(), options={"reset_mask": due.copy()})
            obs = self._observation(obs, info)
        require_finite("reset", observation=obs)
        return obs

    def step(self, action: PyTree) -> Step:
        require_finite_action(action)
        theirs = self._env.to_own(action)
        with self._calling("step"):
            obs, reward, terminated, truncated, info = self._vector.step(theirs)
            obs = self._observation(obs, info)
        figures = {name: info[name] for name in self._env.figures}
        step = Step(obs, np.float32(reward), terminated, truncated, figures, info["duration"])
        require_finite("step", observation=obs, reward=step.reward, duration=step.duration)
        return step

    def render(self, copy: int) -> np.ndarray | None:
        if self._vector.render_mode != "rgb_array":
            return None
        with self._calling("render"):
            return np.asarray(self._vector.render()[copy], np.uint8)

    def close(self) -> None:
        self._limit = _CLOSING_SECONDS
        # If this fails, training has ended well already, or with an error of its own.
        with contextlib.suppress(SimulatorError), self._calling("close"):
            self._vector.close()
        self._vector.closed = True
        if self._watch:
            self._watch.set()
            self._kill()
            for process in self._vector.processes:
                process.join()

    def _observation(self, obs: Any, info: Mapping[str, Any]) -> PyTree:
        obs = gymnasium_spaces.inward(self._env.own_spaces.observation, obs)
        return _with_mask(obs, np.array(info["action_mask"], bool)) if self._env.masks_from else obs
