"""A co-simulation FMU (FMI 2 or 3) as an outside simulator. Only its description is read here."""

import functools
import math
import os
import tempfile
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import fmpy
import gymnasium
import numpy as np

from jaxrl.core.labels import Labels
from jaxrl.core.settings import coerce
from jaxrl.envs.simulators import gymnasium_spaces
from jaxrl.envs.simulators.fmu_plant import Plant, Variable, Wiring
from jaxrl.envs.simulators.gymnasium_adapter import GymnasiumEnv, OwnSpaces
from jaxrl.errors import UsageError, logger, unknown_name

_MOST_BYTES, _MOST_DESCRIPTION_BYTES = 2**32, 2**28
_NOT_NUMBERS = ("String", "Binary", "Clock")
_REALS = ("Real", "Float64", "Float32")
Bounds = float | Sequence[float] | None


class _Model:
    """An FMU's description, and its files once they are needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.description = path, _description_of(path)
        known = self.description.modelVariables
        self.variables = {x.name: x for x in known if x.type not in _NOT_NUMBERS}
        self.variables |= {y.name: x for x in self.variables.values() for y in x.aliases}

    def __repr__(self) -> str:
        return repr(str(self.path))

    @functools.cached_property
    def folder(self) -> str:
        temporary = tempfile.TemporaryDirectory(prefix="jaxrl-fmu-")
        weakref.finalize(self, temporary.cleanup)
        fmpy.extract(self.path, temporary.name)
        return temporary.name

    def chosen(self, causality: str, names: Sequence[str] | None) -> dict[str, Any]:
        """The variables of these names, or else all of a causality. Any variable can be read."""
        own = {n: x for n, x in self.variables.items() if x.causality == causality and n == x.name}
        if names is None:
            return own
        known = own if causality == "input" else self.variables
        for name in names:
            if name not in known:
                raise unknown_name(f"{causality} of {self.path.name}:", name, known)
        if len(set(names)) < len(names):
            raise UsageError(f"An {causality} is named twice in {list(names)}.")
        return {name: known[name] for name in names}

    def start_values(self) -> dict[str, Any]:
        """The scalars that may be set before an episode."""
        return {
            name: x
            for name, x in self.variables.items()
            if x.start is not None and _size(x) == 1 and x.variability != "constant"
            if x.causality != "structuralParameter" and x.initial in ("exact", "approx", None)
        }


class FmuEnv(GymnasiumEnv):
    """Build one with `jaxrl.envs.from_fmu`."""

    model: Any = None
    wiring: Any = None

    def open(self, copies: int) -> Any:
        if copies > 1 and _runs_alone(self.model) and not self.subprocesses:
            raise UsageError(f"{self.model.path} runs once in a process: set subprocesses=true.")
        factory = functools.partial(Plant, self.model.folder, self.wiring)
        return GymnasiumEnv.open(self.replace(factory=factory), copies)


def adapt(
    path: str | os.PathLike[str],
    names: Mapping[str, Any],
    bounds: tuple[Bounds, Bounds],
    step_size: float | None,
    start: Mapping[str, Any],
    **options: Any,
) -> FmuEnv:
    """`names` holds the arguments of `from_fmu` that name variables."""
    model = _Model(Path(path).expanduser().resolve())
    inputs, outputs = (model.chosen(x, names[f"{x}s"]) for x in ("input", "output"))
    if not (inputs and outputs):
        raise UsageError(f"{model.path} needs at least one input and one output that are numbers.")
    step_size, steps = _timing(model, step_size)
    settable = {n: x for n, x in model.start_values().items() if n not in inputs}
    for name in [n for n, x in zip(("low", "high"), bounds, strict=True) if x is not None]:
        if name in settable:
            logger.warning("%s bounds the action. A scenario sets the FMU's own %s.", name, name)
    for name in start.keys() - settable.keys():
        raise unknown_name(f"setting or parameter of {model.path.name}:", name, settable)
    given = {
        n: coerce(n, x, float if settable[n].type in _REALS else int | bool)
        for n, x in start.items()
    }
    reals = {n: float(given.get(n, x.start)) for n, x in settable.items() if x.type in _REALS}

    def scalars(*named: str | None) -> dict[str, Variable]:
        found = model.chosen("output", [name for name in named if name is not None])
        for name in [name for name, x in found.items() if _size(x) > 1]:
            raise UsageError(f"{name} is an array, but must be one number.")
        return {name: _variable(x) for name, x in found.items()}

    seen, actions = _box(outputs), _box(inputs, *bounds)
    wiring = Wiring(
        inputs=[_variable(x) for x in inputs.values()],
        outputs=[_variable(x) for x in outputs.values()],
        reward=scalars(names["reward"]).get(names["reward"]),
        terminated=scalars(names["terminated"]).get(names["terminated"]),
        figures=scalars(*names["figures"]),
        settable={name: _variable(x) for name, x in settable.items()},
        start=given,
        reals=reals,
        spaces=(seen, actions),
        step_size=step_size,
    )
    options["max_steps"] = options["max_steps"] or steps
    if options["subprocesses"] is None:
        options["subprocesses"] = _runs_alone(model)
    spaces = gymnasium_spaces.convert(seen), gymnasium_spaces.convert(actions, of_actions=True)
    options |= {"own_spaces": OwnSpaces(seen, actions), "figures": names["figures"]}
    options |= {"labels": _labels(inputs, outputs, step_size), "model": model, "wiring": wiring}
    env = FmuEnv(*spaces, **options)
    return env.with_settable({name: x for name, x in reals.items() if Plant.can_hold(name)})


def _description_of(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            total = sum(entry.file_size for entry in archive.infolist())
            size, files = archive.getinfo("modelDescription.xml").file_size, archive.namelist()
        if total > _MOST_BYTES or size > _MOST_DESCRIPTION_BYTES:
            raise ValueError("it unpacks to over 4 GiB, or its description to over 256 MiB")
        description = fmpy.read_model_description(path, validate=False)
    except Exception as error:  # FMPy raises Exception itself
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {path} as an FMU: {cause}.") from None
    if description.coSimulation is None or description.fmiVersion == "1.0":
        raise UsageError(f"{path} is not for co-simulation under FMI 2 or 3. Export it so.")
    platform = fmpy.platform if description.fmiVersion == "2.0" else fmpy.platform_tuple
    if not any(name.startswith(f"binaries/{platform}/") for name in files):
        raise UsageError(
            f"{path} has no binary for {platform}. Export it on this system, or run "
            "`jaxrl serve-env` on one that it has a binary for."
        )
    return description


def _runs_alone(model: _Model) -> bool:
    return bool(model.description.coSimulation.canBeInstantiatedOnlyOncePerProcess)


def _timing(model: _Model, step_size: float | None) -> tuple[float, int | None]:
    """The step, and the steps of an episode, as far as the FMU's default experiment gives them."""
    usual = model.description.defaultExperiment
    start, stop, step = (
        float(getattr(usual, x, 0) or 0) for x in ("startTime", "stopTime", "stepSize")
    )
    if not (step := step_size or step):
        raise UsageError(f"{model.path} states no step. Give step_size, in seconds.")
    return step, max(round((stop - start) / step), 1) if stop > start else None


def _size(variable: Any) -> int:
    return math.prod(variable.shape or ())


def _variable(variable: Any) -> Variable:
    return Variable(variable.valueReference, variable.type, _size(variable))


def _declared(variable: Any, attribute: str) -> Any:
    own = getattr(variable, attribute)
    return getattr(variable.declaredType, attribute, None) if own is None else own


def _box(variables: Mapping[str, Any], low: Bounds = None, high: Bounds = None) -> Any:
    def bound(name: str, given: Bounds, attribute: str, flag: int, usual: float) -> np.ndarray:
        each = [
            flag if x.type == "Boolean" else _declared(x, attribute) for x in variables.values()
        ]
        if given is not None and np.size(given) not in (1, len(each)):
            raise UsageError(
                f"{name}={given} must be one number, or one for each of {[*variables]}."
            )
        own = [usual if x is None else float(x) for x in each] if given is None else given
        with np.errstate(over="ignore"):
            values = np.broadcast_to(np.asarray(own, np.float32), len(each))
        return np.repeat(values, [_size(x) for x in variables.values()])

    lows, highs = bound("low", low, "min", 0, -np.inf), bound("high", high, "max", 1, np.inf)
    if not np.all(lows <= highs):
        raise UsageError(f"The lower bounds {lows} must not exceed the upper ones, {highs}.")
    return gymnasium.spaces.Box(lows, highs)


def _labels(inputs: Mapping[str, Any], outputs: Mapping[str, Any], step_size: float) -> Labels:
    def entries(variables: Mapping[str, Any]) -> dict[str, str | None]:
        return {
            f"{name}[{index}]" if _size(x) > 1 else name: _declared(x, "unit")
            for name, x in variables.items()
            for index in range(_size(x))
        }

    sensors, actions = entries(outputs), entries(inputs)
    units = tuple((n, unit) for n, unit in (sensors | actions | {"time": "s"}).items() if unit)
    return Labels(tuple(sensors), tuple(actions), units, step_size)
