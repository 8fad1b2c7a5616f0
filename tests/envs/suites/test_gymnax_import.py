import subprocess
import sys

import pytest

SCRIPT = """
import sys, jax, jaxrl
env = jaxrl.make("Pong-misc")
assert not {"seaborn", "matplotlib", "pandas", "orbax.checkpoint"} & set(sys.modules)
image = env.gymnax_env.render(env.reset(jax.random.key(0))[0], env.params)
import matplotlib.pyplot
assert isinstance(image.figure, matplotlib.pyplot.Figure)
"""


@pytest.mark.slow
def test_plotting_is_imported_only_when_gymnax_draws():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
