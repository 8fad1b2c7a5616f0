"""Self-attention over a set, such as the items of a knapsack or the cities of a tour."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.dense import Activation, Widths, activation_function
from jaxrl.agents.features import flatten
from jaxrl.agents.flax_modules import from_flax
from jaxrl.agents.job_scorer import dense
from jaxrl.core import Agent, Named, PyTree
from jaxrl.core.settings import Count, checked, require_divisible
from jaxrl.errors import UsageError, unknown_name

_SCORE_GAIN = 0.1


class SetAttention(nn.Module):
    hidden: tuple[int, ...]
    activation: Callable[[Array], Array]
    heads: int
    items: tuple[str, ...] | None

    @nn.compact
    def __call__(self, features: PyTree) -> Named:
        rows, context, actions = _items_and_context(features, self.items)
        width, count = self.hidden[0], len(rows)
        # The context is one more token, and ends up as a summary of the set.
        summary = dense(width)(context)
        x = jnp.concatenate([dense(width)(rows) + summary, summary[None]])
        x = dense(width)(self.activation(x))
        for inner in self.hidden[1:]:
            projected = dense(3 * width)(nn.LayerNorm()(x)).reshape(len(x), 3, self.heads, -1)
            mixed = jax.nn.dot_product_attention(*jnp.unstack(projected, axis=1))
            x += dense(width)(mixed.reshape(x.shape))
            x += dense(width)(self.activation(dense(inner)(nn.LayerNorm()(x))))
        pooled = jnp.concatenate([x[-1], x[:count].mean(0)])
        logits = dense(1, _SCORE_GAIN)(x[:count])[:, 0]
        if actions > count:
            logits = jnp.concatenate([logits, dense(actions - count, _SCORE_GAIN)(pooled)])
        return {"features": pooled} | ({"logits": logits} if actions >= count else {})


def _items_and_context(features: PyTree, items: tuple[str, ...] | None) -> tuple[Array, Array, int]:
    """`[items, d]` rows, the other entries as a vector, and the length of any action mask."""
    entries = dict(features) if isinstance(features, Mapping) else {"obs": features}
    mask = entries.pop("action_mask", jnp.zeros(0))
    if items is None:
        tables = [x for x in entries.values() if isinstance(x, Array) and x.ndim == 2]
        count = len(tables[0]) if tables else len(mask)
        items = tuple(n for n, x in entries.items() if getattr(x, "shape", ())[:1] == (count,))
    for name in set(items) - entries.keys():
        raise unknown_name("entry of the observation", name, entries)
    lengths = {jnp.shape(entries[name])[:1] for name in items}
    if len(lengths) != 1 or () in lengths:
        raise UsageError(
            "set_attention() needs entries with a row for each item, all of one length, and "
            "nothing before it that flattens the features. Name them with items=(…)."
        )
    count = len(entries[items[0]])
    columns = [entries.pop(name) for name in items] + [mask[:count]] * (len(mask) >= count)
    rows = jnp.concatenate([column.reshape(count, -1) for column in columns], 1)
    return rows, flatten([entries, mask[count:] if len(mask) >= count else mask]), len(mask)


@checked()
def set_attention(
    hidden: Widths = (64, 64),
    activation: Activation = "relu",
    *,
    heads: Count = 2,
    items: tuple[str, ...] | None = None,
) -> Agent:
    """A transformer without positions over a set of items (Lee et al. 2019; Kool et al. 2019).

    It is permutation-equivariant, and the same weights take any number of items.

    Args:
        hidden: the width of an item's embedding, and then that of each attention block's MLP.
        activation: a function, or its name in `jax.nn`.
        heads: the attention heads in each block.
        items: the entries of the observation that have a row for each item. The others are context.
            By default they are those as long as the first two-dimensional entry, or else as the
            mask.

    Returns:
        An agent that writes pooled `features`. If the observation has an `action_mask` with an
        entry for each item, it also writes `logits`: one for each item, and then one for each
        further action.
    """
    if not hidden:
        raise UsageError("set_attention() needs at least one width, such as hidden=(32, 32).")
    require_divisible(hidden[0], "hidden[0]", heads, "heads")
    return from_flax(SetAttention(hidden, activation_function(activation), heads, items))
