"""Build an outside simulator's env. Each kind's library is imported on first use."""

import functools
import os
from collections.abc import Callable
from typing import Any

from jaxrl.core import Env
from jaxrl.core.settings import Count, Positive, checked, coerce
from jaxrl.envs.importing import import_module
from jaxrl.envs.simulators.description import stand_in
from jaxrl.errors import UsageError, import_extra


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(("http://", "https://"))


def is_fmu(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(".fmu") and not is_url(name)


@checked()
def from_gymnasium(
    source: str | Callable[..., Any],
    /,
    *,
    subprocesses: bool = False,
    max_steps: Count | None = None,
    figures: tuple[str, ...] | None = None,
    eval_copies: Count = 8,
    action_masks: bool = True,
    subprocess_timeout: Positive | None = 600.0,
    **settings: Any,
) -> Env:
    """A Gymnasium env as an outside simulator, which runs on the host.

    One copy is made and reset here, to learn its spaces.

    Args:
        source: an id, `module:id` if that module registers it, or a function that gives an env.
        subprocesses: give each copy a process of its own.
        max_steps: truncate episodes here, rather than at the registered limit.
        figures: the scalars in `info` to log; 0 where a step lacks one. By default, those that one
            random step shows.
        eval_copies: how many copies an evaluation opens.
        action_masks: read the legal actions from the env's method of this name, if it has one.
        subprocess_timeout: the seconds that a copy in a subprocess may take to answer.
        **settings: for the env's constructor.

    Returns:
        An env that learners step on the host. Their `train` then cannot be jitted or vmapped.
    """
    if (stored := stand_in()) and stored.made_from not in ("fmu", "url"):
        return stored
    gymnasium = import_extra("gymnasium", "gymnasium")
    from jaxrl.envs.simulators import gymnasium_adapter

    if isinstance(source, str):
        module, _, name = source.rpartition(":")
        if module:
            import_module(module, source)
        factory = gymnasium_adapter.by_id(name, settings, max_steps)
    else:
        factory = functools.partial(source, **settings)
    try:
        first = factory()
    except (TypeError, ImportError, gymnasium.error.Error) as error:
        raise UsageError(f"Cannot make the Gymnasium env: {error}") from error
    options = {"subprocesses": subprocesses, "subprocess_timeout": subprocess_timeout}
    return gymnasium_adapter.adapt(
        factory, first, max_steps, figures, action_masks, eval_copies=eval_copies, **options
    )


def reads_mask_method(env: Env) -> bool:
    return getattr(env, "masks_from", None) == "action_masks"


@checked()
def from_fmu(
    path: str | os.PathLike[Any],
    /,
    inputs: tuple[str, ...] | None = None,
    outputs: tuple[str, ...] | None = None,
    step_size: Positive | None = None,
    *,
    max_steps: Count | None = None,
    low: float | tuple[float, ...] | None = None,
    high: float | tuple[float, ...] | None = None,
    reward: str | None = None,
    terminated: str | None = None,
    figures: tuple[str, ...] = (),
    eval_copies: Count = 8,
    subprocesses: bool | None = None,
    subprocess_timeout: Positive | None = 600.0,
    **start: Any,
) -> Env:
    """A co-simulation FMU (FMI 2 or 3) as an outside simulator, with the extra `fmu`.

    An FMU holds native code, which runs with your rights. Use only those that you trust.

    Args:
        path: the `.fmu` file.
        inputs: the variables that an action sets, in order; by default all of the FMU's inputs.
        outputs: those that the observation holds; by default all of its outputs.
        step_size: the seconds of a step; by default that of its default experiment.
        max_steps: truncate episodes here; by default at that experiment's stop time.
        low: the action's lower bound, for all inputs or for each; by default their `min`.
        high: its upper bound; by default their `max`.
        reward: a variable that gives the reward. Without one it is 0, for a teacher to replace.
        terminated: a variable that ends the episode when it is not 0.
        figures: variables to log at an episode's end.
        eval_copies: how many copies an evaluation opens.
        subprocesses: give each copy a process of its own; by default, if the FMU asks for that.
        subprocess_timeout: the seconds that a copy in a subprocess may take to answer.
        **start: values for the FMU's parameters and initial states.

    Returns:
        An env that learners step on the host. Their `train` then cannot be jitted or vmapped.
    """
    if (stored := stand_in()) and stored.made_from == "fmu":
        return stored
    fmu = import_extra("jaxrl.envs.simulators.fmu", "fmu")
    names = {"inputs": inputs, "outputs": outputs, "figures": figures}
    names |= {"reward": reward, "terminated": terminated}  # type: ignore[dict-item]
    options = {"subprocesses": subprocesses, "subprocess_timeout": subprocess_timeout}
    sizes = {"max_steps": max_steps, "eval_copies": eval_copies}
    return fmu.adapt(
        path, names, (low, high), step_size, start, **options, **sizes, made_from="fmu"
    )


def from_urls(
    urls: str, /, *, timeout: float = 60.0, max_steps: int | None = None, **settings: Any
) -> Env:
    """The simulator at a URL, or at several replicas' URLs joined by commas."""
    if (stored := stand_in()) and stored.made_from == "url":
        return stored
    from jaxrl.envs.simulators.remote.replicas import connect

    each = tuple(url.strip().rstrip("/") for url in urls.split(","))
    limit = {} if max_steps is None else {"max_steps": coerce("max_steps", max_steps, Count)}
    timeout = coerce("timeout", timeout, Positive)
    return connect(each, timeout, made_from="url", **limit).replace(**settings)
