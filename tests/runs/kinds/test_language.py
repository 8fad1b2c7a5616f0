"""Language models through run folders and the command line."""

import io
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError, language
from jaxrl.cli import main
from jaxrl.runs.config.settings import storable
from jaxrl.runs.config.syntax import parse_overrides, read_config, to_yaml
from jaxrl.runs.kinds.language import build
from jaxrl.runs.kinds.language.logs import LinesLog
from jaxrl.runs.kinds.language.settings import resolve
from jaxrl.runs.requests import gather
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.language import tiny
from tests.runs.small import assert_same_run, stored_arrays

SMALL = {"num_envs": 8, "group_size": 4, "rollout_length": 2, "lora_rank": 2, "learning_rate": 0.01}
REWARD = "tests.language.tiny:accuracy"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks") / "tasks.jsonl"
    path.write_text("\n".join(map(json.dumps, tiny.rows(answer="xY"))))
    return {"model": tiny.folder(), "tasks": path}


def run(out, base, **settings):
    given = SMALL | {"reward": REWARD, "iterations": 6} | base | settings
    return jaxrl.run("grpo", out=out, progress=False, **given)


BOOKKEEPING = {
    "selector": "by_difficulty",
    "buffer": "priority",
    "sync_interval": 2,
    "sync_offset": 1,
}
BOOKKEEPING |= {"objective": "grpo", "checkpoint_every": 32, "eval_every": 48, "eval_samples": 2}


@pytest.fixture(scope="module")
def whole(base, tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"), base, **BOOKKEEPING)


def test_the_folder_has_rows_samples_and_no_base_weights(whole):
    rows = read_metrics(whole.folder / "metrics.csv")
    assert [row["iterations"] for row in rows if row["eval/best_of_2"]] == ["0", "3", "6"]
    assert len(rows) == 7
    sample = json.loads((whole.folder / "samples.jsonl").read_text().splitlines()[-1])
    assert (sample["iteration"], sample["prompt"][:8]) == (6, "<start>u")
    assert sample["reward"] == sum(sample["figures"].values())
    assert not [name for name in stored_arrays(whole.folder) if "weights" in name]
    assert whole.summary["compile_seconds"] > 0


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(whole, base, tmp_path):
    settings = SMALL | base | BOOKKEEPING | {"reward": REWARD, "iterations": 6}
    script = (
        "import os, jaxrl; from tests.runs.small import AtStep;"
        "kill = AtStep(80, lambda: os.kill(os.getpid(), 9));"
        f"settings = {json.dumps(settings | {'out': tmp_path}, default=str)};"
        "jaxrl.run('grpo', callbacks=[kill], **settings)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -9
    assert_same_run(whole.folder, run(tmp_path, base, **BOOKKEEPING).folder)
    assert (tmp_path / "samples.jsonl").read_text() == (whole.folder / "samples.jsonl").read_text()


def test_it_loads_scores_and_exports(whole, tmp_path, capsys):
    def command(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        assert stop.value.code == 0
        return capsys.readouterr().out

    scored = json.loads(command("eval", whole.folder, "--sample", "--json"))
    assert scored["mean_return"] == pytest.approx(whole.summary["eval_return"])
    command("export", whole.folder, "--out", tmp_path)
    assert (tmp_path / "adapter" / "adapter_config.json").exists()
    policies = (
        whole.policy,
        jaxrl.load(whole.folder),
        language.load_model(tmp_path / "model"),
        tiny.model(),
    )
    own, loaded, merged, before = (language.logits(x, [5, 6, 7]) for x in policies)
    assert (own == loaded).all()
    assert np.abs(merged - own).max() < 0.2 * np.abs(before - own).max()


@pytest.mark.slow
def test_what_one_run_collects_another_learns_from(base, tmp_path):
    run(tmp_path / "collected", base, mode="collect")
    experience = tmp_path / "collected" / "experience.jsonl"
    assert len(experience.read_text().splitlines()) == 6 * 8
    rows = read_metrics(tmp_path / "collected" / "metrics.csv")
    assert rows[0]["eval_return"] == rows[-1]["eval_return"]
    settings = SMALL | {"model": base["model"], "mode": "learn", "experience": experience}
    learned = jaxrl.run("grpo", out=tmp_path / "learned", progress=False, **settings)
    again = read_metrics(learned.folder / "metrics.csv")
    assert [row["episode_return"] for row in again] == [row["episode_return"] for row in rows]
    assert float(again[1]["approx_kl"]) < 1e-3 < float(again[-1]["approx_kl"])
    assert learned.summary["eval_return"] > float(again[0]["eval_return"])

    experience.write_text(experience.read_text().replace('"log_probs": [', '"log_probs": [0, ', 1))
    with pytest.raises(UsageError, match="line 1: An episode needs"):
        language.read_experience(experience)


@pytest.mark.slow
def test_stages_hand_on_their_weights(base, tmp_path):
    (tmp_path / "both.yaml").write_text(f"""
model: {base["model"]}
tasks: {base["tasks"]}
lora_rank: null
rollout_length: 2
stages:
  warm: {{learner: sft, iterations: 30, num_envs: 2, learning_rate: 0.01, eval_every: 1000}}
  then:
    learner: grpo
    mode: evaluate
    reward: {{name: "{REWARD}"}}
""")
    result = jaxrl.run(tmp_path / "both.yaml", out=tmp_path / "run", progress=False)
    assert list(result.summary["stages"]) == ["warm", "then"]
    assert (result.summary["steps"], result.summary["eval_figures"]["accuracy"]) == (0, 1)
    assert language.generate(jaxrl.load(tmp_path / "run"), [8 * "a", 8 * "b"], reply_length=1) == [
        "x",
        "Y",
    ]
    with pytest.raises(UsageError, match="warm cannot grow"):
        jaxrl.run(
            tmp_path / "run" / "config.yaml", out=tmp_path / "run", **{"stages.warm.iterations": 40}
        )


@pytest.mark.slow
def test_sets_games_teachers_and_devices_from_a_config(base, tmp_path):
    sets = {"lake": {"env": {"name": "frozen_lake", "max_turns": 2}, "tasks": {"count": 4}}}
    sets["letters"] = {
        "tasks": str(base["tasks"]),
        "reward": [REWARD, "overlong"],
        "reward.overlong.zone": 1,
    }
    objective = {"name": "distill", "teacher": str(tiny.folder("qwen3"))}
    settings = SMALL | {"rollout_length": 80, "reply_length": 2, "iterations": 2, "devices": 2}
    settings |= {"model": base["model"], "sets": sets, "objective": objective, "progress": False}
    first = jaxrl.run("grpo", out=tmp_path, **settings)
    assert first.summary["tasks"] == 6
    longer = jaxrl.run(tmp_path / "config.yaml", out=tmp_path, iterations=3, progress=False)
    assert longer.summary["steps"] == 3 * 8 * 80


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks.prompt": "query"}, "line 1: There is no column 'query'"),
        ({"tasks.promt": "x"}, "Did you mean 'prompt'"),
        ({"reward": None}, "need a reward"),
        ({"reward": "acuracy"}, "Did you mean 'accuracy'"),
        ({"reward": "countdown"}, "line 1: countdown needs"),
        ({"tasks.max_prompt_tokens": 2}, "All 2 tasks are too long"),
        ({"rollout_length": 4096}, "2048 positions"),
        ({"num_minibatches": 3}, "does not divide"),
        ({"objective": "mix"}, "needs expert"),
        ({"mode": "learn"}, "go together"),
        ({"hidden": [4]}, "Unknown grpo setting 'hidden'"),
    ],
)
def test_mistakes_are_named_before_the_weights_load(settings, message, base, tmp_path):
    model = shutil.copytree(base["model"], tmp_path / "model")
    (model / "model.safetensors").unlink()
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "run", base | {"model": model}, **settings)
    assert not (tmp_path / "run").exists()


def test_a_later_stages_mistake_is_named_before_the_first_trains(base, tmp_path):
    for mistake, message in (
        ({"reward": "acuracy"}, "Did you mean"),
        ({"lora_rank": 3}, "must too"),
    ):
        with pytest.raises(UsageError, match=message):
            run(tmp_path / "run", base, stages={"one": {"iterations": 1}, "two": mistake})
    assert not (tmp_path / "run").exists()


def test_a_config_comes_back_from_its_file(base, tmp_path):
    words = ["expert=a.csv", "expert.answer=sol", "eval_tasks=b.csv", "eval_tasks.prompt=q"]
    words += [
        "tasks.prefix=####",
        "tasks.system_prompt=1",
        "reward=formatting",
        "reward.pattern=(a|b)",
    ]
    words += ["sets.Sums-A.reward=[accuracy,overlong]", "sets.Sums-A.reward.overlong.zone=2"]
    config = resolve(gather("grpo", None, base | parse_overrides(words)))
    assert (config["tasks.prefix"], config["reward.pattern"]) == ("####", "(a|b)")
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    again = resolve([read_config(tmp_path / "config.yaml")])
    assert again == {name: storable(value) for name, value in config.items()}


def test_the_samples_never_stop_a_run(tmp_path, caplog):
    path, kept = tmp_path / "samples.jsonl", b'{"iteration": 1}\n\0\0\0\n[]\n'
    path.write_bytes(kept + b'{"iteration": 2}\n')
    LinesLog(path, lambda _: [], 10).start(None, 10)
    assert path.read_bytes() == kept
    LinesLog(tmp_path / "gone" / path.name, lambda _: [{}], 10).write(1, [])
    assert "damaged line" in caplog.text
    assert "has a gap" in caplog.text


def test_changed_tasks_are_not_resumed(whole, base, request):
    text = base["tasks"].read_text()
    request.addfinalizer(lambda: base["tasks"].write_text(text))
    base["tasks"].write_text(text.replace("x", "z"))
    with pytest.raises(UsageError, match="The tasks are not those"):
        run(whole.folder, base, **BOOKKEEPING)


def test_the_gsm8k_config_fits_its_learner(data):
    files = {"tasks": data("gsm8k") / "train.jsonl", "eval_tasks": data("gsm8k") / "test.jsonl"}
    config = resolve(
        gather(
            "gsm8k.yaml", None, files | {"model": tiny.folder(), "tasks.max_prompt_tokens": 1200}
        )
    )
    built = build.check(config)
    assert (built.learner.iterations, built.learner.env.size, built.held_out.size) == (
        500,
        512,
        256,
    )


def test_chat_keeps_the_conversation_until_it_is_cleared(whole, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("aa\nbb\n/clear\n\n/image x.png\nbb\nbb\n"))
    with pytest.raises(SystemExit):
        main(["chat", str(whole.folder), "--temperature=0", "--max-tokens=5"])

    def reply(*texts):
        roles = "user", "assistant", "user"
        messages = [{"role": x, "content": y} for x, y in zip(roles, texts, strict=False)]
        return language.generate(whole.policy, [messages], reply_length=5)[0]

    replies = reply("aa"), reply("aa", reply("aa"), "bb"), reply("bb")
    printed = capsys.readouterr()
    assert printed.out == "".join(
        c for x in replies for c in x + "\n" if c.isprintable() or c in "\t\n"
    )
    assert "no vision tower" in printed.err


def test_an_evaluation_reports_each_set_and_saves_its_replies(base, tmp_path):
    sets = {"paid": {"reward": lambda reply: 3}, "free": {"reward": lambda completions: [1]}}
    result = run(tmp_path, base, sets=sets, mode="evaluate")
    figures = result.summary["eval_figures"]
    assert (figures["paid/return"], figures["free/return"], result.summary["eval_return"]) == (
        3,
        1,
        2,
    )
    saved = map(json.loads, (tmp_path / "eval_replies.jsonl").read_text().splitlines())
    assert [(x["set"], x["reward"], x["prompt"][8]) for x in saved] == [
        (name, reward, letter) for name, reward in [("paid", 3), ("free", 1)] for letter in "ab"
    ]


@pytest.mark.slow
def test_a_sweep_trains_runs_in_turn_ranks_them_and_continues(base, tmp_path):
    settings = SMALL | base | {"reward": REWARD, "iterations": 2, "seeds": 2, "progress": False}
    del settings["learning_rate"]
    with pytest.raises(UsageError, match="learning_rate=-1"):
        jaxrl.sweep("grpo", over={"learning_rate": [0.1, -1]}, out=tmp_path / "s", **settings)
    sweep = jaxrl.sweep("grpo", over={"learning_rate": [0, 0.01]}, out=tmp_path / "s", **settings)
    alone = run(tmp_path / "alone", base, iterations=2, seed=1)
    assert_same_run(alone.folder, sweep.folder / "member-3")
    for policy in (sweep.policy(3), jaxrl.load(sweep.folder / "3")):
        jax.tree.map(
            np.testing.assert_array_equal, policy.variables.params, alone.policy.variables.params
        )
    assert sweep.policy().agent.lora.rank == 2
    again = jaxrl.sweep(sweep.folder, iterations=3, progress=False)
    rows = read_metrics(again.folder / "metrics.csv")
    assert sorted((x["member"], x["iterations"]) for x in rows) == [
        (m, n) for m in "0123" for n in "0123"
    ]
    assert len(jaxrl.runs.plot(again.folder).legends[0].texts) == 2
    assert jaxrl.runs.plot(again.folder, kind="heatmap").axes[0].get_xlabel() == "learning_rate"
