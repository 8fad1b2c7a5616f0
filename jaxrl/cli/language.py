"""The commands that talk to a language model, or collect for one."""

import contextlib
import os
import re
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl.cli.common import ApiKey, Host, Overrides, Port, option, parse, working
from jaxrl.errors import UsageError

Source = Annotated[str, typer.Argument(metavar="MODEL_OR_RUN")]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def serve(
    source: Source,
    overrides: Overrides = None,
    host: Host = "127.0.0.1",
    port: Port = 8010,
    api_key: ApiKey = None,
    buffer: Annotated[
        str | None, option("A SQLite file or a PostgreSQL URL; the run's, or runs/MODEL.db.")
    ] = None,
    slots: Annotated[int, typer.Option(min=1, max=1024, help="Replies drawn at once.")] = 16,
    context: Annotated[int, typer.Option(min=2, help="Most tokens of a prompt and reply.")] = 8192,
    max_tokens: Annotated[int, typer.Option(min=1, help="If a request gives none.")] = 1024,
) -> None:
    """Serve a language model through OpenAI's chat API, and record what it writes for training.

    \b
    jaxrl serve HuggingFaceTB/SmolLM2-135M-Instruct --buffer agent.db
    jaxrl serve runs/a --port 8010
    """

    def announce(url: str, database: str) -> None:
        print(f"Serving {url}/v1, and recording in {database}.", file=sys.stderr, flush=True)

    with working(), contextlib.suppress(KeyboardInterrupt):
        from jaxrl.runs.kinds.language import commands

        sizes = slots, context, max_tokens
        commands.serve(source, parse(overrides), (host, port), api_key, buffer, sizes, announce)


def chat(
    source: Source,
    overrides: Overrides = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    temperature: Annotated[float, typer.Option(min=0, max=100, help="0 is greedy.")] = 0.7,
    top_p: Annotated[float, typer.Option(min=0.001, max=1)] = 1.0,
    max_tokens: Annotated[int, typer.Option(min=1)] = 512,
    seed: Annotated[int | None, option("A random one by default.")] = None,
) -> None:
    """Talk to a model or a run, a line at a time. /image FILE shows it an image with the next
    line, /clear starts again, and /exit or Ctrl-D ends.

    \b
    jaxrl chat runs/a --temperature 0
    """
    sampling: Any = {"temperature": temperature, "top_p": top_p, "max_tokens": max_tokens}
    with contextlib.ExitStack() as stack:
        with working():
            from jaxrl.runs.kinds.language.commands import conversation

            opened = conversation(source, parse(overrides), system=system, seed=seed, **sampling)
            talk = stack.enter_context(opened)
        stack.enter_context(contextlib.suppress(EOFError, KeyboardInterrupt))
        images: list[str] = []
        while (line := input("> " * sys.stdin.isatty()).strip()) != "/exit":
            if line == "/clear":
                talk.clear()
            elif line.startswith("/image "):
                images.append(os.path.expanduser(line.removeprefix("/image ").strip()))
            elif line:
                _print_reply(talk.reply(line, images))
                images = []


def _print_reply(pieces: Any) -> None:
    try:
        for piece in pieces:
            print(_CONTROL.sub("", piece), end="", flush=True)
        print()
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)


def explore(
    folder: Path,
    overrides: Overrides = None,
    of: Annotated[int, typer.Option(min=1, help="How many explorers share a batch.")] = 1,
    attached: Annotated[bool, typer.Option("--attached", hidden=True)] = False,
) -> None:
    """Play a run's tasks into its SQL buffer with its newest weights, until it has finished.

    \b
    jaxrl explore runs/a --of 4
    """

    def end_with_trainer() -> None:
        os.read(0, 1)  # the pipe closes however the trainer ends
        os._exit(0)

    if attached:
        threading.Thread(target=end_with_trainer, daemon=True).start()
    with working():
        from jaxrl.runs.kinds.language import commands

        commands.explore(folder, parse(overrides), of)
