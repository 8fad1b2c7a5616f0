"""One instance of an FMU, behind Gymnasium's interface. This is where its native code runs."""

import dataclasses
import functools
from typing import Any, NamedTuple

import fmpy
import gymnasium
import numpy as np
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import fmi2Discard, fmi2Terminated


class Variable(NamedTuple):
    reference: int
    type: str
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Wiring:
    """Which variables an env uses.

    Attributes:
        start: the values that the user gave to some of the `settable` variables.
        reals: the first value of each settable real.
    """

    inputs: list[Variable]
    outputs: list[Variable]
    reward: Variable | None
    terminated: Variable | None
    figures: dict[str, Variable]
    settable: dict[str, Variable]
    start: dict[str, Any]
    reals: dict[str, float]
    spaces: tuple[Any, Any]
    step_size: float


@functools.lru_cache(maxsize=4)
def _description(folder: str) -> Any:
    return fmpy.read_model_description(folder, validate=False)


class Plant(gymnasium.Env):
    """The FMU's real parameters are its attributes, so that a scenario sets them as any env's."""

    def __init__(self, folder: str, wiring: Wiring) -> None:
        vars(self).update({name: x for name, x in wiring.reals.items() if self.can_hold(name)})
        self.observation_space, self.action_space = wiring.spaces
        description = _description(folder)
        self._wiring, self._is_fmi2 = wiring, description.fmiVersion == "2.0"
        self._start_time = float(getattr(description.defaultExperiment, "startTime", 0) or 0)
        self._steps: int | None = None
        self._fmu = fmpy.instantiate_fmu(folder, description, "CoSimulation")

    @staticmethod
    def can_hold(name: str) -> bool:
        taken = name.startswith("_") or name in ("observation_space", "action_space", "env")
        return not (taken or hasattr(Plant, name))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        fmu, wiring = self._fmu, self._wiring
        if self._steps is not None:
            fmu.terminate()
            fmu.reset()
        changed = {n: vars(self)[n] for n, x in wiring.reals.items() if vars(self).get(n, x) != x}
        for name, value in (wiring.start | changed).items():
            self._set(wiring.settable[name], [value])
        if self._is_fmi2:
            fmu.setupExperiment(startTime=self._start_time)
            fmu.enterInitializationMode()
        else:
            fmu.enterInitializationMode(startTime=self._start_time)
        fmu.exitInitializationMode()
        self._steps = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        wiring, values = self._wiring, action.tolist()
        for variable in wiring.inputs:
            self._set(variable, values[: variable.size])
            del values[: variable.size]
        has_ended = self._advance()
        reward, ending = (self._get(x)[0] if x else 0 for x in (wiring.reward, wiring.terminated))
        figures = {name: self._get(variable)[0] for name, variable in wiring.figures.items()}
        return self._observe(), reward, has_ended or bool(ending), False, figures

    def close(self) -> None:
        if self._fmu is not None:
            self._fmu, fmu = None, self._fmu
            fmu.freeInstance()

    def _advance(self) -> bool:
        """Take a step, and say whether the FMU has ended the simulation."""
        assert self._steps is not None
        size = self._wiring.step_size
        time, self._steps = self._start_time + self._steps * size, self._steps + 1
        if not self._is_fmi2:
            return bool(self._fmu.doStep(time, size)[1])
        try:
            self._fmu.doStep(time, size)
        except FMICallException as error:
            if error.status == fmi2Discard and self._fmu.getBooleanStatus(fmi2Terminated):
                return True
            raise
        return False

    def _observe(self) -> np.ndarray:
        return np.array([x for each in self._wiring.outputs for x in self._get(each)], np.float32)

    def _type(self, variable: Variable) -> str:
        usual = "Integer" if self._is_fmi2 else "Int64"
        return usual if variable.type == "Enumeration" else variable.type

    def _get(self, variable: Variable) -> list[Any]:
        count = () if self._is_fmi2 else (variable.size,)
        return getattr(self._fmu, f"get{self._type(variable)}")([variable.reference], *count)

    def _set(self, variable: Variable, values: list[Any]) -> None:
        is_real = variable.type in ("Real", "Float64", "Float32")
        values = values if is_real else [round(x) for x in values]
        getattr(self._fmu, f"set{self._type(variable)}")([variable.reference], values)
