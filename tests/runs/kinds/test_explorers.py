"""A trainer, explorers and a server, as processes around one SQL buffer."""

import collections
import contextlib
import json
import random
import re
import subprocess
import sys
import threading
import time
from http.client import HTTPException

import numpy as np
import openai
import pytest
import sqlalchemy as sa

import jaxrl
from jaxrl import UsageError
from jaxrl.language.sql import schema
from jaxrl.runs.storage.metrics_file import read_metrics
from tests.language import tiny
from tests.language.serving.served import Served, until

SIZES = {"num_envs": 64, "group_size": 32, "rollout_length": 2, "lora_rank": 8, "remat": False}


@pytest.fixture
def settings(tmp_path):
    (tasks := tmp_path / "tasks.jsonl").write_text(
        "\n".join(map(json.dumps, tiny.rows(answer="xY")))
    )
    own = {"tasks": tasks, "reward": "tests.language.tiny:accuracy", "learning_rate": 0.005}
    return {"model": tiny.folder(), "model.dtype": "float32"} | own | SIZES


def stored(url, table):
    with schema.Database(str(url), tiny.model().agent).transaction() as connection:
        return connection.execute(sa.select(table)).all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": lambda reply: 0}, "give reward by name"),
        ({"buffer": "priority"}, "SQL buffer"),
        ({"tasks": None, "reward": None}, "need tasks"),
    ],
)
def test_explorers_refuse_what_they_cannot_do(settings, changes, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        jaxrl.run("grpo", out=tmp_path / "run", explorers=1, **settings | changes)


@pytest.mark.slow
def test_two_explorers_teach_a_trainer_through_postgresql(settings, postgres, tmp_path):
    settings |= {"explorers": 2, "buffer.url": postgres, "max_staleness": 2, "iterations": 60}
    settings["lora_rank"] = None  # a frozen head this narrow cannot be sure
    run = jaxrl.run("grpo", out=tmp_path / "run", progress=False, **settings)
    accuracy = [float(x["accuracy"]) for x in read_metrics(run.folder / "metrics.csv")[1:]]
    used = [x for x in stored(postgres, schema.groups) if x.iteration and not x.is_stale]
    staleness = collections.Counter(x.iteration - 1 - x.version for x in used)
    print(f"Accuracy {accuracy[0]:.2f} to {np.mean(accuracy[-5:]):.2f}; staleness {staleness}")
    assert accuracy[0] < 0.5 < 0.8 < np.mean(accuracy[-5:])
    assert len(used) == 2 * 60
    assert min(staleness) >= 0
    assert 0 < max(staleness) <= 2


class Client(threading.Thread):
    """Gives each episode a task and a reward of its own, and notes which were acknowledged."""

    def __init__(self):
        super().__init__(daemon=True)
        self.server, self.acknowledged, self.stop = None, set(), threading.Event()

    def run(self):
        for number in range(10**6):
            if self.stop.wait(0.1):
                return
            with contextlib.suppress(OSError, openai.APIError, AttributeError, HTTPException):
                ids = [self.server.ask(max_tokens=2).id]
                body = {"msg_ids": ids, "reward": number, "task_id": f"served {number}"}
                if self.server.call("/feedback", body)[0] == 200:
                    self.acknowledged.add(body["task_id"])
                if number % 3 == 0:
                    self.server.call("/commit", {})


@pytest.mark.slow
def test_twenty_kills_lose_no_feedback_and_count_each_group_once(settings, tmp_path):
    out, rng, client, running = tmp_path / "run", random.Random(0), Client(), {}
    buffer = out / "buffer.db"
    settings |= {"num_envs": 2, "group_size": 1, "explorers": 0, "samples_logged": 2}
    settings |= {"objective": "reinforce_plus_plus", "checkpoint_every": 20, "eval_every": 10**6}
    words = [f"{name}={value}" for name, value in settings.items()]
    commands = {
        "trainer": ["train", "grpo", *words, "iterations=100000", "--out", out, "--quiet"],
        "explorer": ["explore", out],
        "server": ["serve", out, "--port=0"],
    }

    def last(column):
        rows = [x for x in stored(buffer, schema.groups) if x.iteration] if buffer.exists() else []
        return max((getattr(x, column) for x in rows), default=0)

    def start(name):
        errors = subprocess.PIPE if name == "server" else None
        command = [sys.executable, "-m", "jaxrl", *map(str, commands[name])]
        running[name] = subprocess.Popen(command, stderr=errors, text=True)
        if name == "server":
            found = (re.search(r"(http://\S+)/v1", line) for line in running[name].stderr)
            client.server = Served.at(next(filter(None, found))[1])

    def kill(name):
        assert running[name].poll() is None
        running[name].kill()
        running[name].communicate()

    try:
        start("trainer")
        until(buffer.exists)
        start("explorer"), start("server"), client.start()
        for name in rng.sample([*commands] * 7, 20):
            sofar = last("number"), len(client.acknowledged)
            until(lambda x=sofar: last("number") > x[0] and len(client.acknowledged) > x[1], 300)
            time.sleep(rng.uniform(0, 2))
            kill(name), start(name)
        client.stop.set(), client.join(), kill("explorer")
        client.server.call("/commit", {})
        until(lambda: sum(x.iteration is None for x in stored(buffer, schema.groups)) < 2, 300)
        running["trainer"].terminate()
        running["trainer"].wait(120)
    finally:
        for process in running.values():
            process.kill()
            process.communicate()

    groups = [
        (x.iteration, json.loads(x.episodes)[0]["task"]) for x in stored(buffer, schema.groups)
    ]
    served = collections.Counter(task for _, task in groups if task.startswith("served"))
    assert client.acknowledged <= served.keys()
    assert set(served.values()) == {1}
    # samples.jsonl is cut back to the checkpoint whenever the run resumes, so it is its history.
    history = [json.loads(line) for line in (out / "samples.jsonl").read_text().splitlines()]
    assert sorted((x["iteration"], x["task"]) for x in history) == sorted(x for x in groups if x[0])
    saved = max(int(x.name) for x in (out / "checkpoints").glob("[0-9]*"))
    assert saved // 4 == history[-1]["iteration"] == len(history) // 2
    print(f"{len(client.acknowledged)} acknowledged, {len(history)} groups learned from")
