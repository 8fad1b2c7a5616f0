"""Start or continue one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.core import Env
from jaxrl.core.docstrings import plain_signature
from jaxrl.errors import logger
from jaxrl.runs import findings
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine.layout import Layout, count_devices
from jaxrl.runs.engine.loop import Loop
from jaxrl.runs.engine.program import actor_variables
from jaxrl.runs.engine.session import open_session, write_summary
from jaxrl.runs.kinds.registry import kind_of
from jaxrl.runs.logs.callbacks import Callback
from jaxrl.runs.requests import PathLike, gather, home
from jaxrl.runs.stages import train_stages
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.folder import Run
from jaxrl.runs.storage.resuming import continuing


@plain_signature
def run(
    learner: PathLike | object,
    env: str | Mapping[str, Any] | Env | None = None,
    *,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """`jaxrl train` from Python: train from the preset, with logs and checkpoints in a folder.

    Args:
        learner: a name such as `"ppo"`; a function `algo(env, **settings)` that gives a learner, or
            its name as `my.module:algo`; the path of a YAML config; a `teaching.Design`; or a run's
            folder, which continues there unless `out` names another.
        env: a name, a dict such as `{"name": "CartPole-v1", "gravity": 5}`, or an `Env`.
        out: the folder; by default a new one under `runs/`. If it holds this run already, the run
            continues from its last checkpoint.
        callbacks: further places for the logs.
        progress: show a progress bar on standard error.
        **settings: the learner's, and a run's own such as `seed`, `eval_every` and `init_from`. The
            command `jaxrl list ppo` prints them all.

    Returns:
        The finished run.

    Examples:
        >>> run = jaxrl.run("ppo", "CartPole-v1", steps=4096, out="runs/a", progress=False)
        >>> run.summary["steps"]
        4096
    """
    out = home(learner, out)
    result = train(gather(learner, env, settings), out, callbacks, progress)
    if missed := findings.missed_limits(result.summary):
        logger.warning("%s", missed)
    return result


def train(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Run:
    """The one pipeline: layers, config, built objects, program, loop and folder."""
    kind = kind_of(layers)
    if plan := kind.stage_plan(layers):
        return train_stages(plan, out, lambda own, path: train(own, path, callbacks, progress))
    config, built = kind.build(kind.resolve(layers))
    title = kind.title(config)
    with folder.claimed(out, title) as path:
        config = continuing(path, config, kind.resolve)
        layout = Layout(count_devices(config.options.devices, usual=1))
        program = kind.program(config, built, path, layout)
        checkpoints, logs = Checkpoints(path / "checkpoints"), [*program.callbacks, *callbacks]
        weights = {} if checkpoints.steps() else program.initial_weights()
        steps = program.learner.iterations * program.learner.steps_per_iteration
        with open_session(
            path, program.members[0].config, logs, title, steps * bool(progress)
        ) as session:
            loop = Loop(program, program.members, checkpoints, session)
            (result,) = loop.run(weights)
            learner, policy = program.learner, program.policy(actor_variables(loop.progress))
            result |= findings.scenarios(learner.env) | findings.tuned(policy)
            result |= findings.limits(learner.objective, result, path)
            summary = write_summary(
                path, {**result, **program.summary, **loop.seconds}, layout.devices
            )
    return Run(path, summary, policy)
