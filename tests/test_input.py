"""For all readers and writers: a result or a message, within limits, and text stays text."""

import contextlib
import csv
import gzip
import io
import json
import random
import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.language import answers, rewards
from jaxrl.language.episodes import read_experience
from jaxrl.language.tasks import Task, read_tasks
from jaxrl.runs.analysis import plotting
from jaxrl.runs.config.syntax import parse_overrides, read_config, to_yaml
from jaxrl.runs.kinds.standard.settings import resolve
from jaxrl.runs.kinds.teaching import assessing
from jaxrl.runs.logs.callbacks import CsvLog
from jaxrl.runs.requests import gather
from jaxrl.runs.storage.metrics_file import read_metrics
from jaxrl.runs.storage.plan import Plan
from jaxrl.runs.sweeps.search import Search, parse_sweep
from jaxrl.tables import text

PIECES = [
    *"[](){},:=.-+'\"#&*!|>%@$\\ \n\t?01é\0\udcff",
    *("${", "1e-3", "1e30", "1e400", "9" * 400, "nan", ".inf", "None", "null", "0x", "0b_", "<<"),
    *("!!int ", "!!float ", "!!bool ", "!!set ", "!!timestamp ", "&a ", "*a", "---", "???"),
]


def swept(*overrides):
    return parse_sweep(overrides)


def test_any_override_gives_a_value_or_a_usage_error():
    rng, read = random.Random(0), 0
    for _ in range(400):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 4)))
        override = f"{rng.choice(['gamma', 'env.g', 'seeds', 'tasks.prefix'])}={text}"
        with contextlib.suppress(UsageError):
            parse_overrides([override])
            read += 1
        with contextlib.suppress(UsageError):
            Search.of(swept(override) | {"seed": 0}).extremes()
    assert 40 < read < 360


def test_any_range_is_refused_or_drawn_from_within():
    rng, drawn = random.Random(0), 0
    ends = ["", "x", "-3", "0", "0.5", "2", "7", "1e30", "-1e308", "1e308", "1e-320", "nan", "inf"]
    for _ in range(400):
        text = f"a={rng.choice(['log', 'int', 'uniform'])}({','.join(rng.choices(ends, k=2))})"
        with contextlib.suppress(UsageError):
            search = Search.of(swept(text) | {"seed": 0, "trials": 8})
            _, low, high = search.domains["a"]
            assert all(low <= trial["a"] <= high for trial in search.ask([], []))
            drawn += 1
    assert drawn > 20


def test_text_in_a_sweep_stays_whole():
    assert swept("tasks.prefix=Well, (a)") == {"tasks.prefix": "Well, (a)"}
    assert swept("tasks.prefix='a, (b)','c'") == {"sweep.tasks.prefix": ["a, (b)", "c"]}
    assert swept("hidden=(8,8),(4,)") == {"sweep.hidden": [[8, 8], [4]]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: swept("steps=100,000"), "000 can be read in two ways"),
        (lambda: parse_overrides(["seed=010"]), "010 can be read in two ways"),
        (lambda: parse_overrides(["seed=1\ngamma: 0"]), "more than one setting"),
        (lambda: parse_overrides(["env.name=${"]), r"Write it as `\$ \{`"),
        (lambda: to_yaml({"tasks.prefix": r"${\frac{1}{2}}$"}), r"tasks.prefix has a `\$\{`"),
    ],
)
def test_what_would_be_misread_is_refused(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()


def test_text_with_leading_zeros_is_stored_and_read_back(tmp_path):
    config = parse_overrides(
        ["env=gymnasium/Plant-v0", "env.a='010'", "env.b='08'", "env.c='1:30'"]
    )
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    assert read_config(tmp_path / "config.yaml") == config | {"format": 1}


def expression(rng, depth):
    """Random arithmetic, with its value and its numbers."""
    if not depth or rng.random() < 0.3:
        number = rng.randint(1, 99)
        return str(number), Fraction(number), [number]
    (left, a, ours), (right, b, theirs) = expression(rng, depth - 1), expression(rng, depth - 1)
    values = {"+": a + b, "−": a - b, "×": a * b} | ({"/": a / b} if b else {})
    sign = rng.choice(list(values))
    return f"({left} {sign} {right})", values[sign], ours + theirs


@pytest.mark.filterwarnings("error")
def test_countdown_is_exact_and_scores_any_damage():
    rng, reward = random.Random(0), rewards.countdown()
    for _ in range(500):
        text, value, numbers = expression(rng, 3)
        assert answers.arithmetic(text) == (value, numbers)
        task = Task(row={"numbers": numbers, "target": float(value)})
        assert reward(rewards.Reply(f"<answer>{text}</answer>", task))["accuracy"]
        at, piece = rng.randrange(len(text)), rng.choice([*PIECES, "**", "//", "/0", "()", "²"])
        damaged = f"<answer>{text[:at]}{piece}{text[at + rng.randint(0, 1) :]}</answer>"
        assert sum(reward(rewards.Reply(damaged, task)).values()) in (0, 0.1, 1)


@pytest.mark.parametrize(
    ("numbers", "target"),
    [
        *[("[1, 2]", target) for target in ("nan", "inf", "1.250", "1,250", None)],
        *[(numbers, 3) for numbers in ("[1.5, 2]", "[Infinity]", "[]", '"12"', "[" * 5000)],
    ],
    ids=range(10),
)
def test_a_puzzle_that_would_be_misread_is_refused(numbers, target):
    with pytest.raises(UsageError, match="countdown needs"):
        rewards.countdown()(rewards.Reply("", Task(row={"numbers": numbers, "target": target})))


CAPPED = """
import resource, sys, time
from pathlib import Path
from jaxrl import UsageError
from jaxrl.envs.cluster.traces.reading import read_trace
from jaxrl.runs.config.syntax import read_config

# The caps are on top of what the imports took.
memory = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**27
seconds = int(time.process_time()) + 10
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for path in map(Path, sys.argv[1:]):
    try:
        (read_config if path.suffix == ".yaml" else read_trace)(path)
    except UsageError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's.")
def test_bombs_are_refused_within_128_mib_and_ten_seconds(tmp_path):
    def doubling(first):
        lines = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
        return f"a0: &a0 {first}\n{''.join(lines)}".encode()

    bombs = {
        "line.gz": (gzip.compress(b"1" * 2**22) * 1024, "65,536 characters"),
        "lines.gz": (gzip.compress(b"\n" * 2**22) * 1024, "10,000,000 lines"),
        "values.yaml": (doubling("[1]"), "aliases that expand"),
        "lists.yaml": (doubling("[]"), "expan"),
        "text.yaml": (b"a: &a " + b"x" * 2**17 + b"\nb: [" + b"*a," * 9000 + b"]", "aliases"),
        "cycle.yaml": (b"a: &a [*a]", "recursive"),
        "deep.yaml": (b"[" * 2**17, "nests deeper"),
    }
    for name, (content, _) in bombs.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *bombs]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for line, (_, cause) in zip(done.stdout.splitlines(), bombs.values(), strict=True):
        assert cause in line


def test_parquet_is_refused_by_its_stated_size(tmp_path, monkeypatch):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"prompt": ["x" * 2000]}), tmp_path / "a.parquet")
    monkeypatch.setattr(text, "MOST_BYTES", 1000)
    monkeypatch.delattr(parquet.ParquetFile, "iter_batches")
    with pytest.raises(UsageError, match="limit of 1,000 bytes"):
        read_tasks(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("config.yaml", read_config),
        ("sweep.json", lambda path: Plan.read(path.parent)),
        ("experience.jsonl", read_experience),
    ],
)
def test_a_newer_format_is_refused_by_name(tmp_path, name, read):
    (tmp_path / name).write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match=f"{name}.* has format 2.*Upgrade jaxrl"):
        read(tmp_path / name)


def test_formulas_stay_text_in_metrics_across_a_resume(tmp_path):
    member = SimpleNamespace(index=0, seed=0, settings={"env.name": "=A1"})
    for steps in (1, 2, 3):
        row = {"steps": steps, "iterations": steps, "-cost": -steps}
        CsvLog(tmp_path / "metrics.csv").log(member, row)
    rows = read_metrics(tmp_path / "metrics.csv")
    assert [(row["env.name"], row["'-cost"]) for row in rows] == [
        ("'=A1", cost) for cost in ("-1", "-2", "-3")
    ]
    (tmp_path / "config.yaml").write_text("learner: ppo\nenv: CartPole-v1\n")
    curve = plotting.plot(tmp_path, metric="-cost").axes[0].lines[0]
    assert curve.get_ydata().tolist() == [-1, -2, -3]


def test_formulas_stay_text_in_an_assessment():
    one = np.ones((1, 1), int)
    named = {"action": {"+valve": -one}, "sensors": {"=s": one}, "member_rewards": {}}
    named |= {"set_points": {}}
    trace = SimpleNamespace(live=one, skill=0 * one, reward=one, figures={}, **named)
    table = assessing._table(SimpleNamespace(skills=["@skill"], traces={"=case": trace}))
    (row,) = csv.DictReader(io.StringIO(table))
    assert (row["scenario"], row["skill"], row["'+valve"]) == ("'=case", "'@skill", "-1")
    assert "sensor/=s" in row


def test_reading_and_plotting_a_run_import_no_factory(tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    names = dict.fromkeys(["env", "agent", "objective", "optimizer"], "untrusted:factory")
    (tmp_path / "config.yaml").write_text(to_yaml({"learner": "ppo", "env.Size": 1} | names))
    (tmp_path / "metrics.csv").write_text("member,steps,episode_return\n0,1,1\n")
    assert resolve(gather(tmp_path, None, {}))["env"] == "untrusted:factory"
    assert plotting.plot(tmp_path).get_suptitle() == "ppo untrusted:factory"
