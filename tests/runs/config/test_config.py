import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.catalogue import catalogue
from jaxrl.runs.config import fingerprint
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.settings import storable
from jaxrl.runs.config.syntax import parse_overrides, read_config, to_yaml
from jaxrl.runs.kinds.standard import build
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.requests import gather
from tests.probes import Bandit

CLEAN = "learner: ppo\nenv:\n  name: CartPole-v1\n  gravity: 5\nlearning_rate: 3e-4\n"


def resolved(source, env=None, **overrides):
    return resolve(gather(source, env, overrides))


def test_overrides_are_typed_as_users_expect():
    typed = ["a=3e-4", "b=[64,64]", "c=(1, 2)", "d=1_000", "e=None", "f=true", "env.g=${HOME}"]
    assert list(parse_overrides(typed).values()) == [
        3e-4,
        [64, 64],
        [1, 2],
        1000,
        None,
        True,
        "${HOME}",
    ]


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    (tmp_path / "a.yaml").write_text(CLEAN + "gamma: 0.5\n")
    config = resolved(tmp_path / "a.yaml", gamma=0.9)
    assert (config["gamma"], config["learning_rate"], config["anneal_to"]) == (0.9, 3e-4, 0.1)
    assert resolved("ppo", "CartPole-v1", preset=False)["anneal_to"] == 1


def test_a_long_form_replaces_the_presets_shorthands_but_not_the_users():
    assert "anneal_to" not in resolved("ppo", "CartPole-v1", optimizer="my.module:factory")
    config = resolved("ppo", "CartPole-v1", agent=jaxrl.agents.gru(), hidden=[8])
    with pytest.raises(UsageError, match="hidden is a shorthand"):
        build.make_learner(config, make_env(config))


def test_a_built_in_env_object_is_stored_by_name():
    env = jaxrl.make("cluster/deeprm", load=0.5)
    config = resolved("grpo", env)
    assert (config["env"], config["rollout_length"]) == ("cluster/deeprm", 128)
    assert make_env(config) == env


def test_a_stored_config_reads_back_whole(tmp_path):
    config = resolved("sac", {"name": "Pendulum-v1", "g": 5.0}, hidden=[8], tau=1e-7)
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    assert resolved(tmp_path / "config.yaml") == config


def slow_to_import(preset):
    is_slow = "/" in preset and "cluster/" not in preset
    return pytest.param(preset, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("preset", list(map(slow_to_import, catalogue()["presets"])))
def test_presets_build_and_leave_the_env_alone(preset):
    config = resolved(*preset.split())
    assert not [name for name in config if name.startswith("env.")]
    assert config["anneal_to"] > 0
    assert build.make_learner(config, make_env(config)).iterations > 1


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("3e-4", '"3e-4"').replace("5", "'5'").encode(),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        ("# My experiment\n---\n" + CLEAN.rstrip()).encode(),
        CLEAN.upper().replace("_", "-").encode(),
        b'{"learner": "ppo", "env": "CartPole-v1", "env.gravity": 5, "learning_rate": 0.0003}',
    ],
)
def test_files_as_users_save_them(data, tmp_path):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yaml").write_bytes(data)
    assert resolved(tmp_path / "saved.yaml") == resolved(tmp_path / "clean.yaml")


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
BAD_FILES = {
    "must hold lines": "- ppo\n",
    "not valid YAML.*line 2": "learner: ppo\n\tenv: x\n",
    "duplicate key": "gamma: 1\ngamma: 0\n",
    "gamma is given twice": "gamma: 1\nGamma: 0\n",
    "format 99.*Upgrade": "format: 99\n",
    "nests deeper": "a: " + "[" * 5000 + "]" * 5000,
    "too big": "#" * 2**19,
    "not valid YAML.*python/object": "a: !!python/object/apply:os.getcwd []",
    "aliases that expand": BOMB,
    "not valid YAML": "learning_rate: !!float fast\n",
    "010 can be read in two ways": "seed: 010\n",
    "1:30 can be read in two ways": "steps: 1:30\n",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_get_a_message(message, tmp_path):
    (tmp_path / "bad.yaml").write_text(BAD_FILES[message])
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "bad.yaml")


def test_a_factorys_settings_keep_their_case(tmp_path):
    (tmp_path / "config.yaml").write_text(to_yaml(resolved("ppo", {"name": "my:env", "N": 5})))
    assert resolved(tmp_path / "config.yaml")["env.N"] == 5


def test_any_factorys_settings_keep_their_case_at_any_depth(tmp_path):
    text = (
        "Objective: my:loss\nObjective.K: 3\nAgent: gru\nAgent.Window: 2\nStages:\n A: {Env.G: 1}"
    )
    (tmp_path / "a.yaml").write_text(text)
    assert [*read_config(tmp_path / "a.yaml")] == [
        *("objective", "objective.K", "agent", "agent.window", "stages.a.env.G")
    ]


def test_placeholders_are_compared_only_if_the_same_code_made_them(monkeypatch):
    stored = storable([Bandit(1)])
    assert not fingerprint.differ(stored, storable([Bandit(1)]))
    assert fingerprint.differ(stored, storable([Bandit(2)]))
    monkeypatch.setattr(fingerprint, "_maker", lambda: 0)
    assert not fingerprint.differ(stored, storable([Bandit(2)]))
    assert fingerprint.differ(stored, storable([Bandit(1), Bandit(1)]))
    assert fingerprint.differ(stored, ["CartPole-v1"])


def test_an_objects_placeholder_follows_its_numbers():
    def stored(clip, prize):
        objective = jaxrl.objectives.chain(jaxrl.objectives.clipped_surrogate(clip))
        return to_yaml({"objective": objective, "env": Bandit(prize), "agent": jaxrl.agents.gru()})

    assert stored(0.2, 1) == stored(0.2, 1)
    assert len({stored(0.2, 1), stored(0.3, 1), stored(0.2, 2)}) == 3
