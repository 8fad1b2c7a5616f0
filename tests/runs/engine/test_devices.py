import ipaddress
import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.engine import sizing
from jaxrl.runs.engine.layout import Layout
from tests.probes import Bandit, Recall, close
from tests.runs.small import AtStep, crash, small_run, stored_arrays

SIZES = {"steps": 64, "num_envs": 8, "hidden": (4,), "normalize_obs": True}
LEARNERS = {
    "recurrent ppo": lambda: jaxrl.ppo(
        Recall(), steps=64, num_envs=8, rollout_length=8, agent=jaxrl.agents.gru(4)
    ),
    "grpo": lambda: jaxrl.grpo(Bandit(), group_size=4, num_minibatches=1, **SIZES),
    "sac": lambda: jaxrl.sac(jaxrl.make("Pendulum-v1"), warmup_steps=8, batch_size=16, **SIZES),
}


def assert_close(first, second):
    jax.tree.map(lambda a, b: close(a, b, 1e-3), first, second)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_envs_across_devices_give_the_same_update(name, key):
    learner = LEARNERS[name]()
    alone, spread = (jax.jit(x.train)(key) for x in (learner, learner.across(Layout(4).mesh)))
    assert_close(jax.device_get(alone[0].networks), jax.device_get(spread[0].networks))
    assert_close(*jax.device_get((alone[1], spread[1])))


@pytest.mark.slow
def test_a_run_saved_on_four_devices_continues_on_one(finished, tmp_path):
    with pytest.raises(MemoryError):
        small_run(tmp_path, devices=4, callbacks=[AtStep(768, crash)])
    assert_close(small_run(tmp_path, devices=1).policy.variables, finished.policy.variables)


def test_impossible_device_counts_are_refused(tmp_path):
    with pytest.raises(UsageError, match="JAX sees 4"):
        small_run(tmp_path, devices=5)
    with pytest.raises(UsageError, match="devices=3 does not divide num_envs = 8"):
        small_run(tmp_path, devices=3)


@pytest.mark.slow
def test_auto_doubles_while_throughput_gains_a_tenth_and_only_once(tmp_path, monkeypatch):
    speeds = {32: 100, 64: 115, 128: 120}
    monkeypatch.setattr(sizing, "_fits", lambda program: True)
    monkeypatch.setattr(sizing, "_steps_per_second", lambda p, _: speeds.pop(p.learner.num_envs))

    monkeypatch.setattr(jaxrl.runs.training, "Loop", lambda *_: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            small_run(tmp_path, num_envs="auto", steps=10**5)
        assert read_config(tmp_path / "config.yaml")["num_envs"] == 64


def command(*arguments, devices):
    return subprocess.Popen(
        [sys.executable, "-m", "jaxrl", *map(str, arguments), "--json"],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
    )


def outputs(*processes):
    try:
        printed = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def on_two_processes(*arguments):
    """Gloo listens on the host name's address, so that must be a loopback one."""
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("the host name does not resolve to loopback")
    with socket.create_server(("127.0.0.1", 0)) as free:
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2
    first, second = outputs(
        *(command(*arguments, *joining, "--process-id", n, devices=2) for n in (0, 1))
    )
    assert second == b""
    return json.loads(first)


@pytest.mark.slow
def test_two_processes_give_the_update_of_one(finished, tmp_path):
    summary = on_two_processes("train", finished.folder / "config.yaml", "--out", tmp_path)
    assert (summary["devices"], summary["eval_return"]) == (4, 1)
    ours, theirs = stored_arrays(tmp_path), stored_arrays(finished.folder)
    assert_close(ours, theirs)
    for devices in (1, 2):
        (printed,) = outputs(command("eval", tmp_path, devices=devices))
        assert json.loads(printed)["mean_return"] == 1


@pytest.mark.slow
def test_two_processes_share_a_sweep(finished, tmp_path):
    summary = on_two_processes(
        "sweep", finished.folder / "config.yaml", "--seeds=4", "--out", tmp_path
    )
    assert [member["seed"] for member in summary["members"]] == [0, 1, 2, 3]
    weights = jaxrl.load(tmp_path, member=0).variables, finished.policy.variables
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-2, atol=1e-2), *weights)
