"""External simulators, and the stand-ins through which pure wrappers reach them on the host.

A stand-in computes nothing: it shows the step that it was given, and keeps the action that it was
sent. So a step of any wrapper around it is run twice, first to learn the simulator's action and
then with the simulator's answer. The compiler drops from each what the other is for.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees
from jaxrl.core.env import Env, Step
from jaxrl.core.settings import Count, coerce, is_traced
from jaxrl.core.spaces import Space
from jaxrl.core.struct import PyTree, Tree
from jaxrl.errors import SimulatorError, UsageError, unknown_name

UNSET = np.finfo(np.float32).min  # not NaN, which `jax.debug_nans` would take for a fault
_UNTRACEABLE = (
    "This env is an outside simulator, which runs on the host and cannot be traced. Train and "
    "evaluate it without jax.jit, jax.vmap or a sweep; jaxrl compiles the parts that it can."
)


class LostCopiesError(SimulatorError):
    """The episodes of some copies are gone. Reset those, and repeat the call.

    A repeated `step` moves only them: the other copies' answers have been kept.
    """

    def __init__(self, copies: np.ndarray, cause: str) -> None:
        super().__init__(cause)
        self.copies = copies


class Simulators(Protocol):
    """Copies of a simulator, stepped together. Arrays are NumPy's, and `[copies, ...]`."""

    def reset(self, due: np.ndarray, seeds: np.ndarray, attributes: Mapping[str, Any]) -> PyTree:
        """Restart the copies that are `due`, with these attributes. Gives every observation."""

    def step(self, action: PyTree) -> Step:
        """A copy whose episode ends gives its last observation, and waits to be reset."""

    def render(self, copy: int) -> np.ndarray | None:
        """`[height, width, 3]` uint8, or None if the simulator draws nothing."""

    def close(self) -> None: ...


class Sent(NamedTuple):
    """A stand-in's state: what its simulator should be told."""

    action: PyTree
    attributes: Array | None


class StandIn(Env):
    """Has an env's spaces and figures, and shows `given`, or else zeros."""

    observation_space: Space
    action_space: Space
    max_steps: Count | None = None
    figures: tuple[str, ...] = ()
    attributes: Tree = None
    given: Tree = None

    def blank(self) -> Step:
        zero, no = jnp.zeros((), jnp.float32), jnp.zeros((), bool)
        return Step(self.observation_space.zeros(), zero, no, no, dict.fromkeys(self.figures, zero))

    def shown(self) -> Step:
        return self.blank() if self.given is None else self.given

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        return Sent(self.action_space.zeros(), self.attributes), self.shown().obs

    def step(self, key: Array, state: Sent, action: Any) -> tuple[PyTree, Step]:
        declared = trees.shaped_like(jax.tree.map(jnp.asarray, action), state.action)
        return state._replace(action=declared), self.shown()


class SimulatorEnv(StandIn):
    """A simulator outside JAX.

    Attributes:
        settable: the names and first values of a simulator's numbers.
        attributes: what to set each of those to before an episode, or `UNSET` to leave it alone.
            It is one array, so that setting a number does not change the env's structure.
        eval_copies: how many simulators an evaluation opens.
        made_from: `fmu`, `url`, or the `my.module:factory` that gave a Gymnasium env.
    """

    settable: tuple[tuple[str, float], ...] = ()
    eval_copies: Count = 8
    labels: Any = None
    made_from: str | None = None

    def open(self, copies: int) -> Simulators:
        raise SimulatorError("This env only describes a simulator, and cannot be stepped.")

    def with_settable(self, numbers: Mapping[str, float]) -> Self:
        """The env with these attributes for scenarios to set, but for names that it has itself."""
        free = tuple((name, float(x)) for name, x in numbers.items() if name not in vars(self))
        return self.replace(settable=free, attributes=np.full(len(free), UNSET))

    def own_observation(self) -> PyTree:
        """An example in the simulator's own shapes. An exported policy takes such observations."""
        return self.observation_space.zeros()

    def from_own(self, obs: PyTree) -> PyTree:
        """Such an observation as a member of `observation_space`."""
        return obs

    def to_own(self, action: PyTree) -> PyTree:
        """A member of `action_space` as the simulator takes it."""
        return action

    def shown(self) -> Step:
        if self.given is None:
            raise UsageError(_UNTRACEABLE)
        return self.given

    def current_settings(self) -> dict[str, Any]:
        own: dict[str, Any] = {"max_steps": self.max_steps, "eval_copies": self.eval_copies}
        for index, (name, first) in enumerate(self.settable):
            value = self.attributes[index]
            if is_traced(value):
                own[name] = jnp.where(value == UNSET, first, value)
            else:
                own[name] = first if value == UNSET else float(value)
        return own

    def replace(self, **changes: Any) -> Self:
        attributes, names = self.attributes, [name for name, _ in self.settable]
        for name in changes.keys() - vars(self).keys():
            if name not in names:
                raise unknown_name("simulator attribute", name, self.current_settings())
            value = coerce(name, changes.pop(name), float)
            attributes = jnp.asarray(attributes).at[names.index(name)].set(value)
        return super().replace(**{"attributes": attributes} | changes)


def simulator_of(env: Env) -> SimulatorEnv | None:
    """The outside simulator within an env's wrappers."""
    found = trees.find(env, SimulatorEnv)
    return found if found is not None and found.given is None else None


def is_external(env: Env) -> bool:
    return simulator_of(env) is not None


def showing(env: Env, step: Step | None) -> Env:
    """The env with its simulator's answer given, or zeros for it."""
    return trees.change(env, SimulatorEnv, lambda found: found.replace(given=step or found.blank()))


def without_simulator(env: Env) -> Env:
    """An env that can be traced, for its shapes: any simulator within it shows zeros."""
    return showing(env, None) if is_external(env) else env


def refuse_tracing(key: Array) -> None:
    if is_traced(key):
        raise UsageError(_UNTRACEABLE)


def compiled(env: Env, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A function that steps the env, under `jax.jit` if the env can be traced."""
    return function if is_external(env) else jax.jit(function, **options)
