"""What the adapters share: the suite's own env, a time limit, and spaces."""

import contextlib
import copy
import dataclasses
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces, trees
from jaxrl.core.settings import Count
from jaxrl.errors import UsageError, import_extra, logger

NO_LIMIT = 2**30
# For an env that declares no time limit, as evaluation needs one.
LONG_EPISODE = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A suite's own env. It is no pytree, and is compared by identity.

    Attributes:
        observation_space, action_space: as jaxrl sees them.
        name, options: what `make` rebuilds it from, unless it was given as an object.
    """

    env: Any
    observation_space: Any = None
    action_space: Any = None
    name: str | None = None
    options: tuple[tuple[str, Any], ...] = ()


class SuiteEnv(Env):
    source: Source
    max_steps: Count = LONG_EPISODE

    @property
    def id(self) -> str:
        return self.source.name or type(self.source.env).__name__

    @property
    def observation_space(self) -> spaces.Space:
        return self.source.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.source.action_space

    def current_settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "source"}


class Timed(NamedTuple):
    inner: Any  # the suite's own state
    time: Array


def begun(inner: PyTree) -> Timed:
    return Timed(trees.strongly_typed(inner), jnp.zeros((), jnp.int32))


def advanced(state: Timed, inner: PyTree, step: Step, max_steps: int | None) -> tuple[Timed, Step]:
    """The next state, in the dtypes of the last, and the step, truncated at the time limit."""
    time, terminated = state.time + 1, jnp.asarray(step.terminated, bool)
    truncated = jnp.asarray(step.truncated, bool) | (time >= (max_steps or NO_LIMIT))
    after = Timed(trees.cast_like(inner, state.inner), time)
    return after, step._replace(terminated=terminated, truncated=truncated)


def changed(env: Any, /, **attributes: Any) -> Any:
    """A copy of a suite's env with other attributes."""
    duplicate = object.__new__(type(env)) if hasattr(env, "__getattr__") else copy.copy(env)
    vars(duplicate).update(vars(env) | attributes)
    return duplicate


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Suites print and warn as they load, and the result outlives any trace that asks for it."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(sys.stderr),  # JaxMARL leaves both set to the process's own
        jax.core.eval_context(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Brax System, piplines and environments")
        yield


def import_suite(module: str, extra: str) -> Any:
    with loading():
        return import_extra(module, extra)


def announce_download(name: str, what: str) -> None:
    logger.warning("%s downloads %s, unless an earlier use has. Ctrl-C stops it.", name, what)


def as_dicts(obs: PyTree) -> PyTree:
    """An observation with dicts in place of its named tuples, dataclasses and lists."""
    if dataclasses.is_dataclass(obs):
        obs = {field.name: getattr(obs, field.name) for field in dataclasses.fields(obs)}
    elif isinstance(obs, tuple | list):
        obs = dict(zip(getattr(obs, "_fields", range(len(obs))), obs, strict=True))
    return {str(k): as_dicts(x) for k, x in obs.items()} if isinstance(obs, Mapping) else obs


def as_codes(cells: Array) -> Array:
    """A grid of codes in a dtype that networks do not take for pixels, and divide by 255."""
    return cells.astype(jnp.int16) if cells.dtype == np.uint8 else cells


def space_of(observe: Callable[[Array], PyTree]) -> spaces.Space:
    """Of a first observation, given a key. Suites often leave the bounds that they declare."""

    def space(x: Any) -> spaces.Space:
        if isinstance(x, Mapping):
            return spaces.Dict({name: space(entry) for name, entry in x.items()})
        high = {"bool": 1, "uint8": 255}.get(x.dtype.name, np.inf)
        return spaces.Box(-np.inf if high == np.inf else 0, high, x.shape, x.dtype)

    return space(jax.eval_shape(lambda: observe(jax.random.PRNGKey(0))))


def converted(space: Any) -> spaces.Space:
    """A space of gymnax's, or of a suite that copied its classes."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.num_categories)
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape)
    if "Dict" in kinds:
        return spaces.Dict({name: converted(part) for name, part in space.spaces.items()})
    raise UsageError(f"The space {space} has no counterpart. Use Box, Discrete or Dict.")


def raw(key: Array) -> Array:
    """A key as the plain array that suites keep in their states."""
    return jax.random.key_data(key)


def require(env: Any, kind: str, *methods: str) -> None:
    if isinstance(env, type) or not all(hasattr(env, method) for method in methods):
        given = f"the class {env.__name__}" if isinstance(env, type) else f"a {type(env).__name__}"
        raise UsageError(
            f"This needs {kind} object, with {', '.join(methods)}; it was given {given}."
        )
