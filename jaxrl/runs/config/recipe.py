"""A run's `learner`: any function from an env and settings to a learner, built in or not."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.core import Env
from jaxrl.core.settings import coerce, signature_of
from jaxrl.envs.importing import import_object
from jaxrl.errors import UsageError, unknown_name
from jaxrl.learners import Learner
from jaxrl.runs.config.fingerprint import is_placeholder, name_of
from jaxrl.runs.config.naming import LEARNERS, refuse_placeholder, require_result
from jaxrl.runs.config.options import OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.config.settings import Config

# A run reads these itself, or takes them as the sign of another kind of run.
OF_THE_RUN = (
    *("learner", "env", "preset", "format", "limit", "transform", "place", "data_checksum"),
    *OPTIONS,
    *SWEEP_OPTIONS,
)
_RESERVED = (
    *OF_THE_RUN,
    *("out", "callbacks", "progress", "over", "sweep", "stages", "versions"),
    *("design", "sequence", "method", "model", "tasks"),
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a run knows of its learner's function.

    Attributes:
        function: None if it was given as an object, and is now needed only by name.
        parameters: its settings, each with a default if it has one, and an annotation.
        takes_any: it has `**settings`, so other names are handed on too.
    """

    name: str
    function: Callable[..., Learner] | None
    parameters: Mapping[str, inspect.Parameter]
    takes_any: bool

    @property
    def is_built_in(self) -> bool:
        return self.function is LEARNERS.get(self.name, NotImplemented)

    @property
    def long_forms(self) -> Mapping[str, tuple[str, ...]]:
        return getattr(self.function, "long_forms", {})

    @property
    def defaults(self) -> Config:
        """Those that a config can hold. The function supplies the others itself."""
        return {name: x.default for name, x in self.parameters.items() if _is_plain(x.default)}

    def takes(self, name: str) -> bool:
        is_free = name.isidentifier() and name not in _RESERVED
        return name in self.parameters or (self.takes_any and is_free)

    def __call__(self, env: Env, **settings: Any) -> Learner:
        if self.function is None:
            refuse_placeholder("learner", "<object>")
        assert self.function is not None
        for name, parameter in self.parameters.items():
            if name not in settings and parameter.default is parameter.empty:
                raise UsageError(f"{self.name} needs {name}, which has no default: add {name}=….")
        for name, value in settings.items():
            refuse_placeholder(name, value)
        if not self.is_built_in:
            settings = {n: _as_meant(n, x, self.parameters.get(n)) for n, x in settings.items()}
        return require_result(f"learner={self.name}", self.function(env, **settings), Learner)


def recipe_of(learner: Any) -> Recipe:
    """Of a built-in name, `my.module:algo`, or a function."""
    if is_placeholder(learner):
        return Recipe(name_of(learner), None, {}, takes_any=True)
    if isinstance(learner, str) and ":" in learner:
        return _described(learner, import_object(learner))
    if isinstance(learner, str) and learner in LEARNERS:
        return _described(learner, LEARNERS[learner])
    if callable(learner):
        return _described(name_of(learner), learner)
    raise unknown_name("learner", learner, [*LEARNERS, "my.module:algo"])


def _described(name: str, function: Any) -> Recipe:
    if not takes_an_env(function):
        raise UsageError(
            f"learner={name} must be a function from an env and settings to a learner, as in "
            "def algo(env, *, steps=100_000)."
        )
    given = list(signature_of(function).parameters.values())[1:]
    named = {x.name: _typed(x) for x in given if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
    for setting in named.keys() & _RESERVED:
        raise UsageError(f"{name} has a setting {setting!r}, but runs use that name. Rename it.")
    return Recipe(name, function, named, any(x.kind == x.VAR_KEYWORD for x in given))


def takes_an_env(function: Any) -> bool:
    """Whether this is a function whose first argument is required, and can be given by position."""
    if not callable(function):
        return False
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and first.default is first.empty and first.kind <= first.VAR_POSITIONAL


def by_name(function: Any) -> Any:
    """The name under which a later process finds a function; the function itself if it has none."""
    for name, known in LEARNERS.items():
        if function is known:
            return name
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__name__", "")
    is_found = getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if is_found and module != "__main__" else function


def annotations_of(factory: Callable[..., Any]) -> dict[str, Any]:
    return {name: _typed(x).annotation for name, x in signature_of(factory).parameters.items()}


def _typed(parameter: inspect.Parameter) -> inspect.Parameter:
    """One without an annotation is of its default's type, where that is plain enough to tell."""
    kind = type(parameter.default)
    is_telling = parameter.annotation is Any and kind in (float, bool, tuple)
    return parameter.replace(annotation=kind) if is_telling else parameter


def _as_meant(name: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    """A config gives lists for tuples, and `1e5` as a float."""
    if parameter is None or value is parameter.default:
        return value
    may_be_count = name == "steps" or type(parameter.default) is int
    if parameter.annotation is Any and may_be_count and type(value) is float and value.is_integer():
        return int(value)
    return coerce(name, value, parameter.annotation)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str, type(None))
