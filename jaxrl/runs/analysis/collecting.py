"""Record policies as a data set."""

import os
from collections.abc import Iterator
from typing import Any

import jax

from jaxrl import data
from jaxrl.core import Agent, Env, Policy
from jaxrl.core.settings import Count, coerce
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.evaluation import record
from jaxrl.data.assembling import require_room, row_bytes
from jaxrl.data.writing import require_writable
from jaxrl.errors import UsageError
from jaxrl.runs.analysis.comparing import Lineup
from jaxrl.runs.config.options import Seed, options_of
from jaxrl.runs.config.settings import Config, flatten, storable
from jaxrl.runs.engine.scoring import evaluation_steps

_MOST_BYTES_AT_ONCE = 2**28


def collect(
    *entries: str | os.PathLike[str],
    out: str | os.PathLike[str],
    episodes: int = 128,
    seed: int = 0,
    greedy: bool = True,
    best: bool = False,
    **overrides: Any,
) -> data.Dataset:
    """`jaxrl collect` from Python: record episodes, and write them as a Minari data set.

    Args:
        *entries: run folders, and names of the env's heuristics such as `"sjf"` or `"random"`.
        out: the data set's folder.
        episodes: the number of episodes of each entry.
        seed: chooses the episodes.
        greedy: take a trained policy's most likely action, rather than sampling.
        best: use each run's best weights rather than its last.
        **overrides: changes to the env, which is otherwise that of the first run. An endless env's
            episodes are cut at `eval_steps`.

    Returns:
        The data set.
    """
    names = [os.fspath(entry) for entry in entries]
    if not names:
        raise UsageError("Name what to record: a run folder, random, or a heuristic such as sjf.")
    episodes, seed = coerce("episodes", episodes, Count), coerce("seed", seed, Seed)
    require_writable(out)
    lineup = Lineup(names, flatten(overrides), best, _all_env_settings)
    steps = evaluation_steps(options_of(lineup.config), lineup.env.max_steps)
    parts: list[data.Dataset] = []
    for name, key in zip(names, jax.random.split(jax.random.key(seed), len(names)), strict=True):
        parts += _recordings(*lineup.player(name), key, episodes, greedy, steps)
    recorded = data.join(*parts)
    how = {"policies": names, "seed": seed, "greedy": greedy} | storable(lineup.config)
    path = data.write(recorded, out, algorithm_name=", ".join(names), jaxrl=how)
    return recorded.replace(source=str(path))


def _all_env_settings(config: Config) -> list[str]:
    return [name for name in config if name.startswith("env.")]


def _recordings(
    env: Env, policy: Policy | Agent, key: jax.Array, episodes: int, greedy: bool, steps: int | None
) -> Iterator[data.Dataset]:
    """In waves, since a recording is padded to the longest episode that there could be."""
    per_row = row_bytes(env.observation_space) + row_bytes(env.action_space)
    padded = (steps or env.max_steps or 1) * (2 * per_row + 64)
    waves = -(-episodes // max(_MOST_BYTES_AT_ONCE // padded, 1))
    width, rows = -(-episodes // waves), 0

    def play(key: jax.Array, count: int) -> Any:
        return record(env, policy, key, count, greedy=greedy, steps=steps)

    compiled = simulator.compiled(env, play, static_argnums=1)
    for done in range(0, episodes, width):
        count = min(width, episodes - done)
        part = data.from_trajectory(env, compiled(jax.random.fold_in(key, done), count))
        rows += part.steps + count
        require_room(
            f"A recording of {episodes:,} episodes", rows * episodes // (done + count), per_row
        )
        yield part
