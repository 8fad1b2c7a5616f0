"""The command that exports a run's policy."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl import runs
from jaxrl.cli.common import Overrides, option, working
from jaxrl.cli.inspecting import Best, Member, inside, saved_at
from jaxrl.errors import UsageError


def export(
    folder: Path,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A folder; by default export/ there.")] = None,
    format: Annotated[
        list[str] | None, typer.Option(help="Only stablehlo or onnx; or only model or adapter.")
    ] = None,
    best: Best = False,
    member: Member = None,
    guard: Annotated[
        bool, option("Survive readings that are not finite. Any flag below implies it.", "--guard")
    ] = False,
    fallback: Annotated[
        str | None, option("The action on a fault, or hold; by default the nearest to 0.")
    ] = None,
    low: Annotated[str | None, option("The least action: a number, or [one,each].")] = None,
    high: Annotated[str | None, option("The greatest action.")] = None,
    rate: Annotated[str | None, option("The most that the action changes in a step.")] = None,
    envelope: Annotated[list[str] | None, option("READING=[LOW,HIGH] for the policy.")] = None,
    backup: Annotated[
        str | None, option("What acts outside the envelope: my.module:controller, or a run.")
    ] = None,
) -> None:
    """Write a run's greedy policy, with its normaliser and recurrent state, as StableHLO and ONNX.

    A language model is written as Hugging Face weights and, if it has one, as a PEFT adapter.

    \b
    jaxrl export runs/a --best --format onnx
    jaxrl export runs/tank --guard --fallback 0.1 --rate 0.2 --envelope 'level=[0,3.5]'
    """
    with working():
        numbers = {"fallback": fallback, "low": low, "high": high, "rate": rate}
        settings = _guard_settings(numbers, envelope or [], backup)
        kind, saved = saved_at(folder, member, best, overrides)
        own = runs.Guard(**settings) if guard or settings else False
        paths = kind.export(saved, out or inside(folder, member) / "export", format, own)
    print(*paths, sep="\n")


def _guard_settings(
    numbers: dict[str, str | None], envelope: list[str], backup: str | None
) -> dict[str, Any]:
    from jaxrl.envs.importing import import_object
    from jaxrl.runs.config.naming import names_code
    from jaxrl.runs.config.syntax import parse_yaml_value, split_overrides

    settings = {n: parse_yaml_value(n, text) for n, text in numbers.items() if text is not None}
    if not all("=" in word for word in envelope):
        raise UsageError("Give --envelope as READING=[LOW,HIGH], with null for no bound.")
    if ranges := split_overrides(envelope):
        settings["envelope"] = {n: parse_yaml_value(n, text) for n, text in ranges.items()}
    if backup is not None:
        settings["backup"] = import_object(backup) if names_code(backup) else runs.load(backup)
    return settings
