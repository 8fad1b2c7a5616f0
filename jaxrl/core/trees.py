"""Small operations on pytrees of arrays."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.struct import PyTree

Node = TypeVar("Node")


def structure(tree: PyTree) -> Any:
    """`jax.tree.structure`, whose result type checkers cannot resolve."""
    return jax.tree.structure(tree)


def where(condition: Array, on_true: PyTree, on_false: PyTree) -> PyTree:
    """Choose between two trees; `condition` covers the leading axes of every leaf."""

    def choose(a: Array, b: Array) -> Array:
        if a is b:
            return a
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, jnp.ndim(a))), a, b)

    return jax.tree.map(choose, on_true, on_false)


def strongly_typed(tree: PyTree) -> PyTree:
    """Arrays without weak types, which would recompile a loop and do not survive a checkpoint."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, arrays)


def cast_like(tree: PyTree, like: PyTree) -> PyTree:
    """`tree` with the dtypes of `like`."""
    return jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), tree, like)


def shaped_like(tree: PyTree, like: PyTree, leading_axes: int = 0) -> PyTree:
    """`tree` with the dtypes of `like`, and with its shapes after the leading axes."""
    return jax.tree.map(
        lambda x, y: x.reshape(x.shape[:leading_axes] + y.shape).astype(y.dtype), tree, like
    )


def zeros_like(tree: PyTree) -> PyTree:
    """The leaves may be shapes alone."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tree)


def repeat(tree: PyTree, count: int) -> PyTree:
    """`count` copies along a new leading axis."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), tree)


def stack(trees: Sequence[PyTree]) -> PyTree:
    """One tree with a new leading axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def unstack(tree: PyTree, count: int) -> list[PyTree]:
    return [jax.tree.map(operator.itemgetter(index), tree) for index in range(count)]


def find(tree: PyTree, kind: type[Node]) -> Node | None:
    """The outermost node of a kind, such as a certain env within its wrappers."""
    nodes = jax.tree.leaves(tree, lambda node: isinstance(node, kind))
    return next((node for node in nodes if isinstance(node, kind)), None)


def change(tree: PyTree, kind: type[Node], function: Callable[[Node], PyTree]) -> PyTree:
    """The tree with a function applied to its outermost nodes of a kind."""

    def changed(node: PyTree) -> PyTree:
        return function(node) if isinstance(node, kind) else node

    return jax.tree.map(changed, tree, is_leaf=lambda node: isinstance(node, kind))


def nbytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def amount(tree: PyTree, unit: str) -> str:
    """How many entries its arrays hold, in words. Any other leaf counts as one."""
    count = sum(math.prod(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(tree))
    return f"{count:,} {unit}"


def is_empty(tree: PyTree) -> bool:
    return not jax.tree.leaves(tree)


def differences(first: PyTree, second: PyTree, first_name: str, second_name: str) -> list[str]:
    """How two trees of arrays differ in structure, shape or dtype, a phrase each."""

    def describe(tree: PyTree) -> dict[str, str]:
        return {
            jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }

    a, b = describe(first), describe(second)
    found = [
        f"{path} is {a.get(path, 'missing')} in {first_name} "
        f"but {b.get(path, 'missing')} in {second_name}"
        for path in a | b
        if a.get(path) != b.get(path)
    ]
    structures = structure(first), structure(second)
    if not found and structures[0] != structures[1]:
        return [f" is {structures[0]} in {first_name} but {structures[1]} in {second_name}"]
    return found
