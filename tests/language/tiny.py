"""Tiny random models that transformers wrote, with a tokenizer of one token per character."""

import functools
import json
import shutil
import tempfile
from pathlib import Path

from jaxrl import language
from jaxrl.language.evaluation import log_probs
from jaxrl.language.trajectories import as_trajectory

RECORDED = Path(__file__).parents[1] / "reference" / "language"
END = 2
SPECIAL = ["<unknown>", "<start>", "<end>"]
TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role[0] }}{{ m.content }}<end>.{% endfor %}"
    "{% if add_generation_prompt %}<start>a{% endif %}"
)
FOR_IMAGES = ["<image>", "<fake_token_around_image>", "<global-img>"]
PARTS = "{% for x in m.content %}{{ '<image>' if x.type == 'image' else x.text }}{% endfor %}"
_folder = tempfile.TemporaryDirectory(prefix="jaxrl-models-")
_models = Path(_folder.name)


def folder(layout="qwen2"):
    if (_models / layout).exists():
        return _models / layout
    path = shutil.copytree(RECORDED / layout, _models / layout)
    special = SPECIAL + FOR_IMAGES * (layout == "idefics3")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {
        token: n for n, token in enumerate([*special, *map(chr, range(len(special), 128))])
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags} for n, token in enumerate(special)
        ],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": SPECIAL[0]},
        "decoder": {"type": "Fuse"},
    }
    (path / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"eos_token": SPECIAL[END], "chat_template": TEMPLATE}
    if layout == "idefics3":
        settings["chat_template"] = TEMPLATE.replace("{{ m.content }}", PARTS)
    (path / "tokenizer_config.json").write_text(json.dumps(settings))
    return path


@functools.cache
def model(layout="qwen2", dtype="float32", **options):
    return language.load_model(folder(layout), dtype=dtype, **options)


def rows(**columns):
    """Two tasks: shown `aaaaaaaa` say `x`, and shown `bbbbbbbb` say `Y`."""
    return [
        {"prompt": 8 * prompt, **{name: values[n] for name, values in columns.items()}}
        for n, prompt in enumerate("ab")
    ]


def accuracy(reply):
    """The reply starts with a letter in the case of the answer."""
    first = reply.text[:1]
    return first.isalpha() and first.isupper() == reply.task.answer.isupper()


def letters(reward=accuracy, **settings):
    return language.TaskSet(language.read_tasks(rows(answer="xY")), reward, **settings)


class Echo(language.TextEnv):
    """Asks for a letter in each of two turns."""

    max_turns = 2

    def reset(self, task):
        return "xY", "a"

    def step(self, wanted, reply):
        parts = {"accuracy": accuracy(reply._replace(task=language.Task(answer=wanted[0])))}
        return wanted[1:], language.TextStep(8 * "b" if wanted[1:] else None, parts)


def asking_twice(client, task):
    """An agent. It gets a letter, gives a tool's result, and is paid for the second letter."""
    messages = list(task.messages)
    first = client.chat.completions.create(model="any", messages=messages, max_tokens=1)
    messages += [first.choices[0].message, {"role": "tool", "content": messages[0]["content"]}]
    second = client.chat.completions.create(model="any", messages=messages, max_tokens=1)
    return {"accuracy": accuracy(language.Reply(second.choices[0].message.content, task))}


def gap_to_learner(learner, state, groups):
    """The largest difference between a recorded log-probability and the learner's."""
    policy = learner.policy(state)
    trajectory = as_trajectory(groups, policy.agent, 0, learner.rollout_length)
    acted = trajectory.extras["acted"]
    assert acted.any()
    return abs(log_probs(policy, trajectory) - trajectory.extras["log_prob"])[acted].max()
