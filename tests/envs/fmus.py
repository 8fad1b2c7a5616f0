"""Two coupled tanks: as FMUs that are compiled here, and as the same equations in JAX."""

import functools
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl import spaces, teaching as tg

FOLDER = tempfile.TemporaryDirectory(prefix="jaxrl-fmus-")
PARAMETER = 'causality="parameter" variability="fixed"'
VARIABLES = [
    ("pump", 'causality="input"', 'start="0" min="0" max="1" unit="m3/s"'),
    ("upper", 'causality="output"', 'unit="m"'),
    ("lower", 'causality="output"', 'declaredType="Level"'),
    ("outlet.leak", PARAMETER, 'start="0.3"'),
    ("upper_start", PARAMETER, 'start="0.5"'),
    ("lower_start", PARAMETER, 'start="0.2"'),
    ("reward", "", ""),
    ("brim", PARAMETER, 'start="100"'),
    ("drain", 'causality="input" variability="discrete"', 'start="false"'),
    ("time", 'causality="independent"', ""),
]


def _description(version, capabilities):
    lines = []
    for reference, (name, role, more) in enumerate(VARIABLES):
        kind = "Boolean" if name == "drain" else "Real" if version == 2 else "Float64"
        named = f'name="{name}" valueReference="{reference}" {role}'
        nested = f"<ScalarVariable {named}><{kind} {more}/></ScalarVariable>"
        lines.append(nested if version == 2 else f"<{kind} {named} {more}/>")
    if version == 2:
        token, level = "guid", '<SimpleType name="Level"><Real unit="m"/></SimpleType>'
        outputs = '<Unknown index="2"/><Unknown index="3"/>'
        structure = f"<Outputs>{outputs}</Outputs><InitialUnknowns>{outputs}</InitialUnknowns>"
    else:
        token, level = "instantiationToken", '<Float64Type name="Level" unit="m"/>'
        lines.append('<Float64 name="both" valueReference="10"><Dimension start="2"/></Float64>')
        tags = "Output", "InitialUnknown"
        structure = "".join(f'<{x} valueReference="{n}"/>' for x in tags for n in (1, 2))
    return f"""<fmiModelDescription fmiVersion="{version}.0" modelName="tanks" {token}="tanks"
        variableNamingConvention="structured">
        <CoSimulation modelIdentifier="tanks" {capabilities}/>
        <UnitDefinitions><Unit name="m"/><Unit name="m3/s"/></UnitDefinitions>
        <TypeDefinitions>{level}</TypeDefinitions>
        <DefaultExperiment startTime="0" stopTime="30" stepSize="0.5"/>
        <ModelVariables>{"".join(lines)}</ModelVariables>
        <ModelStructure>{structure}</ModelStructure>
    </fmiModelDescription>"""


@functools.cache
def fmu(version=2, capabilities=""):
    """The path of a new FMU. The functions that `tanks.c` leaves out do nothing."""
    import fmpy.fmi2
    import fmpy.fmi3

    if not shutil.which("cc"):
        pytest.skip("Building an FMU needs a C compiler.")
    folder = Path(tempfile.mkdtemp(dir=FOLDER.name))
    source = Path(__file__).with_name("tanks.c").read_text()
    wrapper = fmpy.fmi2.FMU2Slave if version == 2 else fmpy.fmi3.FMU3Slave
    others = [x for x in dir(wrapper) if x.startswith(f"fmi{version}") and x not in source]
    source += "".join(f"int {name}(void) {{ return OK; }}\n" for name in others)
    command = ["cc", "-shared", "-fPIC", f"-DFMI={version}", "-xc", "-", "-lm", "-o", "tanks"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with zipfile.ZipFile(folder / "tanks.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", _description(version, capabilities))
        archive.write(folder / "tanks", f"binaries/{platform}/tanks{fmpy.sharedLibraryExtension}")
    return str(folder / "tanks.fmu")


class Tanks(jaxrl.Env):
    leak: float = 0.3
    lower_start: float = 0.2
    max_steps = 60
    sensor_names, action_names, sample_time = ("upper", "lower"), ("pump",), 0.5
    units = {"upper": "m", "lower": "m", "pump": "m3/s", "time": "s"}  # noqa: RUF012
    observation_space = spaces.Box(-jnp.inf, jnp.inf, (2,))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, key):
        levels = jnp.array([0.5, self.lower_start])
        return (levels, jnp.int32(0)), levels

    def step(self, key, state, action):
        levels, time = state
        for _ in range(5):
            between, out = jnp.array([0.5, self.leak]) * jnp.sqrt(levels)
            change = jnp.array([jnp.clip(action[0], 0, 1) - between, between - out])
            levels = jnp.maximum(levels + 0.1 * change, 0)
        return (levels, time + 1), jaxrl.Step(levels, -abs(levels[1] - 1), False, time >= 59)


def tuned_pid(plant: str = "", steps: int = 450_000):
    """A design whose PID holds the lower tank at 1 m, on an FMU, a URL or else in JAX."""
    inputs = {"inputs": ["pump"]} if plant.endswith(".fmu") else {}
    env = jaxrl.make(plant, **inputs) if plant else Tanks()
    leak = "leak" if "leak" in env.current_settings() else "outlet.leak"
    scenario = tg.Scenario("leaky", **{leak: tg.uniform(0.2, 0.5)})
    pid = tg.pid("lower", 1.0, kp=0.3, ki=0.03, kd=0.3, dt=0.5, limits=(0, 1))
    search = {"steps": steps, "num_envs": 32, "population": 16, "sigma": 0.2}
    search |= {"learning_rate": 0.15, "anneal_to": 0.1, "eval_episodes": 16}
    hold = tg.maintain("lower", 1.0)
    skill = tg.programmed("hold", pid, hold, tune=["kp", "ki", "kd"], scenarios=scenario, **search)
    return tg.Design(env, [skill], limits={"lower": (None, 1.5)})
