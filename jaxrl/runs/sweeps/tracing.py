"""Which swept settings can be arguments of one compiled program."""

from collections.abc import Sequence
from typing import Any

from jaxrl.core.settings import admits
from jaxrl.errors import UsageError, logger
from jaxrl.runs.engine.compiled import CompiledProgram
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.kinds.standard.build import annotations, program_for, traced_settings
from jaxrl.runs.logs.member import Member


def traceable(examples: Sequence[Member]) -> tuple[str, ...]:
    """Those that the factories can take as traced values.

    A factory may branch on a float in Python, as release 0.1.0 allowed. Only tracing shows that.
    """
    floats = [name for name in examples[0].settings if _is_own_float(name, examples)]
    if not floats or _refusal(examples, floats) is None:
        return tuple(floats)
    program_for(examples[:1], Layout())  # a mistake of another kind is raised as it is
    refusals = {name: _refusal(examples, [name]) for name in floats}
    for name, error in refusals.items():
        if error:
            reason = str(error).splitlines()[0]
            logger.warning("%s cannot be traced, so each value is compiled: %s", name, reason)
    return tuple(name for name in floats if not refusals[name])


def require_changeable(member: Member, also_traced: Sequence[str]) -> None:
    """Refuse a swept setting that a population could not change in the course of training."""
    traced = traced_settings(member.config, also_traced)
    for name in member.settings.keys() - traced.keys():
        raise UsageError(
            f"search=pbt changes settings during training, which {name} does not allow. "
            "It varies the learner's floats, and no shape, count or setting of the env."
        )
    program = program_for([member], Layout(), also_traced)
    assert isinstance(program, CompiledProgram)
    for name in member.settings.keys() - program.settings_in_use():
        raise UsageError(
            f"search=pbt cannot change {name}: it is read only when training starts, or not at all."
        )


def _is_own_float(name: str, examples: Sequence[Member]) -> bool:
    """By its annotation or its default, or else by the values that it is given."""
    values = [member.settings[name] for member in examples]
    if not all(map(_is_number, values)) or name.startswith("env."):
        return False
    for member in examples:
        if name in annotations(member.config, built_in=True):
            return False
        annotation = annotations(member.config, built_in=False).get(name, Any)
        if not (admits(annotation, float) or (annotation is Any and float in map(type, values))):
            return False
    return True


def _refusal(examples: Sequence[Member], names: Sequence[str]) -> Exception | None:
    by_code_path = {
        repr({k: v for k, v in x.settings.items() if not _is_number(v)}): x for x in examples
    }
    try:
        for member in by_code_path.values():
            program_for([member], Layout(), names)
    except Exception as error:  # whatever a user's code raises on meeting a tracer
        return error
    return None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
