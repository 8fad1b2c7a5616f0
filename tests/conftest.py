import gc
import os
import shutil
import socket
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

# Set before JAX starts, and inherited by the workers and commands that tests launch. They share one
# compilation cache, which is new for each test run.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["MPLBACKEND"] = "agg"
# Nothing leaves the machine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
)
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxrl-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# For `make test`: XLA's older code generator compiles a third sooner. jaxlib 0.11 refuses the flag.
if os.getenv("JAX_DISABLE_MOST_OPTIMIZATIONS") and version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
gc.set_threshold(100_000)  # tracing makes many objects and little garbage


@pytest.fixture(scope="session")
def reference():
    return Path(os.environ.get("JAXRL_REFERENCE", Path(__file__).parent / "reference"))


@pytest.fixture(scope="session")
def data():
    """Gives a folder of real data, which is not the project's to ship."""
    root = Path(__file__).parents[1] / os.environ.get("JAXRL_TEST_DATA", "data")

    def folder(name):
        if not (root / name).is_dir():
            pytest.skip(f"No real data in {root / name}. Set JAXRL_TEST_DATA to its parent.")
        return root / name

    return folder


@pytest.fixture(scope="session")
def traces(data):
    return data("swf")


@pytest.fixture
def key():
    import jax

    return jax.random.key(0)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A run that tests may read, and must copy before they change it."""
    from tests.runs.small import small_run

    return small_run(tmp_path_factory.mktemp("runs") / "finished")


@pytest.fixture
def postgres():
    """The URL of a new PostgreSQL server on loopback."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("PostgreSQL is not installed.")
    programs, user = Path(found[-1]).parent, "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        if user:  # it refuses to run as root
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--auth=trust",
            "--username=jaxrl",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
        )
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"postgresql://jaxrl@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
