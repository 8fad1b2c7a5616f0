"""The layouts in which data sets are published."""

import json
import zlib
from types import SimpleNamespace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from jaxrl import UsageError, language
from jaxrl.language import Reply, rewards, selectors
from jaxrl.language.text_env import SingleTurn
from jaxrl.runs.kinds.language.build import checksum
from tests.language.test_tasks import assistant, learned, read, user


def from_parquet(tmp_path, rows, schema=None, **columns):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), tmp_path / "a.parquet")
    return language.read_tasks(tmp_path / "a.parquet", **columns)


def said(who, text):
    return {"from": who, "value": text}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_verl_and_dotted_names(tmp_path, key):
    row = {"prompt": [user("7+1?")], "reward_model": {"style": "rule", "ground_truth": "8"}}
    row["Extra_Info"] = {"Level": 2, "hints": ["add", "count"]}
    (task,) = from_parquet(tmp_path, [row])
    assert (task.messages, task.answer) == ((user("7+1?"),), "8")
    assert from_parquet(tmp_path, [row], answer="extra_info.hints.1")[0].answer == "count"
    selectors.easy_to_hard(["extra_info.level"]).init([task], key)
    (whole,) = from_parquet(tmp_path, [row], answer="reward_model")
    assert whole.answer == row["reward_model"]
    with pytest.raises(UsageError, match=r"fields style, ground_truth.*COLUMN\.FIELD"):
        SingleTurn(rewards.accuracy()).reset(whole)
    with pytest.raises(UsageError, match=r"no column 'reward_model\.truth'"):
        from_parquet(tmp_path, [row], answer="reward_model.truth")
    for header, cell in [
        ("reward_model", "{'ground_truth': '8'}"),
        ("reward_model.ground_truth", 8),
    ]:
        assert read(tmp_path, "a.csv", f"prompt,{header}\n7+1?,{cell}\n")[0].answer == "8"


def test_a_row_answers_to_any_spelling_of_a_column():
    (task,) = language.read_tasks([{"prompt": "?", "MustSay": "hi", "Max Words": 3}])
    assert task.row["MustSay"] == task.row["mustsay"] == task.row.get("MustSay") == "hi"
    assert ("Max Words" in task.row, "other" in task.row, task.row.get("other")) == (
        True,
        False,
        None,
    )
    assert list(task.row) == ["prompt", "mustsay", "max_words"]


def test_the_nulls_that_parquet_fills_in_go_at_every_depth_and_leave_the_checksum(tmp_path):
    def row(field):
        call = {"function": {"name": "f", "arguments": {"where": [{field: 1}]}}}
        tool = {"name": "f", "parameters": {"properties": {field: {"type": "integer"}}}}
        return {"messages": [user("?"), assistant("") | {"tool_calls": [call]}], "tools": [tool]}

    tasks = from_parquet(tmp_path, rows := [row("x"), row("y")])
    assert [task.row for task in tasks] == rows
    text = '<tool_call>{"name": "f", "arguments": {"where": [{"y": 1}]}}</tool_call>'
    assert [rewards.tool_calls(think=False)(Reply(text, x))["accuracy"] for x in tasks] == [0, 1]
    filled = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist()
    released = zlib.crc32("".join(map(repr, filled)).encode())
    learner = SimpleNamespace(env=SimpleNamespace(tasks=[tasks]), expert=None)
    assert checksum(learner) == f"crc{released:08x}"


def test_a_parquet_map_is_an_object(tmp_path):
    schema = pyarrow.schema({"prompt": "string", "more": pyarrow.map_("string", "int8")})
    (task,) = from_parquet(tmp_path, [{"prompt": "?", "more": {"a": 1}}], schema)
    assert task.row["more"] == {"a": 1}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [said("system", "S"), said("human", "1"), said("gpt", "2")]},
        {"system": "S", "conversations": json.dumps([said("User ", "1"), said("chatgpt", "2")])},
        {
            "messages": [
                {"role": "Developer", "content": "S"},
                user(parts("1")),
                assistant(parts("", "2")),
            ]
        },
        {"system": "S", "prompt": [user("1")], "completion": [assistant("2")], "label": True},
    ],
    ids=["sharegpt", "sharegpt-in-csv", "openai", "trl"],
)
def test_conversations(row):
    assert learned([row]) == ["<sS>.<u1>.<a[2>]"]


def test_a_turn_of_weight_zero_is_not_learned():
    talk = [user("1"), assistant("2") | {"weight": 0}, user("3"), assistant("4")]
    assert learned([{"messages": talk}], all_turns=True) == ["<u1>.<a2>.<u3>.<a[4>]"]


def test_sharegpt_tool_calls():
    call = {"name": "f", "arguments": {"x": 1}}
    turns = [said("human", "1"), said("function_call", json.dumps(call)), said("observation", "2")]
    (task,) = language.read_tasks([{"conversations": [*turns, said("gpt", "3")], "tools": "[]"}])
    assert [message["role"] for message in task.messages] == ["user", "assistant", "tool"]
    assert task.messages[1]["tool_calls"][0]["function"] == call


HH = "\n\nHuman: 1\n\nAssistant: 2\n\n3\n\nHuman: 4\n\nAssistant: "


@pytest.mark.parametrize(
    ("row", "prompt", "replies"),
    [
        ({"chosen": HH + "ab", "rejected": HH + "ac"}, "<u1>.<a2\n\n3>.<u4>", ("ab", "ac")),
        ({"chosen": HH.lstrip() + "a", "rejected": HH[:-1]}, "<u1>.<a2\n\n3>.<u4>", ("a", "")),
        ({"chosen": "It is grey.", "rejected": "It is green."}, "<uIt is>", (" grey.", " green.")),
        ({"prompt": "It is", "chosen": "so a", "rejected": "so b"}, "<uIt is>", ("so a", "so b")),
        (
            {"prompt": [user("1")], "chosen": [assistant("2")], "rejected": [assistant("3")]},
            "<u1>",
            "23",
        ),
        (
            {
                "conversations": [said("human", "1")],
                "chosen": said("gpt", "2"),
                "rejected": said("gpt", "3"),
            },
            "<u1>",
            "23",
        ),
    ],
    ids=range(6),
)
def test_preferences(row, prompt, replies):
    assert learned([row], language.dpo) == [f"{prompt}.<a[{reply}>]" for reply in replies]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "1", "completion": "2", "label": False}, "unpaired preferences"),
        ({"prompt": "1", "completion": "2", "label": "FALSE"}, "unpaired preferences"),
        ({"prompt": "1", "completion": "2", "label": 0}, "unpaired preferences"),
        ({"prompt": str(np.array([user("1"), user("2")]))}, "JSON list"),
        ({"prompt": json.dumps([said("narrator", "1")])}, "JSON list"),
        ({"prompt": float("nan"), "answer": "1"}, "is empty"),
        ({"instruction": "1", "output": "2", "history": ["3"]}, "list of pairs"),
        ({"prompt": "1", "completions": ["2"], "labels": [True]}, "Stepwise supervision"),
        ({"chosen": "Yes.", "rejected": "No."}, "hold no prompt"),
        ({"messages": [user([{"type": "input_audio"}])]}, "part of type 'input_audio'"),
        ({"prompt": {"question": "1"}}, r"COLUMN\.FIELD"),
        ({"text": [user("1")]}, "set prompt=text"),
        ({"conversations": [said("human", "1"), said("function_call", "f(")]}, "Tool calls must"),
    ],
    ids=range(13),
)
def test_what_cannot_be_learned_is_named(row, message):
    with pytest.raises(UsageError, match=f"row 1: .*{message}"):
        learned([row])


SYSTEM = {"role": "system", "content": "s"}


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"instruction": "q", "input": np.nan, "system": np.nan}, [user("q")]),
        ({"instruction": "q", "context": "c"}, [user("q\n\nc")]),
        ({"instruction": "q", "history": [["a", "b"]]}, [user("a"), assistant("b"), user("q")]),
        (
            {"prompt": [SYSTEM, user("q")]}
            | {side: [user("q"), assistant(side)] for side in ("chosen", "rejected")},
            [SYSTEM, user("q")],
        ),
    ],
    ids=["pandas", "Dolly", "Alpaca", "a system message beside whole conversations"],
)
def test_a_prompt_is_read_whole(row, messages):
    assert language.read_tasks([row])[0].messages == tuple(messages)


def test_openais_functions_are_tools():
    rows = [{"prompt": "q", "functions": x} for x in ([{"name": "f"}], "sin and cos")]
    tools = [task.tools for task in language.read_tasks(rows)]
    assert tools == [[{"type": "function", "function": {"name": "f"}}], None]


def test_a_last_row_that_says_total_is_left_out_aloud(tmp_path, caplog):
    assert len(read(tmp_path, "a.csv", 'prompt,answer\nTotal,1\n"In\ntotal?",2\n')) == 2
    assert not caplog.text
    assert len(read(tmp_path, "a.csv", "prompt,answer\nSum,1\n\nTotal,2\n")) == 1
    assert "a.csv, line 4: This row was left out" in caplog.text
    assert len(read(tmp_path, "a.csv", "id,prompt,answer\n1,Sum,1\n,Total,1\n")) == 1
