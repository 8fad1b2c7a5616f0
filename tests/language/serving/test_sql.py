"""The SQL buffer's books, on SQLite and on a real PostgreSQL."""

import concurrent.futures

import pytest
import sqlalchemy as sa

from jaxrl import UsageError, language
from jaxrl.errors import SimulatorError
from jaxrl.language.episodes import Episode, Turn
from jaxrl.language.exchanges import Exchange, episode_of
from jaxrl.language.sql import schema
from jaxrl.language.sql.feedback import Feedback, RepeatedError
from jaxrl.language.sql.groups import Groups
from jaxrl.language.sql.schema import Database
from jaxrl.language.sql.weights import publish
from tests.language import tiny
from tests.language.serving.served import until


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "buffer.db") if is_file else request.getfixturevalue("postgres")


def opened(url):
    return Database(url, tiny.model().agent)


def group(task, size, version=0):
    return [Episode([Turn([5], [6], [-1.0], reward=n)], task, version=version) for n in range(size)]


def names(groups):
    return "".join(x[0].task for x in groups)


def test_groups_are_taken_whole_once_and_given_back_after_a_crash(url):
    groups = Groups(opened(url))
    groups.put([group("a", 2), group("b", 3, 1), group("c", 1, 1), group("d", 2, 1)])
    assert groups.take(1, 0, 6, 2) == []
    assert names(groups.take(1, 0, 2, 2)) == "a"  # b needs two places
    assert groups.take(2, 0, 3, 2) == [group("b", 3, 1), group("c", 1, 1)]
    groups.rewind(1)
    assert names(groups.take(2, 0, 4, 2)) == "bcd"
    groups.rewind(0)
    assert (groups.drop_stale(1, 1), groups.count_waiting()) == (1, 3)
    assert [len(x) for _ in "abc" for x in groups.take(2, 0, 1, 2)] == [2, 1, 2]
    assert groups.take(3, 0, 1, 2) == [group("b", 3, 1)[2:]]  # the rest of one that was too large
    assert [groups.claim(3), groups.claim(2), groups.claim(1)] == [0, 3, 5]


def test_processes_that_race_open_one_buffer_and_reward_an_exchange_once(url):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sides = list(pool.map(lambda _: Feedback(opened(url)), range(4)))
        sides[0].record([Exchange("id", 0, 0, Turn([5], [6], [-1.0]), False)])
        tries = [pool.submit(x.reward, ["id"], 1.0, "it's; --", None) for x in sides]
        assert sorted(isinstance(x.exception(), RepeatedError) for x in tries) == [0, 1, 1, 1]
        assert sorted(pool.map(Feedback.commit, sides)) == [[], [], [], [1]]
    assert names(Groups(sides[0].database).newest(5)) == "it's; --"


def test_a_buffer_refuses_another_model_run_or_format(url):
    database = opened(url)
    with pytest.raises(UsageError, match="another base model"):
        Database(url, tiny.model("llama").agent)
    database.require("run", "a", "another run")
    with pytest.raises(UsageError, match="another run"):
        database.require("run", "b", "another run")
    with database.transaction() as connection:
        connection.execute(sa.update(schema.facts).values(value="2"))
    with pytest.raises(UsageError, match="format 2"):
        opened(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:word@127.0.0.1/x", "PGPASSWORD"),
        ("mysql://x", "SQLite"),
        ("sqlite://", "SQLite"),
    ],
)
def test_bad_urls(url, cause):
    with pytest.raises(UsageError, match=cause):
        language.buffers.sql(url)


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine" * 100)
    with pytest.raises(OSError, match="not a database"):
        opened(str(path))
    assert path.read_text() == "mine" * 100


def test_the_trainer_splits_large_groups_fills_small_ones_and_gives_up_in_time(tmp_path, key):
    buffer = language.buffers.sql(tmp_path / "buffer.db", timeout=0)
    sizes = {"num_envs": 6, "group_size": 2, "rollout_length": 2, "lora_rank": 2}
    learner = language.grpo(tiny.model(), None, buffer=buffer, iterations=1, **sizes)
    learner.groups.put([group("a", 3), group("b", 1)])
    state, trajectory = learner.collect(learner.init(key))
    assert trajectory.extras["keep"][0].tolist() == [1, 1, 1, 0, 1, 0]
    with pytest.raises(SimulatorError, match="did not get 3 groups"):
        learner.collect(state)


def test_without_a_task_a_group_has_one_prompt_and_the_same_images(tmp_path):
    feedback = Feedback(opened(str(tmp_path / "buffer.db")))
    for name, image in zip("abc", "xxy", strict=True):
        feedback.record([Exchange(name, 0, 0, Turn([5], [6], [-1.0], images=[image]), False)])
        feedback.reward([name], 1.0, None, None)
    assert feedback.commit() == [2, 1]


def test_explorers_share_one_order_of_tasks_and_end_with_the_trainer(tmp_path, key):
    rows = [{"prompt": letter} for letter in "abcde"]
    tasks = language.TaskSet(
        language.read_tasks(rows), len, selector=language.selectors.sequential()
    )
    sizes = {"num_envs": 2, "group_size": 2, "rollout_length": 2, "lora_rank": None}
    learner = language.grpo(
        tiny.model(), tasks, buffer=language.buffers.sql(tmp_path / "b"), **sizes
    )
    policy = learner.policy(learner.init(key))
    publish(learner.groups.database, policy, 3, False)
    learner.groups.claim(2)  # as another explorer would
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        exploring = pool.submit(learner.explore, key)
        until(lambda: learner.groups.count_waiting() or exploring.done())
        publish(learner.groups.database, policy, 5, True)
        exploring.result()
    assert [(x[0].task, x[0].version) for x in learner.groups.newest(9)] == [
        ("the tasks, row 3", 3)
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"top_k": 5}, "top_k"), ({"sync_interval": 4, "max_staleness": 1}, "at least 3")],
)
def test_settings_that_a_sql_buffer_cannot_honour(settings, cause):
    with pytest.raises(UsageError, match=cause):
        language.grpo(tiny.model(), tiny.letters(), buffer=language.buffers.sql(), **settings)


def test_a_prompt_continues_the_last_exchange_or_restarts_and_a_cut_keeps_the_reward():
    turns = [([1, 2], [3]), ([1, 2, 3, 4], [5, 6]), ([1, 7], [8])]
    exchanges = [
        Exchange("", 0, 9 - n, Turn(*x, [0.0] * len(x[1])), False) for n, x in enumerate(turns)
    ]
    episode = episode_of(exchanges, "").paid(2.0)
    assert [(x.told, x.restarts) for x in episode.turns] == [([1, 2], 0), ([4], 0), ([1, 7], 1)]
    cut = episode.within(3)
    assert (cut.tokens, cut.reward, cut.cut, cut.version) == ([3, 4, 5], 2, True, 7)
