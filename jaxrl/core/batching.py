"""Control flow that stays control flow under `vmap`."""

import jax
from jax import Array


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Array) -> Array:
    """`any`, over every enclosing `vmap` too.

    A branch or loop on a batched condition selects among whole copies of its state. On this one
    it does not, so its body must leave alone the members that did not ask for it.
    """
    return flags.any()


any_in_batch.def_vmap(lambda size, is_batched, flags: (any_in_batch(flags), False))
