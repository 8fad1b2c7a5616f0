"""From a request to a sweep, or to a benchmark of several."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.core import Env
from jaxrl.core.docstrings import plain_signature
from jaxrl.learners import Learner
from jaxrl.runs.config.settings import Config, flatten, joined
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.kinds.stage_plan import are_staged
from jaxrl.runs.logs.callbacks import Callback
from jaxrl.runs.requests import PathLike, gather, home
from jaxrl.runs.storage.benchmarks import is_benchmark
from jaxrl.runs.sweeps.benchmark import run_benchmark
from jaxrl.runs.sweeps.in_turn import run_in_turn
from jaxrl.runs.sweeps.sweeping import Sweep, run_sweep


@plain_signature
def sweep(
    learner: PathLike | Callable[..., Learner] | Sequence[str | Callable[..., Learner]],
    env: str | Mapping[str, Any] | Env | Sequence[str | Env] | None = None,
    over: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """`jaxrl sweep` from Python: train many settings and seeds, vmapped where they share shapes.

    Args:
        learner: as for `run`. A list of learners makes a benchmark, with a sweep for each pair.
        env: as for `run`. A list of envs makes a benchmark too.
        over: for each setting to vary, such as `"learning_rate"` or `"env.gravity"`, a list of
            values or a range: `"log(1e-4, 1e-2)"`, `"uniform(0, 1)"` or `"int(1, 8)"`.
        out: the folder; by default a new one under `runs/`. A sweep that it holds is continued.
        callbacks: further places for the logs.
        progress: show a progress bar on standard error.
        **settings: those that all members share, and `seeds`, `search` (`grid`, `random`, `optuna`
            or `pbt`), `trials`, `trials_at_once`, `members_at_once`, `pbt_fraction`, `pbt_step` and
            `pbt_resample`.

    Returns:
        The finished sweep.

    Examples:
        >>> over = {"learning_rate": [1e-4, 1e-3]}
        >>> sweep = jaxrl.sweep("ppo", "CartPole-v1", over, seeds=2, steps=4096, progress=False)
        >>> len(sweep.summary["members"])
        4
    """
    overrides = settings | flatten({"sweep": over or {}})
    out = home(learner, out)
    return run_request(gather(learner, env, overrides), out, callbacks, progress)


def run_request(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Sweep:
    start = run_benchmark if is_benchmark(joined(layers)) else run_sweep
    if start is run_sweep and kind_of(layers).sweeps_in_turn and not are_staged(layers):
        start = run_in_turn
    return start(layers, out, callbacks, progress)
