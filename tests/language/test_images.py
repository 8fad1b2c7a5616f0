"""Images in prompts, for SmolVLM's layout."""

import io
import json

import numpy as np
import openai
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from jaxrl import UsageError, language
from jaxrl.language.models import images
from jaxrl.language.models.chat import images_of
from jaxrl.language.models.vision import PICTURE
from jaxrl.language.sql.groups import Groups
from jaxrl.language.tasks import illustrated
from tests.language import tiny
from tests.language.serving.served import served
from tests.probes import close

SIZES = {"num_envs": 8, "group_size": 4, "lora_rank": 4, "remat": False}


def small():
    return tiny.model("idefics3", image_size=16)


def png(colour, size=(9, 9)):
    Image.new("1" if colour == 0 else "RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def showing(image, text="?"):
    parts = [{"type": "image_url", "image_url": {"url": images.reference(image)}}]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def colours(**settings):
    rows = [{"prompt": "?", "image": png(x), "answer": y} for x, y in [("red", "x"), ("blue", "Y")]]
    return language.TaskSet(language.read_tasks(rows), **settings)


def test_logits_are_those_of_transformers_and_a_saved_model_keeps_its_tower(tmp_path):
    recorded = np.load(tiny.RECORDED / "idefics3" / "outputs.npz")
    tokens = np.where(recorded["tokens"] == 3, PICTURE, recorded["tokens"])
    saved = language.save_model(tiny.model("idefics3"), tmp_path)
    for policy in (tiny.model("idefics3"), language.load_model(saved, dtype="float32")):
        logits = language.logits(policy, tokens, [Image.fromarray(recorded["image"])])
        close(logits, recorded["logits"], 1e-4)


def test_tiles_are_marked_row_by_row():
    chat, tile, around = (
        tiny.model("idefics3", image_size=32).agent.chat,
        "<image>" * 4,
        tiny.FOR_IMAGES[1],
    )
    row = "".join(f"{around}<row_1_col_{n}>{tile}" for n in (1, 2))
    expected = f"<start>u{row}\n\n{around}<global-img>{tile}{around}?<end>.<start>a"
    assert chat.decode(chat.opening(showing(png("red", (20, 7))))) == expected


def test_every_layout_of_a_file_gives_the_same_prompt(tmp_path):
    (tmp_path / "a.png").write_bytes(png("red"))
    text = {"type": "text", "text": "?"}
    rows = [
        {"prompt": "?", "Image": "a.png"},
        {"prompt": "<image>?", "images": ["a.png"]},
        {"prompt": [{"role": "user", "content": [{"type": "image"}, text]}], "images": ["a.png"]},
        {"prompt": [{"role": "user", "content": [{"type": "image", "path": "a.png"}, text]}]},
        {"messages": showing(png("red"))},
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cell = {"bytes": png("red"), "path": "gone.png"}
    pq.write_table(pa.table({"prompt": ["?"], "image": [cell]}), tmp_path / "t.parquet")
    tasks = [x for name in ("t.jsonl", "t.parquet") for x in language.read_tasks(tmp_path / name)]
    chat = small().agent.chat
    for messages in (illustrated(task).messages for task in tasks):
        assert chat.opening(messages) == chat.opening(showing(png("red")))
        assert list(map(images.inline, images_of(messages))) == [images.reference(png("red"))]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "?", "image": "gone.png"}, "row 1: Cannot read the image"),
        ({"prompt": "?", "image": b"text"}, "damaged"),
        ({"prompt": "?", "image": np.zeros((2, 2))}, "must be a path"),
        ({"prompt": "?", "image": "https://example.org/a.png"}, "never fetched"),
        ({"prompt": "<image><image>", "image": b""}, "places for 2 images"),
    ],
)
def test_bad_images_are_named_and_a_text_model_passes_over_the_column(row, cause):
    tasks = language.TaskSet(language.read_tasks([row]), lambda reply: 0)
    with pytest.raises(UsageError, match=cause):
        language.grpo(small(), tasks)
    assert language.grpo(tiny.model(), tasks).env.size == 1


class Slides(language.TextEnv):
    max_turns = 2

    def reset(self, task):
        return None, showing(png((task.seed * 200, 0, 0)))

    def step(self, state, reply):
        return None, language.TextStep(showing(png((0, 9 * (reply.tokens[0] % 25), 0))), 1.0)


def test_images_in_any_turn_are_learned_as_they_were_sampled(key):
    tasks = language.TaskSet(language.numbered_tasks(2), env=Slides())
    learner = language.grpo(small(), tasks, rollout_length=32, reply_length=2, **SIZES)
    state = learner.init(key)
    _, groups = learner.env.draw(state.memory.choices, key, 2, learner.policy(state))
    assert [len(turn.images) for turn in groups[0][0].turns] == [1, 1]
    assert tiny.gap_to_learner(learner, state, groups) < 1e-4


@pytest.mark.slow
def test_the_server_takes_and_records_images(tmp_path, key):
    with served(tmp_path / "buffer.db", small()) as server:
        ids = [server.ask(showing(png(colour)), max_tokens=2).id for colour in ("red", "blue")]
        server.call("/feedback", {"msg_ids": ids, "reward": 1})
        server.call("/commit", {})
        with pytest.raises(openai.APIStatusError, match=r"413.*pixels"):
            server.ask(showing(png(0, (6000, 6000))))
        with pytest.raises(openai.BadRequestError, match="damaged"):
            server.ask(showing(png("red")[:45]))
    learner = language.grpo(small(), colours(agent=tiny.asking_twice), **SIZES)
    assert tiny.gap_to_learner(learner, learner.init(key), Groups(server.database).newest(1)) < 1e-4


@pytest.mark.slow
def test_sft_and_grpo_learn_what_only_the_picture_tells(key):
    learner = language.sft(
        small(), colours(), num_envs=2, iterations=60, lora_rank=None, learning_rate=0.01
    )
    prompts = [showing(png(colour)) for colour in ("red", "blue")]
    assert language.generate(learner.policy(learner.train(key)[0]), prompts, reply_length=4) == [
        "x",
        "Y",
    ]
    settings = SIZES | {"num_envs": 64, "group_size": 32, "lora_rank": 8, "learning_rate": 0.005}
    learner = language.grpo(
        small(), colours(reward=tiny.accuracy), rollout_length=1, iterations=80, **settings
    )
    assert learner.train(key)[1]["accuracy"][-5:].mean() > 0.7  # a blind model gets 0.5
