"""Fitting in memory. The compiler's plan is mocked, so nothing here compiles."""

import jax
import pytest

from jaxrl import UsageError
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.engine import sizing
from jaxrl.runs.engine.compiled import CompiledProgram
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.program import Program
from jaxrl.runs.kinds.standard import build
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.logs.member import Member
from jaxrl.runs.requests import gather
from tests.runs.small import BANDIT, SMALL, small_run


@pytest.fixture
def member(tmp_path):
    config = resolve(gather("ppo", BANDIT, SMALL | {"steps": 10**6}))
    return Member(0, config, make_env(config), tmp_path)


def compiler(monkeypatch, most_envs, status="RESOURCE_EXHAUSTED"):
    """As on a TPU, a program that is too big fails to compile. Gives the widths that are tried."""
    widths = []

    def bytes_per_device(program):
        widths.append(program.layout.width)
        if (program.layout.width or 1) * program.learner.num_envs > most_envs:
            raise jax.errors.JaxRuntimeError(f"{status}: it did not compile")
        return 1

    monkeypatch.setattr(CompiledProgram, "bytes_per_device", bytes_per_device)
    return widths


def width_that_fits(member, count):
    program = sizing.fitting_program(lambda x: build.program_for([member], x), count, 1, count)
    return program.layout.width


def test_a_sweep_halves_until_it_compiles(member, monkeypatch):
    widths = compiler(monkeypatch, most_envs=5 * 8)
    assert width_that_fits(member, 16) == 4
    assert widths == [16, 8, 4]


def test_other_failures_to_compile_are_not_hidden(member, monkeypatch):
    compiler(monkeypatch, most_envs=0, status="INTERNAL")
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        width_that_fits(member, 16)


@pytest.mark.parametrize("memory", ["memory_per_device", "host_memory"])
def test_a_state_that_is_too_big_is_never_compiled(memory, member, monkeypatch):
    widths = compiler(monkeypatch, most_envs=10**9)
    monkeypatch.setattr(sizing, "_PROCESS_BYTES", 0)
    monkeypatch.setattr(sizing, memory, lambda: 2**16)
    assert [width_that_fits(member, 4096)] == widths
    assert 1 < widths[0] < 4096


@pytest.mark.slow
@pytest.mark.parametrize(("width", "chosen"), [(None, 128), (2, 64), (16, 32)])
def test_auto_stops_at_what_compiles(width, chosen, member, monkeypatch):
    def speed(program, _):
        return program.bytes_per_device() * program.learner.num_envs

    compiler(monkeypatch, most_envs=128)
    monkeypatch.setattr(sizing, "_steps_per_second", speed)
    assert sizing.choose_num_envs(build.program_for, member, Layout(1, width), 32) == chosen


@pytest.mark.parametrize("num_envs", [8, "auto"])
def test_a_run_that_cannot_compile_is_refused(num_envs, tmp_path, monkeypatch):
    compiler(monkeypatch, most_envs=0)
    with pytest.raises(UsageError, match=r"needs more memory.*Lower num_envs"):
        small_run(tmp_path, num_envs=num_envs)


def test_a_run_that_could_not_be_saved_is_refused_before_it_trains(tmp_path, monkeypatch):
    compiler(monkeypatch, most_envs=8)
    monkeypatch.setattr(sizing, "host_memory", lambda: 10)
    with pytest.raises(UsageError, match="Saving a checkpoint needs"):
        small_run(tmp_path)


@pytest.mark.parametrize(("gibibytes", "width"), [(12, 4), (6, 2), (3.5, 1), (1.5, None)])
def test_a_replay_sweep_is_split_to_fit_the_host_at_its_peak(
    gibibytes, width, monkeypatch, tmp_path
):
    config = resolve(gather("dqn", "CartPole-v1", {"buffer_size": 15_000_000}))
    member = Member(0, config, make_env(config), tmp_path)
    monkeypatch.setattr(CompiledProgram, "bytes_per_device", Program.bytes_per_device)
    monkeypatch.setattr(sizing, "host_memory", lambda: gibibytes * 2**30)
    program = sizing.fitting_program(lambda x: build.program_for([member], x), 4, 4, None)
    if width is None:
        with pytest.raises(UsageError, match=r"needs 2\.5 GiB in all"):
            sizing.require_memory(program)
    else:
        assert program.layout == Layout(width, width)
        assert sizing.planned_host_bytes(program) < gibibytes * 2**30
