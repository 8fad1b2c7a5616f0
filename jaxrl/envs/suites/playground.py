"""MuJoCo Playground's tasks, on MJX."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import PyTree, Step, spaces, trees
from jaxrl.core.keys import derive_key
from jaxrl.core.settings import NonNegative, Positive, Scalar
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Source, SuiteEnv, Timed
from jaxrl.envs.suites.physics import Robot
from jaxrl.errors import UsageError

_PICTURE = {"height": 320, "width": 480}


@dataclasses.dataclass(frozen=True, eq=False)
class _Task(Source):
    """Attributes:
    randomizer: from a model and `[n]` keys to `n` models and their `vmap` axes.
    """

    randomizer: Callable[..., Any] | None = None


class _State(NamedTuple):
    task: Any  # Playground's own
    drawn: list[Array | None]  # the model's leaves, where the randomiser has drawn them


class PlaygroundEnv(Robot, SuiteEnv):
    """A task with actions in [-1, 1]. The physics settings are those of a Brax robot."""

    source: _Task
    gravity: Scalar | None = None
    friction_scale: NonNegative | None = None
    motor_scale: NonNegative | None = None
    mass_scale: Positive | None = None
    damping_scale: NonNegative | None = None
    model: dict[str, Array] | None = None

    @property
    def usual_model(self) -> Any:
        return self.source.env.mjx_model

    def _task(self, drawn: list[Array | None]) -> Any:
        model = self.usual_model
        if drawn:
            leaves, structure = jax.tree.flatten(model)
            chosen = [x if own is None else own for x, own in zip(leaves, drawn, strict=True)]
            model = jax.tree.unflatten(structure, chosen)
        return adapter.changed(self.source.env, _mjx_model=self.with_physics(model))

    def _draw(self, key: Array) -> list[Array | None]:
        if self.source.randomizer is None:
            return []
        models, axes = self.source.randomizer(self.usual_model, adapter.raw(key)[None])
        pairs = zip(
            jax.tree.leaves(models), trees.structure(models).flatten_up_to(axes), strict=True
        )
        return [None if axis is None else x[0] for x, axis in pairs]

    def reset(self, key: Array) -> tuple[Timed, PyTree]:
        drawn = self._draw(derive_key(key))
        with jax.default_matmul_precision("highest"):  # contacts suffer from a GPU's usual rounding
            task = self._task(drawn).reset(adapter.raw(key))
        return adapter.begun(_State(task, drawn)), task.obs

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        before, drawn = jax.tree.map(lambda x: x, state.inner)  # it writes into the state's dicts
        env, reward = self._task(drawn), jnp.zeros((), jnp.float32)
        with jax.default_matmul_precision("highest"):
            for _ in range(env._config.get("action_repeat", 1)):
                before = task = env.step(before, action)
                reward += task.reward
        step = Step(task.obs, reward, task.done > 0, False, dict(task.metrics))
        return adapter.advanced(state, _State(task, drawn), step, self.max_steps)

    def render(self, state: Timed) -> np.ndarray:
        try:
            return self.source.env.render(state.inner.task, **_PICTURE)
        except Exception as error:  # MuJoCo's back ends each raise their own kind
            raise UsageError(
                f"MuJoCo cannot draw: {error}. Without a screen, set MUJOCO_GL=egl or osmesa."
            ) from error


def from_playground(env: Any, *, randomizer: Callable[..., Any] | None = None) -> PlaygroundEnv:
    """A MuJoCo Playground task, with the episode length and action repeat of its config.

    Args:
        env: an `MjxEnv`, without its training wrappers.
        randomizer: a domain randomiser in Playground's form. It is called for each episode.

    Returns:
        The adapted env.
    """
    adapter.require(env, "a Playground env", "reset", "step", "mjx_model")
    if env.unwrapped is not env:
        raise UsageError(f"Give the env without its {type(env).__name__}: pass env.unwrapped.")
    with adapter.loading():
        seen = adapter.space_of(lambda key: env.reset(key).obs)
    task = _Task(env, seen, spaces.Box(-1, 1, (env.action_size,)), randomizer=randomizer)
    steps = env._config.get("episode_length", adapter.LONG_EPISODE)
    return PlaygroundEnv(task, -(-steps // env._config.get("action_repeat", 1)))


def ids() -> list[str]:
    return list(adapter.import_suite("mujoco_playground", "playground").registry.ALL_ENVS)


def load(name: str, randomizer: bool = False, **options: Any) -> PlaygroundEnv:
    playground = adapter.import_suite("mujoco_playground", "playground")
    if name not in playground.dm_control_suite.ALL_ENVS:
        adapter.announce_download(f"playground/{name}", "MuJoCo Menagerie from GitHub")
    draws = playground.registry.get_domain_randomizer(name) if randomizer else None
    if randomizer and draws is None:
        raise UsageError(f"playground/{name} has no randomiser. Use env.randomize.<setting>.")
    # Its default, Warp, needs a GPU and a bound on the contacts of the whole batch.
    env = playground.registry.load(name, config_overrides={"impl": "jax"} | options)
    return from_playground(env, randomizer=draws)
