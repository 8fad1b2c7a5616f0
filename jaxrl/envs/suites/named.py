"""The suites that are extras: from `<suite>/<id>` to an env."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxrl.core import Env
from jaxrl.envs.suites import craftax, jaxmarl, jumanji, navix, pgx, playground
from jaxrl.envs.suites.adapter import SuiteEnv, loading
from jaxrl.errors import UsageError, unknown_name


class Suite(NamedTuple):
    """Its ids, the settings of its adapter, and from an id and any other settings to an env."""

    ids: Callable[[], list[str]]
    settings: Callable[[str], list[str]]
    load: Callable[..., Env]


def _fields(kind: type) -> Callable[[str], list[str]]:
    return lambda _: [field.name for field in dataclasses.fields(kind) if field.name != "source"]


SUITES = {
    "playground": Suite(playground.ids, _fields(playground.PlaygroundEnv), playground.load),
    "jumanji": Suite(jumanji.ids, _fields(jumanji.JumanjiEnv), jumanji.load),
    "craftax": Suite(craftax.ids, craftax.settings, craftax.load),
    "pgx": Suite(pgx.ids, _fields(pgx.PgxGame), pgx.load),
    "navix": Suite(navix.ids, _fields(navix.NavixEnv), navix.load),
    "jaxmarl": Suite(jaxmarl.ids, _fields(jaxmarl.JaxMarlEnv), jaxmarl.load),
}


def names(suite: str) -> list[str]:
    if suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    return [f"{suite}/{name}" for name in SUITES[suite].ids()]


def make(name: str, /, **settings: Any) -> Env:
    """Settings that the adapter lacks go to the suite's constructor."""
    prefix, _, own_id = name.partition("/")
    if name not in names(prefix):
        raise unknown_name("env", name, names(prefix))
    known = SUITES[prefix].settings(own_id)
    own = {k: settings.pop(k) for k in list(settings) if k.partition(".")[0] in known}
    options = tuple((k, _hashable(k, value)) for k, value in sorted(settings.items()))
    return _loaded(name, options).replace(**own)


def _hashable(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_hashable(name, item) for item in value)
    if not isinstance(value, bool | int | float | str | None):
        raise UsageError(
            f"{name} is fixed when the suite builds its env, so it must be a plain number or text. "
            "To give an object, build the env yourself and adapt it, as with envs.from_jumanji."
        )
    return value


@functools.cache
def _loaded(name: str, options: tuple[tuple[str, Any], ...]) -> Env:
    prefix, _, own_id = name.partition("/")
    suite = SUITES[prefix]
    with loading():
        try:
            env = suite.load(own_id, **dict(options))
        except UsageError:
            raise
        except (TypeError, ValueError, KeyError, AttributeError, AssertionError) as error:
            given = f" with {dict(options)}" * bool(options)
            known = ", ".join(suite.settings(own_id))
            advice = f" Its settings are {known}, and its constructor's." * bool(options)
            raise UsageError(
                f"Cannot make {name}{given}: {str(error).rstrip('.')}.{advice}"
            ) from error
    if isinstance(env, SuiteEnv):
        return env.replace(source=dataclasses.replace(env.source, name=name, options=options))
    return env
