import json
import shutil
import subprocess
import sys

import pytest

from jaxrl.cli.app import app


def test_a_stored_config_reruns_the_experiment(jaxrl, finished, tmp_path):
    code, output, progress = jaxrl("train", finished.folder / "config.yaml", "--json")
    assert code == 0
    assert "steps/s" in progress
    again = tmp_path / json.loads(output)["folder"]
    assert (again / "metrics.csv").read_text() == (finished.folder / "metrics.csv").read_text()


@pytest.mark.slow
def test_eval_in_a_new_process_prints_only_json(finished):
    command = [sys.executable, "-m", "jaxrl", "eval", finished.folder, "--episodes=5", "--json"]
    result = json.loads(subprocess.check_output([*command, "env.prize=3"]))
    assert (result["mean_return"], result["returns"], result["first_arm"]) == (3, [3] * 5, 1)


def test_a_folder_continues_in_place(jaxrl, finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "copy")
    code, output, progress = jaxrl("train", folder, "steps=3200", "--json")
    assert code == 0
    assert "resumes at step 2,560" in progress
    assert json.loads(output)["folder"] == str(folder)
    assert not (tmp_path / "runs").exists()


def test_compare_prints_a_row_for_each_figure_and_entry(jaxrl, finished):
    code, output, _ = jaxrl("compare", finished.folder, "random", "--episodes", 16)
    header, first, second, *others = output.splitlines()
    assert code == 0
    assert f"minus {finished.folder}" in header
    assert first.split()[:3] == ["return", str(finished.folder), "1"]
    _, mean, _, _, _, difference, *_ = second.split()
    assert float(difference) == pytest.approx(float(mean) - 1, abs=1e-3)
    assert others[2:] == ["", "16 episodes. Scenarios: none (the env's own settings)."]


def test_list_shows_names_and_settings(jaxrl):
    assert {"ppo", "gru", "CartPole-v1", "brax/ant"} <= set(jaxrl("list")[1].split())
    assert json.loads(jaxrl("list", "cluster/deeprm", "--json")[1])["env.load"] == 0.7
    assert "group_size" in jaxrl("list", "grpo")[1]


def test_list_shows_a_preset_over_the_defaults(jaxrl):
    shown = json.loads(jaxrl("list", "ppo", "CartPole-v1", "--json")[1])
    assert (shown["steps"], shown["clip"]) == (200_000, 0.2)
    assert "td3 has no preset for mixer" in jaxrl("list", "td3", "mixer")[2]


def test_help_does_not_import_jax():
    check = "import sys, jaxrl.cli; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_help_has_an_example_of_each_command(jaxrl):
    overview = jaxrl("--help")[1]
    for command in app.registered_commands:
        assert f"\n    jaxrl {command.name} " in overview
        assert f"\n  jaxrl {command.name} " in jaxrl(command.name, "--help")[1]


MISTAKES = {
    "train pppo CartPole-v1": "Did you mean 'ppo'",
    "train ppo Cartpole": "Did you mean 'CartPole-v1'",
    "train ppo": "No env was given",
    "train ppo CartPole-v1 lerning_rate=1": "Did you mean 'learning_rate'",
    "train ppo CartPole-v1 gravity=5": "Did you mean 'env.gravity'",
    "train ppo CartPole-v1 env.gravty=5": "Did you mean 'gravity'",
    "train ppo CartPole-v1 gamma=99": "gamma=99 is out of range",
    "train ppo CartPole-v1 num_envs=0": "num_envs=0 is out of range",
    "train ppo CartPole-v1 num_minibatches=7": "does not divide",
    "train ppo CartPole-v1 agent=gruu": "Did you mean 'gru'",
    "train ppo CartPole-v1 agent=gru hidden=[]": "at least one",
    "train ppo CartPole-v1 agent=cnn": "needs an image",
    "train ppo CartPole-v1 gamma 0.9": "name=value",
    "train ppo CartPole-v1 hidden=[64": "not valid YAML",
    "train ppo CartPole-v1 seed=1 --seed 2": "seed is given twice",
    "train ppo CartPole-v1 --seed -1": "seed=-1 is out of range",
    "train missing.yaml": "Cannot read missing.yaml",
    "eval nowhere": "nowhere is not a run",
    "train ppo CartPole-v1 --learning-rate 0.1": "write learning_rate=VALUE",
    "train ppo CartPole-v1 --resume": "same --out resumes",
    "train ppo CartPole-v1 --seeds 4": "belongs to `jaxrl sweep`",
    "train ppo CartPole-v1 gamma=0.9,0.99": "`jaxrl sweep` tries",
    "plot nowhere": "nowhere is not a run",
    "train dqn Pendulum-v1": "Use ",
    "train bc CartPole-v1": "data=",
    "schedule missing.swf": "missing.swf",
    "list sacc": "Did you mean 'sac'",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_exits_with_2_and_one_message(command, jaxrl, tmp_path):
    code, output, message = jaxrl(*command.split())
    assert (code, output, message.count("\n")) == (2, "", 1)
    assert MISTAKES[command] in message
    assert not list(tmp_path.glob("runs/*"))
