"""The readers, against files that Minari and h5py write."""

import json
import pickle
import re
import shutil
import sys

import h5py
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces as gym
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import jaxrl
from jaxrl import UsageError, spaces
from jaxrl.data import join, read, write
from tests.probes import Aim, Bandit, close

NESTED = gym.Dict(
    grid=gym.Box(-9, 9, (2, 3), np.float64),
    pair=gym.Tuple([gym.Discrete(4, start=-1), gym.MultiBinary(2)]),
)
LENGTHS = [3, *[1] * 9, 2]  # more than ten, so that names and numbers sort differently


def write_minari(folder, data_format, observations=None, space=NESTED, lengths=LENGTHS):
    def nested(rows):
        grid = np.arange(rows * 6.0).reshape(rows, 2, 3) / 4
        return {"grid": grid, "pair": (np.arange(rows) - 1, np.ones((rows, 2), np.int8))}

    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder / "data", space, gym.Discrete(3), data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations=(observations or nested)(n + 1),
            actions=np.arange(n),
            rewards=np.full(n, float(number)),
            terminations=(np.arange(n) == n - 1) & (number == 0),
            truncations=(np.arange(n) == n - 1) & (number == 1),
        )
        for number, n in enumerate(lengths)
    )
    return folder


def write_d4rl(path, **changes):
    columns = {
        "observations": np.arange(6.0)[:, None] / 2,
        "actions": np.linspace(-1, 1, 6)[:, None],
        "rewards": np.arange(6.0)[:, None],
        "terminals": np.array([0, 1, 0, 0, 0, 0], np.float32),
        "timeouts": np.array([0, 0, 0, 0, 1, 0], bool),
        "metadata/algorithm": "by hand",
    }
    with h5py.File(path, "w") as file:
        file.update({name: x for name, x in (columns | changes).items() if x is not None})
    return path


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("minari")
    for name in ("hdf5", "arrow", "parquet"):
        write_minari(root / "tests" / f"{name}-v0", name)
    return root


@pytest.fixture
def copy_of(stored, tmp_path):
    return lambda name: shutil.copytree(stored / "tests" / f"{name}-v0", tmp_path / "set") / "data"


@pytest.mark.parametrize("name", ["hdf5", "arrow", "parquet"])
def test_minari_by_id(name, stored, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(stored))
    data = read(f"tests/{name}-v0")
    assert data.lengths.tolist() == LENGTHS
    assert data.returns.tolist() == [*range(10), 20]
    assert data.terminated.tolist() == [True, *[False] * 10]
    assert data.action.tolist() == [0, 1, 2, *[0] * 9, 0, 1]
    assert data.obs["pair"]["0"][:6].tolist() == [0, 1, 2, 3, 0, 1]
    close(data.obs["grid"][3], np.arange(18, 24).reshape(2, 3) / 4)
    assert data.observation_space["pair"]["1"] == spaces.MultiDiscrete([2, 2])


@pytest.mark.parametrize("name", ["hdf5", "arrow"])
def test_jpeg_images_are_those_that_minari_decodes(name, tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (4, 32, 40, 3), np.uint8)
    space = gym.Box(0, 255, (32, 40, 3), np.uint8)
    folder = write_minari(tmp_path / "set", name, lambda rows: images, space, [3])
    (episode,) = MinariStorage.read(folder / "data").get_episodes([0])
    np.testing.assert_array_equal(read(folder).obs, episode["observations"])


@pytest.mark.parametrize("name", ["hdf5", "arrow", "parquet"])
def test_durations_and_keys_with_a_slash_are_read(name, tmp_path):
    space = gym.Dict({"arm/angle": gym.Box(0, 9, (1,))})
    storage = MinariStorage.new(tmp_path / "data", space, gym.Discrete(3), data_format=name)
    with pytest.raises(UsageError, match="holds no steps"):
        read(tmp_path)
    episode = EpisodeBuffer(
        observations={"arm/angle": np.arange(3, dtype=np.float32)[:, None]},
        actions=np.arange(2),
        rewards=np.ones(2),
        terminations=np.array([False, True]),
        truncations=np.zeros(2, bool),
        infos={"step_duration": np.array([0, 0.5, 4])},
    )
    storage.update_episodes([episode])
    data = read(tmp_path)
    assert data.obs["arm/angle"].tolist() == [[0], [1], [2]]
    assert data.duration.tolist() == [0.5, 4]


def test_d4rl_ends_and_windows(tmp_path):
    data = read(write_d4rl(tmp_path / "set.hdf5"))
    assert data.lengths.tolist() == [2, 3, 1]
    rows = jax.jit(lambda data: data.windows(np.array([0, 3]), 3))(data)
    rows = jax.tree.map(lambda x: x.squeeze().T[rows.live.T].tolist(), rows)
    assert rows.obs == [0, 0.5, 1.5, 2]
    assert rows.next_obs[::2] == [0.5, 2]
    assert rows.first == [True, False, False, False]
    assert rows.terminated == [False, True, False, False]
    assert rows.truncated == [False, False, False, True]
    assert rows.extras["has_next"] == [True, True, True, False]
    assert rows.extras["hindsight"]["return_to_go"] == [1, 1, 7, 4]
    assert rows.extras["hindsight"]["time"] == [0, 1, 1, 2]
    close(rows.extras["hindsight"]["previous_action"], [0, -1, -0.2, 0.2])


def test_d4rl_without_timeouts(tmp_path):
    path = write_d4rl(tmp_path / "set.hdf5", timeouts=None)
    assert read(path, max_steps=3).lengths.tolist() == [2, 3, 1]
    after = np.array([0.5, 9, 1.5, 8, 2.5, 7])[:, None]
    data = read(write_d4rl(path, timeouts=None, next_observations=after))
    assert data.obs[:, 0].tolist() == [0, 0.5, 9, 1, 1.5, 8, 2, 2.5, 7]
    assert data.terminated.tolist() == [True, False, False]


def test_draws_are_uniform_and_windows_stay_in_their_episode(tmp_path, key):
    data = read(write_d4rl(tmp_path / "set.hdf5"))
    steps, windows = jax.jit(lambda x: (x.sample(key, 6000), x.sample(key, 200, 2)))(data)
    close(np.bincount(np.asarray(steps.reward[0], int)) / 1000, np.ones(6), 0.06)
    drawn = np.where(windows.live, windows.reward, -1).T
    assert set(map(tuple, drawn.tolist())) == {(0, 1), (2, 3), (3, 4), (5, -1)}


BAD_D4RL = {
    "the key terminals is missing": {"terminals": None},
    "timeouts is missing.*max_steps": {"timeouts": None},
    "actions has 5 rows, but the rewards call for 6": {"actions": np.zeros((5, 1))},
    "rewards has a NaN.* step 1 of episode 1": {"rewards": [0, 0, 0, np.nan, 0, 0]},
    "observations has a NaN": {"observations": np.full((6, 1), 1e300)},
    "terminals must be true or false, but row 0 is NaN": {"terminals": np.full(6, np.nan)},
    "actions must hold numbers": {"actions": [b"left"] * 6},
    "rewards must be an array": {"rewards": 1.0},
    "holds no steps": {"rewards": np.zeros(0)},
}


@pytest.mark.parametrize("message", BAD_D4RL)
def test_a_bad_d4rl_file_is_named(message, tmp_path):
    with pytest.raises(UsageError, match=f"bad.hdf5.*{message}"):
        read(write_d4rl(tmp_path / "bad.hdf5", **BAD_D4RL[message]))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("actions", None, "main_data.hdf5: the key episode_0/actions is missing"),
        ("observations/grid", np.zeros((3, 2, 3)), "episode_0/observations/grid has 3 rows.* 4"),
        ("observations/grid", np.zeros((4, 6)), r"rows of shape \(6,\), but \(2, 3\)"),
        ("observations/grid", np.full((4, 2, 3), np.nan), "observations/grid has a NaN"),
        ("actions", [0, 3, 0], "actions has a value that is not in Discrete.* step 1 of episode 0"),
        ("terminations", [True, False, False], "ends the episode at step 0"),
    ],
)
def test_a_bad_episode_is_named(name, value, message, copy_of):
    folder = copy_of("hdf5")
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_0"][name]
        file["episode_0"].update({} if value is None else {name: value})
    with pytest.raises(UsageError, match=f"{re.escape(str(folder.parent))}.*{message}"):
        read(folder)


def change_metadata(folder, **changes):
    metadata = json.loads((folder / "metadata.json").read_text()) | changes
    (folder / "metadata.json").write_text(json.dumps({k: v for k, v in metadata.items() if v}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_space": None}, "metadata.json: the key action_space is missing"),
        ({"action_space": '{"type": "Text"}'}, "metadata.json: a Text space"),
        ({"jaxrl_format": 2}, "metadata.json: it has jaxrl_format 2.*Upgrade jaxrl"),
        ({"total_steps": 99}, "total_steps=99, but the episodes hold 14"),
        ({"total_episodes": 12}, "episode_11/rewards is missing"),
        ({"total_steps": 10**13}, r"too large for memory.* [\d,.]+ GiB"),
    ],
)
def test_bad_metadata_is_named(changes, message, copy_of):
    change_metadata(folder := copy_of("hdf5"), **changes)
    with pytest.raises(UsageError, match=message):
        read(folder)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("hdf5", "main_data.hdf5"),
        ("hdf5", "metadata.json"),
        ("arrow", "1/part-0.arrow"),
        ("parquet", "1/part-0.parquet"),
    ],
)
def test_a_file_cut_short_is_named(name, file, copy_of):
    path = copy_of(name) / file
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UsageError, match=f"{file} is cut short"):
        read(path.parents[file.count("/")])


def test_a_huge_file_is_refused_before_it_loads(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for name, width in {"observations": 2**20, "actions": 1, "rewards": 1}.items():
            file.create_dataset(name, (2**24, width), np.float32, chunks=(1, 1))
    with pytest.raises(UsageError, match=r"huge.hdf5 is too large.* 65,536.4 GiB"):
        read(tmp_path / "huge.hdf5")


def test_no_code_is_run(copy_of, tmp_path, monkeypatch):
    (tmp_path / "named_by_the_data.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.dumps({"id": "Own-v0", "entry_point": "named_by_the_data:Env"})
    change_metadata(folder := copy_of("hdf5"), env_spec=spec)
    assert read(folder).episodes == len(LENGTHS)
    assert "named_by_the_data" not in sys.modules
    (tmp_path / "set.pkl").write_bytes(pickle.dumps({"rewards": [1.0]}))
    with pytest.raises(UsageError, match=r"set\.pkl is .* in another format"):
        read(tmp_path / "set.pkl")


def test_spaces_that_do_not_match_are_named(stored, tmp_path):
    path = write_d4rl(tmp_path / "set.hdf5")
    with pytest.raises(UsageError, match=r"set.hdf5 does not match the env: actions is Box\(-1, 1"):
        jaxrl.bc(Aim(), data=path)
    with pytest.raises(UsageError, match=r"observations/grid is .* but missing in the env"):
        jaxrl.bc(Bandit(), data=stored / "tests/hdf5-v0")
    with pytest.raises(UsageError, match=r"set\.hdf5 cannot be joined"):
        read([stored / "tests/hdf5-v0", path])
    with pytest.raises(UsageError, match="no data set nothing/here-v0"):
        read("nothing/here-v0")


def test_minari_opens_what_is_written(stored, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = read([stored / "tests/hdf5-v0", stored / "tests/arrow-v0"])
    data = data.replace(duration=np.arange(data.steps, dtype=np.float32))
    folder = write(data, tmp_path / "mine/joined-v2", author="Ada", author_email={"a@b.c"})
    theirs = minari.load_dataset("mine/joined-v2")
    metadata = theirs.storage.metadata
    assert [metadata[x] for x in ("jaxrl_format", "author")] == [1, {"Ada"}]
    assert (theirs.spec.version, theirs.total_episodes, theirs.total_steps) == (2, 22, 28)
    assert theirs[11].terminations.tolist() == [False, False, True]
    assert theirs[11].observations["pair"]["0"].tolist() == [0, 1, 2, 3]
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(x)) for x in (read(folder), data)))
    with pytest.raises(UsageError, match="holds data already"):
        write(data, folder)
    with pytest.raises(UsageError, match="'mine/joined' is not an id"):
        write(data, tmp_path / "mine/joined")
    with pytest.raises(UsageError, match=r"metadata\.json is a file"):
        write(data, folder / "data/metadata.json/more-v0")
    assert list(minari.list_local_datasets()) == ["mine/joined-v2"]


@pytest.mark.parametrize(
    ("path", "counts", "mean_return"),
    [
        ("minari/cartpole/expert-v0", (57, 26_964, 42, 15), 473.05),
        ("minari/pendulum/expert-arrow-v0", (3, 600, 0, 3), -213.22),
        ("pendulum_expert_d4rl.hdf5", (56, 11_200, 0, 56), -189.40),
    ],
)
def test_real_sets_are_as_their_readme_says(path, counts, mean_return, data):
    found = jax.device_get(read(data("offline") / path))
    assert (found.episodes, found.steps, found.terminated.sum(), found.truncated.sum()) == counts
    assert found.returns.mean() == pytest.approx(mean_return, abs=0.005)


def test_the_two_pendulum_readers_agree(data):
    arrow = read(data("offline") / "minari/pendulum/expert-arrow-v0")
    flat = read(data("offline") / "pendulum_expert_d4rl.hdf5")
    for ours, theirs in zip(
        *jax.device_get([jax.tree.leaves(x) for x in (arrow, flat)]), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs[: len(ours)])
    assert join(arrow, flat).episodes == 59
