"""Assemble the commands, and turn errors into messages and exit codes."""

import atexit
import gc
import logging
import sys

import typer

import jaxrl
from jaxrl.cli import exporting, inspecting, language, placing, scheduling, simulators, training
from jaxrl.errors import SimulatorError, UsageError

_OBJECTS_PER_COLLECTION = 100_000
_EXAMPLES = """\b
Examples:
  jaxrl train ppo CartPole-v1 --out runs/a
  jaxrl sweep ppo CartPole-v1 learning_rate=1e-4,1e-3 --seeds 4 --out runs/s
  jaxrl eval runs/a
  jaxrl assess runs/plant
  jaxrl compare runs/a runs/s random
  jaxrl collect runs/a --out data/pole-v0
  jaxrl schedule log.swf.gz --policy fcfs,sjf
  jaxrl tune jobs.txt --cluster slurm.conf
  jaxrl place nodes.csv pods.csv --policy fgd,best_fit
  jaxrl serve runs/llm --port 8010
  jaxrl serve-env gymnasium/CartPole-v1 --port 8020
  jaxrl chat runs/llm
  jaxrl explore runs/llm
  jaxrl plot runs/s
  jaxrl render runs/a
  jaxrl export runs/a
  jaxrl list ppo
"""

app = typer.Typer(
    help=jaxrl.__doc__,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# These two explain an unknown option themselves: most are settings typed with dashes.
app.command("train", context_settings={"ignore_unknown_options": True})(training.train)
app.command("sweep", context_settings={"ignore_unknown_options": True})(training.sweep)
app.command("eval")(inspecting.evaluate)
app.command("assess")(inspecting.assess)
app.command("compare")(inspecting.compare)
app.command("collect")(inspecting.collect)
app.command("schedule")(scheduling.schedule)
app.command("tune")(scheduling.tune)
app.command("place")(placing.place)
app.command("serve")(language.serve)
app.command("serve-env")(simulators.serve_env)
app.command("chat")(language.chat)
app.command("explore")(language.explore)
app.command("plot")(inspecting.plot)
app.command("render")(inspecting.render)
app.command("export")(exporting.export)
app.command("list")(inspecting.list_names)


def _show_version(asked: bool) -> None:
    if asked:
        print(jaxrl.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def _unraisable(report: "sys.UnraisableHookArgs") -> None:
    # Orbax leaves reads pending when it meets a damaged checkpoint, which is reported already.
    if str(report.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(report)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 after a user's mistake, and with 1 if the system or the training failed."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax's notes on its own workings
    sys.unraisablehook = _unraisable
    if arguments is None:  # the process is this command's own
        # Importing and tracing make many objects that live to the end, and little garbage.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="jaxrl")
    except (UsageError, OSError, SimulatorError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
