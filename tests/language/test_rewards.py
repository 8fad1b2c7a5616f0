"""Rewards, games and tools."""

import json
import re

import numpy as np
import pytest

from jaxrl import UsageError, language
from jaxrl.language import Reply, Task, rewards
from jaxrl.language.text_env import SingleTurn

CALLS = [{"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {}}]


def total(reward, text, length=0, **row):
    (task,) = language.read_tasks([{"prompt": "?"} | row])
    return round(sum(reward(Reply(text, task, length, 100)).values()), 6)


@pytest.mark.parametrize(
    ("text", "answer", "right"),
    [
        ("3 and 4 make 7.", 7, 1),
        ("7? No: 8", 7, 0),
        ("It costs $1,234.50.", "1234.5", 1),
        ("#### 1234", "sum\n#### 1,234", 1),
        ("#### Step 1\nSo 12", "12", 1),
        ("<answer>-3</answer> in 2 steps", "-3", 1),
        ("10-3", "-3", 0),
        (r"\boxed{\frac{1}{2}} of 8", "0.5", 1),
        ("1/0", "1", 0),
        ("1000001", "1000000", 0),
        (r"\boxed{ \text{Paris}. }", "paris", 1),
        ("", "0", 0),
        (r"\boxed{2\sqrt{3}}", "3", 0),
        (r"\boxed{x^2}", "2", 0),
        (r"\boxed{-\$5}", "-5", 1),
        (r"\boxed{10,\!000}", "10000", 1),
        (r"\boxed{\frac34}", "0.75", 1),
        (r"\boxed{18 \text{ dollars}}", "18", 1),
    ],
)
def test_accuracy(text, answer, right):
    assert total(rewards.accuracy(), text, answer=answer) == right


@pytest.mark.parametrize(
    ("reward", "text", "length", "expected"),
    [
        (rewards.accuracy(first=True), " 7. Or 8", 0, 1),
        (rewards.formatting(), "<think>a\nb</think>\n<answer>8</answer>\n", 0, 0.1),
        (rewards.formatting(), "<answer>7</answer><think></think>", 0, -0.1),
        (rewards.formatting(r"\d"), "8", 0, 0.1),
        (rewards.math(), "<think>8</think><answer>7</answer>", 0, 1.1),
        (rewards.boxed(), r"\boxed{8} \boxed{{7}", 0, 0),
        (rewards.boxed(), "7", 0, 0),
        (rewards.boxed(think=True), r"<think></think></think>\boxed{7.0}", 0, 0.9),
        (rewards.overlong(40, 2), "", 60, 0),
        (rewards.overlong(40, 2), "", 70, -0.5),
        (rewards.dapo(), "8", 90, -1.5),
        (rewards.dapo(), "7", 100, 0),
    ],
)
def test_other_rewards(reward, text, length, expected):
    assert total(reward, text, length, answer=7) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("so\n<answer>(2 + 2) × 6 ÷ 3</answer>", 1),
        ("<answer>2 * 2 * 6 / 3</answer>\nmore", 0),
        ("<answer>2 + 6</answer>", 0.1),
        ("<answer>2 ** 2 * 6 / 3</answer>", 0.1),
        ("<answer>2 * 2 * 6 // 3</answer>", 0.1),
        ("<answer>6 * 3 / (2 - 2)</answer>", 0.1),
        ("<answer>len('12345678')</answer>", 0.1),
        ("<answer>" + "(" * 240 + "8" + ")" * 240 + "</answer>", 0.1),
    ],
    ids=range(8),
)
def test_countdown_is_parsed(text, expected):
    assert total(rewards.countdown(), text, nums="[6, 2, 2, 3]", target="8") == expected


@pytest.mark.parametrize(
    ("before", "calls", "expected"),
    [
        ("<think></think>", json.dumps(CALLS[::-1]), 1),
        ("<think></think>", "\n</tool_call>\n<tool_call>\n".join(map(json.dumps, CALLS)), 1),
        ("", json.dumps(CALLS), 0),
        ("<think></think>", json.dumps(CALLS[:1] * 2), 0),
        ("<think></think>", "[{", 0),
    ],
)
def test_tool_calls(before, calls, expected):
    text = f"{before}<tool_call>{calls}</tool_call>"
    assert total(rewards.tool_calls(), text, answer=json.dumps(CALLS)) == expected


@pytest.mark.parametrize(
    "piece", ["9", "1,000", "<answer>", "\\boxed{", "\\frac{", "<think>", "-("]
)
def test_any_text_gets_a_score(piece):
    row = {"answer": "7", "numbers": [1], "target": 1}
    for reward in (rewards.math(), rewards.boxed(think=True), rewards.countdown()):
        assert total(reward, f"<answer>{piece * 20_000}</answer>", **row) <= 0.1


def test_a_prefix_counts_towards_the_format():
    assert rewards.formatting()(Reply("</think><answer></answer>", prefix="<think>")) == {
        "format": 0.1
    }


def test_gsm8k_loads_as_it_is(data):
    for name, count in (("train", 512), ("test", 256)):
        tasks = language.read_tasks(data("gsm8k") / f"{name}.jsonl")
        assert len(tasks) == count
        for task in tasks:
            working, _, number = task.answer.rpartition("#### ")
            wrong = int(number.replace(",", "")) + 1
            texts = task.answer, f"It is {number}.", f"{working}#### {wrong}", f"It is {wrong}."
            assert [rewards.accuracy()(Reply(x, task))["accuracy"] for x in texts] == [1, 1, 0, 0]


def test_a_reward_that_lacks_its_column_is_refused_before_training():
    with pytest.raises(UsageError, match="needs an answer"):
        SingleTurn(rewards.accuracy()).reset(*language.read_tasks([{"prompt": "?"}]))


def test_a_judge_rates_each_reply_or_a_group_and_may_fail():
    def scores(verdicts, **settings):
        env = SingleTurn([rewards.judge(lambda _: verdicts, **settings), lambda _: 1])
        results = env.step_group([None] * 2, [Reply("a"), Reply("b")])
        return [None if isinstance(x, Exception) else x[1].reward for x in results]

    assert scores(["<rating>7/10</rating>", "great"]) == [{"judge": 0.7, "reward": 1}, None]
    assert [x["judge"] for x in scores(["<rating>2, 10</rating>"], together=True)] == [0.2, 1]
    assert scores(["<rating>2 11</rating>"], together=True) == [None, None]


def test_every_lake_can_be_crossed_in_eight_moves_and_holes_end_it():
    env, fell = language.FrozenLake(size=6, frozen=0.6), 0
    for task in language.numbered_tasks(30):
        start, prompt = env.reset(task)
        assert prompt == env.reset(task)[1]
        wasted, step = env.step(start, Reply("```up``` then ```fly```"))
        assert (wasted[1], step.obs.splitlines()[0]) == (start[1], "That is not a move.")
        reached, won = {start[1]: start}, False
        for _ in range(8):
            for state in list(reached.values()):
                for move in ("LEFT", "2", "right", " up\n"):
                    after, step = env.step(state, Reply(f"I go ```{move}```."))
                    won |= step.reward["accuracy"]
                    fell += step.obs is None and not step.reward["accuracy"]
                    reached |= {after[1]: after} if step.obs else {}
        assert won
    assert fell


def test_any_valid_sudoku_wins_and_any_bad_entry_loses():
    env = language.Sudoku(blanks=1)
    for task in language.numbered_tasks(10):
        grid, prompt = env.reset(task)
        (row,), (column,) = np.nonzero(grid == 0)
        value = 45 - grid[row].sum()
        assert len(re.findall(r"(?m)^\d( \d){8}$", prompt)) == 9
        replies = [f"\n{row} {column} {value}\n", f"{row} {column} {value % 9 + 1}", "9 9 9", ""]
        replies.append(f"{row} {(column + 1) % 9} {value}")
        steps = [env.step(grid, Reply(text))[1] for text in replies]
        assert [(x.obs, sum(x.reward.values())) for x in steps] == [(None, 1), *[(None, -1)] * 4]
    empty, _ = language.Sudoku(blanks=81).reset(Task())
    assert env.step(empty, Reply("0 0 5\n8 8 5"))[1].obs.startswith("5 0 0")


def scored_as_trl(function, **row):
    (task,) = language.read_tasks([row])
    replies = [Reply(text, task, tokens=[7]) for text in ("4", "5")]
    steps = SingleTurn([function, lambda reply: 0]).step_group([None] * 2, replies)
    return [x if isinstance(x, Exception) else (x[1].reward, x[1].info) for x in steps]


def test_trls_reward_functions_get_prompts_completions_and_columns():
    def right(prompts, completions, Solution, log_metric, completion_ids, **kwargs):
        assert (prompts, completion_ids, kwargs["level"]) == (["2+2"] * 2, [[7]] * 2, [1, 1])
        log_metric("seen", 2)
        return [1.0 if x == y else None for x, y in zip(completions, Solution, strict=True)]

    paid = scored_as_trl(right, prompt="2+2", Solution="4", level=1)
    assert paid == [({"right": 1, "reward": 0}, {"seen": 2}), ({"reward": 0}, {"seen": 2})]

    async def number(completions):
        return [float(x[0]["content"]) for x in completions]

    paid = scored_as_trl(number, prompt=[{"role": "user", "content": "2+2"}])
    assert [parts["number"] for parts, _ in paid] == [4, 5]
    assert "1 rewards for 2" in str(scored_as_trl(lambda completions: [1], prompt="?")[0])
