"""Settings that change a robot's model, for Brax and MJX alike."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env
from jaxrl.core.settings import coerce
from jaxrl.errors import UsageError, unknown_name

_MODEL = "model."
# What each setting multiplies. MJX reads MuJoCo's arrays, and Brax's other back ends its own.
_SCALED = {
    "motor_scale": ("actuator_gear", "actuator.gear"),
    "mass_scale": ("body_mass", "body_inertia", "link.inertia.mass", "link.inertia.i"),
    "damping_scale": ("dof_damping", "dof.damping", "link.constraint_ang_damping"),
}


class Robot(Env):
    """Has the fields `gravity`, `friction_scale`, those of `_SCALED`, and `model`.

    Any float array of the model is a setting too, by its path, such as `model.body_mass`.
    """

    @property
    def usual_model(self) -> Any:
        raise NotImplementedError

    def with_physics(self, model: Any) -> Any:
        """The model with these settings in it."""
        own = vars(self)
        model = model.tree_replace(dict(own["model"] or {}))
        arrays = _arrays_of(model)
        changes = {
            path: arrays[path] * own[name]
            for name, paths in _SCALED.items()
            for path in paths
            if own[name] is not None and path in arrays
        }
        if own["friction_scale"] is not None:
            sliding = jnp.array([own["friction_scale"], 1, 1])
            changes["geom_friction"] = model.geom_friction * sliding
        if own["gravity"] is not None:
            downward = jnp.array([0, 0, -own["gravity"]], model.opt.gravity.dtype)
            changes |= {path: downward for path in ("gravity", "opt.gravity") if path in arrays}
        has_other_masses = "body_mass" in changes or "body_mass" in (own["model"] or {})
        if has_other_masses and "body_subtreemass" in arrays:  # MJX's speed sensors divide by it
            masses = changes.get("body_mass", arrays["body_mass"])
            changes["body_subtreemass"] = jnp.sum(_subtrees(self.usual_model) * masses, 1)
        return model.tree_replace(changes)

    def current_settings(self) -> dict[str, Any]:
        arrays = _arrays_of(self.usual_model) | (vars(self)["model"] or {})
        own = {name: x for name, x in super().current_settings().items() if name != "model"}
        return own | {_MODEL + path: x for path, x in arrays.items()}

    def replace(self, **changes: Any) -> Self:
        given = dict(changes.pop("model", None) or {})
        for name in [name for name in changes if name.startswith(_MODEL)]:
            given[name.removeprefix(_MODEL)] = changes.pop(name)
        if given:
            arrays = {path: self._fitted(path, value) for path, value in given.items()}
            changes["model"] = (vars(self)["model"] or {}) | arrays
        return super().replace(**changes)

    def _fitted(self, path: str, value: Any) -> Array:
        arrays, name = _arrays_of(self.usual_model), _MODEL + path
        if path not in arrays:
            raise unknown_name("array of the model", name, (_MODEL + known for known in arrays))
        value, like = coerce(name, value, Array), arrays[path]
        if np.shape(value) not in ((), like.shape):
            raise UsageError(f"{name} must have the shape {like.shape}, not {np.shape(value)}.")
        return (jnp if isinstance(value, Array) else np).full(like.shape, value, like.dtype)


def _subtrees(model: Any) -> np.ndarray:
    """`[bodies, bodies]` whether the column is the row's body, or hangs from it."""
    within = np.eye(len(model.body_parentid), dtype=bool)
    for body in range(len(within) - 1, 0, -1):  # a parent comes before its children
        within[model.body_parentid[body]] |= within[body]
    return within


def _arrays_of(model: Any) -> dict[str, Any]:
    named = functools.partial(jax.tree_util.keystr, simple=True, separator=".")
    return {
        named(path): x
        for path, x in jax.tree.leaves_with_path(model)
        if isinstance(x, Array | np.ndarray) and x.size and jnp.issubdtype(x.dtype, jnp.floating)
    }


def stored_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A robot's fields as a config holds them."""
    arrays = {_MODEL + path: x for path, x in (settings.get("model") or {}).items()}
    return {name: x for name, x in settings.items() if name != "model"} | arrays
