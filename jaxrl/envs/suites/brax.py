"""Brax's robots. The `System` stays outside the pytree, and settings are written into a copy."""

import dataclasses
import functools
import inspect
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces
from jaxrl.core.settings import Count, NonNegative, Positive, Scalar, is_traced
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Source, Timed
from jaxrl.envs.suites.physics import Robot
from jaxrl.envs.wrappers.timing import action_repeat
from jaxrl.errors import UsageError, unknown_name

# Listed here, because importing Brax takes seconds.
_NAMES = (
    "ant",
    "halfcheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher",
    "reacher",
    "swimmer",
    "walker2d",
)


class BraxEnv(Robot):
    """A Brax robot, with actions in [-1, 1].

    Attributes:
        gravity: downward acceleration in m/s²; None keeps the model's.
        friction_scale: multiplies the sliding friction of every surface.
        motor_scale: multiplies the gear of every actuator.
        options: arguments for Brax's constructor, as pairs.
        mass_scale: multiplies the mass and inertia of every body.
        damping_scale: multiplies the damping of every joint.
        model: arrays that replace the model's, by their paths.
    """

    episode_format = ".html"

    name: str
    backend: Literal["spring", "positional", "generalized", "mjx"] = "spring"
    max_steps: Count = 1000
    gravity: Scalar | None = None
    friction_scale: NonNegative = 1.0
    motor_scale: NonNegative = 1.0
    options: tuple[tuple[str, Any], ...] = ()
    mass_scale: Positive | None = None
    damping_scale: NonNegative | None = None
    model: dict[str, Array] | None = None

    @property
    def _source(self) -> Source:
        return _load(self.name, self.backend, self.options)

    @property
    def observation_space(self) -> spaces.Space:
        return self._source.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._source.action_space

    @property
    def usual_model(self) -> Any:
        return self._source.env.sys

    @property
    def brax_env(self) -> Any:
        """Brax's env, with these settings in its `System`."""
        if getattr(self._source.env, "backend", None) in ("spring", "positional"):
            self._refuse_ignored_settings()
        return _with_system(self._source.env, self.with_physics(self.usual_model))

    def _refuse_ignored_settings(self) -> None:
        """These back ends raise each mass to `1 - spring_mass_scale`, and damp joints their way."""
        usual, ignored = self.usual_model, ["dof.damping", "dof_damping", "body_mass"]
        if np.all(np.asarray(usual.spring_mass_scale) == 1):
            ignored += ["mass_scale", "link.inertia.mass"]
        if not np.asarray(usual.link.constraint_ang_damping).any():
            ignored += ["damping_scale"]
        for name in ignored:
            if name in (self.model or {}) or vars(self).get(name) is not None:
                raise UsageError(
                    f"On spring and positional back ends, {name} does not change {self.name}. "
                    "Set backend=mjx, or for Brax's own arrays backend=generalized."
                )

    def reset(self, key: Array) -> tuple[Timed, PyTree]:
        inner = self.brax_env.reset(key)
        return adapter.begun(inner), _as_floats(inner.obs)

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        before = jax.tree.map(lambda x: x, state.inner)  # Brax writes into the state's dicts
        inner = self.brax_env.step(before, action)
        obs, reward = _as_floats((inner.obs, inner.reward))
        step = Step(obs, reward, inner.done > 0, False, inner.metrics)
        return adapter.advanced(state, inner, step, self.max_steps)

    def episode_document(self, states: list[Timed], fps: float) -> str:
        """Brax's viewer, playing these states. The page fetches its scripts when it is opened."""
        from brax.io import html

        env = self.brax_env
        system = env.sys.tree_replace({"opt.timestep": env.dt})
        frames = [state.inner.pipeline_state for state in states]
        # Outside Colab the height is CSS as given, and Brax's default has no unit.
        return html.render(system, frames, height="100vh", colab=False)


class _OwnRobot(BraxEnv):
    source: Source | None = None

    @property
    def _source(self) -> Source:
        assert self.source is not None
        return self.source


def _as_floats(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.float32), tree)


def _with_system(env: Any, system: Any) -> Any:
    if "env" in vars(env):  # a wrapper
        return adapter.changed(env, env=_with_system(env.env, system))
    return adapter.changed(env, sys=system)


def _source_of(env: Any) -> Source:
    seen = adapter.space_of(lambda key: _as_floats(env.reset(key).obs))
    return Source(env, seen, spaces.Box(-1, 1, (env.action_size,)))


def from_brax(env: Any, **settings: Any) -> Env:
    """A Brax env of your own, with actions in [-1, 1].

    Brax's training wrappers, which `brax.envs.create` adds, are taken off. Their episode length
    and action repeat are kept.

    Args:
        env: a `PipelineEnv`.
        **settings: those of a built-in robot, such as `max_steps` or `mass_scale`.

    Returns:
        The adapted env.
    """
    adapter.require(env, "a Brax env", "reset", "step", "sys", "action_size")
    repeat = getattr(env, "action_repeat", 1)
    limit = {"max_steps": env.episode_length} if hasattr(env, "episode_length") else {}
    bare = _without_training_wrappers(env)
    with adapter.loading():
        robot = _OwnRobot(type(getattr(bare, "unwrapped", bare)).__name__, source=_source_of(bare))
    return action_repeat(robot.replace(**limit | settings), repeat)


def _without_training_wrappers(env: Any) -> Any:
    if "env" not in vars(env):
        return env
    inner = _without_training_wrappers(env.env)
    is_brax = type(env).__module__ == "brax.envs.wrappers.training"
    return inner if is_brax else adapter.changed(env, env=inner)


def names() -> list[str]:
    return list(_NAMES)


def make(name: str, /, **settings: Any) -> Env:
    """Settings are the fields of `BraxEnv` and the arguments of Brax's constructor."""
    fields = [field.name for field in dataclasses.fields(BraxEnv)]
    fields = [field for field in fields if field not in ("name", "options")]
    options = {k: settings.pop(k) for k in sorted(settings) if k.partition(".")[0] not in fields}
    if name == "swimmer":  # its fluid forces exist on one back end only
        settings.setdefault("backend", "generalized")
    env = BraxEnv(name, settings.pop("backend", "spring")).replace(**settings)
    if options:
        known = {*inspect.signature(type(env._source.env)).parameters, "n_frames"} - {"kwargs"}
        for option, value in options.items():
            if option not in known:
                raise unknown_name(f"brax/{name} setting", option, [*fields, *known])
            if is_traced(value):
                raise UsageError(
                    f"{option} is fixed when Brax builds the env; it cannot be traced."
                )
    pairs = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in options.items())
    return env.replace(options=pairs)


class _NumpyForFluids:
    """`jax.numpy` for the swimmer's fluid, which calls `clip` with names that JAX has dropped."""

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def clip(self, x: Array, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Array:
        return jnp.clip(x, **{"min": a_min, "max": a_max} | bounds)


@functools.cache
def _load(name: str, backend: str, options: tuple[tuple[str, Any], ...]) -> Source:
    with adapter.loading():
        from brax import envs, fluid

        fluid.jp = _NumpyForFluids()
        try:
            return _source_of(envs.get_environment(name, backend=backend, **dict(options)))
        except (ValueError, NotImplementedError) as error:
            raise UsageError(f"brax/{name} with backend={backend}: {error}") from error
