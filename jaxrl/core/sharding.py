"""Spread work over a one-axis mesh of devices. Without a mesh, each function does nothing.

An *axes* argument is a prefix of a tree, as for `vmap`: the axis that is split, or None.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core.struct import PyTree


def partition_specs(mesh: Mesh, axes: PyTree) -> PyTree:
    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, mesh.axis_names)

    return jax.tree.map(spec, axes, is_leaf=lambda axis: axis is None)


def on_each_device(
    mesh: Mesh | None, function: Callable[..., Any], in_axes: PyTree, out_axes: PyTree
) -> Callable[..., Any]:
    """Run `function` on each device's share of the arguments, with no communication."""
    if mesh is None:
        return function
    in_specs, out_specs = partition_specs(mesh, (in_axes, out_axes))
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def split(mesh: Mesh | None, tree: PyTree, axis: int | None) -> PyTree:
    """Have each device compute on its share of an axis, or with None on everything.

    Values do not change: the compiler adds up sums over that axis, such as a gradient or a
    normaliser's moments, across the devices.
    """
    if mesh is None:
        return tree

    def constrain(x: jax.Array) -> jax.Array:
        spec = partition_specs(mesh, axis if jnp.ndim(x) else None)
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    return jax.tree.map(constrain, tree)
