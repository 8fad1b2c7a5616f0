"""Pgx's board games. One with several players is a multi-agent env, and trains by self-play."""

import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces
from jaxrl.core.env import AgentGroup, random_action
from jaxrl.core.keys import derive_key
from jaxrl.core.multi_agent import JointState, MultiAgentEnv
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Source, SuiteEnv, Timed

_PLAYERS = "players"
# The most moves that the rules allow.
_LONGEST = {
    **{"tic_tac_toe": 9, "connect_four": 42, "hex": 122, "othello": 128},
    **{"go_9x9": 162, "go_19x19": 722, "chess": 512, "shogi": 512},
    **{"gardner_chess": 256, "animal_shogi": 256, "kuhn_poker": 3, "leduc_holdem": 8},
}


class _Drawn(SuiteEnv):
    episode_format = ".svg"

    def episode_document(self, states: list[Any], fps: float) -> str:
        """An animated picture."""
        games = [(x.env_state if isinstance(x, JointState) else x).inner for x in states]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "episode.svg")
            animate = adapter.import_suite("pgx", "pgx").save_svg_animation
            animate(jax.device_put(games), str(path), frame_duration_seconds=1 / fps)
            return path.read_text("utf-8")


class PgxEnv(_Drawn):
    """A game for one player."""

    def reset(self, key: Array) -> tuple[Timed, PyTree]:
        game = self.source.env.init(adapter.raw(key))
        return adapter.begun(game), _seen_by_mover(game)

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        game = self.source.env.step(state.inner, action, adapter.raw(key))
        step = Step(_seen_by_mover(game), game.rewards[0], game.terminated, game.truncated)
        return adapter.advanced(state, game, step, self.max_steps)


class _Position(NamedTuple):
    inner: Any
    time: Array
    chance: Array  # the move of a random opponent


class PgxGame(MultiAgentEnv, _Drawn):
    """Every player acts on every step, but one who is not to move may only choose action 0.

    The episode's return, and its metrics `won`, `drawn` and `lost`, are those of player 0. Pgx
    draws at random who moves first.

    Attributes:
        opponents: who moves for the other players: the policy, or chance. By default the policy
            does in training, and chance in evaluation.
    """

    opponents: Literal["self", "random"] | None = None

    @property
    def agent_groups(self) -> tuple[AgentGroup, ...]:
        seen = spaces.Dict({**self.source.observation_space, "to_move": spaces.Box(0, 1, (), bool)})
        return (AgentGroup(_PLAYERS, self.source.env.num_players, seen, self.source.action_space),)

    def for_evaluation(self) -> Env:
        return self if self.opponents else self.replace(opponents="random")

    def team_reward(self, rewards: dict[str, Array]) -> Array:
        return rewards[_PLAYERS][0]

    def reset_agents(self, key: Array) -> tuple[_Position, dict[str, PyTree]]:
        position = self._position(adapter.begun(self.source.env.init(adapter.raw(key))), key)
        return position, self._seen_by_all(position)

    def step_agents(
        self, key: Array, state: _Position, actions: dict[str, Array]
    ) -> tuple[_Position, Step]:
        action = jnp.asarray(actions[_PLAYERS])[state.inner.current_player]
        action = jnp.where(self._is_by_chance(state.inner), state.chance, action)
        game = self.source.env.step(state.inner, action, adapter.raw(key))
        last = game.rewards[0]
        outcome = {"won": last > 0, "drawn": last == 0, "lost": last < 0}
        step = Step(None, {_PLAYERS: game.rewards}, game.terminated, game.truncated, outcome)
        timed, step = adapter.advanced(Timed(*state[:2]), game, step, self.max_steps)
        position = self._position(timed, key)
        return position, step._replace(obs=self._seen_by_all(position))

    def _is_by_chance(self, game: Any) -> Array:
        return (game.current_player != 0) & (self.opponents == "random")

    def _position(self, timed: Timed, key: Array) -> _Position:
        if self.opponents != "random":
            return _Position(*timed, jnp.int32(0))
        seen = _seen_by_mover(timed.inner)
        return _Position(*timed, random_action(self.source.action_space, seen, derive_key(key)))

    def _seen_by_all(self, position: _Position) -> dict[str, PyTree]:
        game, moves = position.inner, jnp.arange(position.inner.legal_action_mask.size)
        # A random opponent's move is its only legal one, so a learner records what is played.
        legal = jnp.where(
            self._is_by_chance(game), moves == position.chance, game.legal_action_mask
        )

        def seen_by(player: Array) -> PyTree:
            to_move = player == game.current_player
            return {
                # The public `observe` is giving up its player, and the mover's view shows cards.
                "observation": self.source.env._observe(game, player),
                "action_mask": jnp.where(to_move, legal, moves == 0),
                "to_move": to_move,
            }

        players = jnp.arange(self.source.env.num_players, dtype=game.current_player.dtype)
        return {_PLAYERS: jax.vmap(seen_by)(players)}


def _seen_by_mover(game: Any) -> dict[str, Array]:
    return {"observation": game.observation, "action_mask": game.legal_action_mask}


def from_pgx(env: Any, *, max_steps: int | None = None) -> Env:
    """A Pgx game, such as Go on a board of another size.

    Args:
        env: a `pgx.Env`.
        max_steps: where to truncate a game; by default after 10,000 moves.

    Returns:
        The adapted env, which is a `MultiAgentEnv` if the game has several players.
    """
    adapter.require(env, "a Pgx env", "init", "step", "num_players")
    with adapter.loading():
        seen: Any = adapter.space_of(lambda key: _seen_by_mover(env.init(key)))
    source = Source(env, seen, spaces.Discrete(*seen["action_mask"].shape))
    return (PgxGame if env.num_players > 1 else PgxEnv)(source, max_steps or adapter.LONG_EPISODE)


def ids() -> list[str]:
    return list(adapter.import_suite("pgx", "pgx").available_envs())


def load(name: str, **options: Any) -> Env:
    game = adapter.import_suite("pgx", "pgx").make(name, **options)
    return from_pgx(game, max_steps=_LONGEST.get(name))
