"""Recipes that call another, and offer its settings as their own."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import checked, signature_of
from jaxrl.errors import unknown_name

Built = TypeVar("Built")


def variant_of(
    base: Callable[..., Any], *, without: Collection[str] = (), **defaults: Any
) -> Callable[[Callable[..., Built]], Callable[..., Built]]:
    """Decorate `algo(env, *, own=1.0, **settings)`, which hands its `settings` on to `base`.

    The result has the signature of both, so that a run lists, checks and stores every setting.
    A parameter that `algo` shares with `base` needs no default of its own.

    Args:
        base: a recipe, such as `jaxrl.ppo`.
        without: settings of `base` that are not offered, as `algo` sets them itself.
        **defaults: other defaults for settings of `base`.

    Returns:
        A decorator. The function that it gives also has `base`'s descriptions of those settings.

    Examples:
        >>> @jaxrl.learners.variant_of(jaxrl.ppo, clip=0.1)
        ... def curious_ppo(env, *, bonus=0.1, **settings):
        ...     return jaxrl.ppo(env, **settings).with_parts(obj.rnd(env, bonus))
        >>> curious_ppo(jaxrl.make("CartPole-v1"), num_envs=8).num_envs
        8
    """
    inherited = dict(list(signature_of(base).parameters.items())[1:])
    for name in {*without, *defaults} - inherited.keys():
        raise unknown_name(f"{base.__name__} setting", name, inherited)
    inherited = {
        name: x.replace(default=defaults.get(name, x.default))
        for name, x in inherited.items()
        if name not in without and x.kind != x.VAR_KEYWORD
    }
    long_forms = getattr(base, "long_forms", {})

    def decorate(algo: Callable[..., Built]) -> Callable[..., Built]:
        signature = signature_of(algo)
        env, *rest = signature.parameters.values()
        own = {x.name: x.replace(kind=x.KEYWORD_ONLY) for x in rest if x.kind != x.VAR_KEYWORD}
        borrowed = {
            n: inherited[n] for n, x in own.items() if n in inherited and x.default is x.empty
        }
        offered = inherited | own | borrowed
        usual = {n: x.default for n, x in borrowed.items() if x.default is not x.empty}

        @functools.wraps(algo)
        def call(env: Any, **given: Any) -> Built:
            # A default for a shorthand would clash with its long form.
            replaced = {x for n, xs in long_forms.items() if given.get(n) is not None for x in xs}
            changed = {n: x for n, x in defaults.items() if n not in replaced | own.keys()}
            return algo(env, **usual | changed | given)

        parameters = [env, *offered.values()]
        vars(call)["__signature__"] = inspect.Signature(
            parameters, return_annotation=signature.return_annotation
        )
        return shares_arguments(base)(checked(**long_forms)(call))

    return decorate
