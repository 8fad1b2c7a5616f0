"""Learning distributions of returns: a bootstrap writes the next one, and a loss fits its shift.

A distribution is `N` possible returns, `atoms`, with their probabilities, `weights`. The network
ends in `categorical_q_head`, `quantile_head` or `implicit_quantile_head`.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Named
from jaxrl.core.settings import Count, Positive, Whole, checked
from jaxrl.errors import UsageError
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch, MissingInputError
from jaxrl.objectives.networks import BoundNetwork, Networks
from jaxrl.objectives.parts import Figures, Term, Transform, term, transform


def _written(writes: Named, name: str) -> Array:
    if name not in writes:
        head = "categorical_q_head" if name == "atom_logits" else "quantile_head"
        raise MissingInputError(f"Its network writes no {name!r}: end it with agents.{head}.")
    return writes[name]


def _of_action(values: Array, action: Array) -> Array:
    """From `[T, B, actions, N]` to `[T, B, N]`."""
    chosen = action[..., None] == jnp.arange(values.shape[-2])
    return jnp.where(chosen[..., None], values, 0).sum(-2)


def _taken(network: BoundNetwork, batch: Batch, *names: str) -> list[Array]:
    """`[T, B, critics, N]` each of these writes, for the recorded actions."""
    action = batch["action"]
    is_discrete = not jnp.issubdtype(action.dtype, jnp.floating)
    writes = network(batch) if is_discrete else network(batch, action=action)
    found = [_written(writes, name) for name in names]
    rank = found[0].ndim
    found = [_of_action(x, action) if is_discrete and x.ndim == rank else x for x in found]
    return [x.reshape(*batch["mask"].shape, -1, x.shape[-1]) for x in found]


def _equally_likely(atoms: Array) -> Array:
    return jnp.full_like(atoms, 1 / atoms.shape[-1])


@checked()
def distributional_bootstrap(*, double: bool = True) -> Transform:
    """Bootstrap from the target network's distribution for the best legal next action.

    Args:
        double: let the online network choose that action (van Hasselt et al. 2016).

    Returns:
        A transform that writes `next_atoms` and `next_weights`.
    """

    @transform
    def distributional_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        valued = nets["actor"].target.next(batch)
        best = (nets["actor"].next(batch) if double else valued)["dist"].mode()
        atoms = _of_action(_written(valued, "atoms"), best)
        weights = _equally_likely(atoms)
        if "atom_logits" in valued:
            weights = jax.nn.softmax(_of_action(valued["atom_logits"], best))
        return batch | {"next_atoms": atoms, "next_weights": weights}

    return distributional_bootstrap


@checked()
def truncated_bootstrap(drop: Whole = 2) -> Transform:
    """TQC's target: the target critics' pooled quantiles minus `α log π` (Kuznetsov et al. 2020).

    Args:
        drop: for each critic, this many of the pool's highest quantiles are left out, which offsets
            overestimation.

    Returns:
        A transform that writes `next_atoms` and `next_weights`.
    """

    @transform
    def truncated_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        dist = nets["actor"].next(batch)["dist"]
        draw = dist.sample(key)
        atoms = _written(nets["critic"].target.next(batch, action=dist.to_action(draw)), "atoms")
        critics, quantiles = atoms.shape[-2:]
        if drop >= quantiles:
            raise UsageError(f"drop={drop} leaves none of a critic's {quantiles} quantiles.")
        lowest = -jax.lax.top_k(-jax.lax.collapse(atoms, -2), critics * (quantiles - drop))[0]
        bonus = -nets["temperature"](batch)["temperature"] * dist.log_prob(draw)
        atoms = lowest + bonus[..., None]
        return batch | {"next_atoms": atoms, "next_weights": _equally_likely(atoms)}

    return truncated_bootstrap


@checked()
def distributional_returns(n: Count = 1) -> Transform:
    """The distributional Bellman target, from rewards, `next_atoms` and `next_weights`.

    Args:
        n: the most rewards before the bootstrap, as in `n_step_returns`.

    Returns:
        A transform that writes `return_atoms` and `return_weights`, and their mean as `returns`.
    """

    @transform
    def distributional_returns(batch: Batch, nets: Networks, key: Array) -> Batch:
        def shifted(atom: Array) -> Array:
            steps = batch["reward"], atom, batch["terminated"], batch["truncated"]
            return maths.n_step_returns(*steps, discount=batch.discount, n=n)

        def carried_back(weight: Array) -> Array:  # from the row that the bootstrap is in
            steps = jnp.zeros_like(weight), weight, jnp.zeros_like(batch.done), batch.done
            return maths.n_step_returns(*steps, discount=1.0, n=n)

        atoms = jax.vmap(shifted, -1, -1)(batch["next_atoms"])
        weights = jax.vmap(carried_back, -1, -1)(batch["next_weights"])
        mean = (atoms * weights).sum(-1)
        return batch | {"return_atoms": atoms, "return_weights": weights, "returns": mean}

    return distributional_returns.needing(rows_ahead=n - 1)


@checked()
def categorical_loss(network: str = "critic") -> Term:
    """The cross-entropy from the returns, projected onto the atoms (Bellemare et al. 2017).

    Logs `q`, and `beyond_atoms`, the probability of a return outside their range.

    Args:
        network: the one that ends in `categorical_q_head`.

    Returns:
        A term that trains that network, and needs `return_atoms`.
    """

    @term(network)
    def categorical_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        logits, atoms = _taken(nets[network], batch, "atom_logits", "atoms")
        grid, returns, weights = atoms[0, 0, 0], batch["return_atoms"], batch["return_weights"]
        held = jnp.clip(returns, grid[0], grid[-1])
        # Each return is split between its two neighbouring atoms, in proportion to nearness.
        nearness = jnp.maximum(
            1 - jnp.abs(held[..., None, :] - grid[:, None]) / (grid[1] - grid[0]), 0
        )
        target = (nearness * weights[..., None, :]).sum(-1)
        losses = optax.softmax_cross_entropy(logits, target[..., None, :]).sum(-1)
        q = (jax.nn.softmax(logits) * grid).sum(-1).mean(-1)
        return losses, {"q": q, "beyond_atoms": (weights * (held != returns)).sum(-1)}

    return categorical_loss


@checked()
def quantile_loss(network: str = "critic", huber: Positive = 1.0) -> Term:
    """The quantile Huber loss `|τ - 1(u < 0)| huber(u)` (Dabney et al. 2018).

    u is a target return minus the predicted quantile τ. The loss is averaged over the returns and
    the quantiles, and summed over the critics.

    Args:
        network: the one that ends in `quantile_head` or `implicit_quantile_head`.
        huber: the error beyond which the loss is linear.

    Returns:
        A term that trains that network, needs `return_atoms`, and logs `q`.
    """

    @term(network)
    def quantile_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        atoms, fractions = _taken(nets[network], batch, "atoms", "fractions")
        returns, weights = (batch[x][:, :, None, None] for x in ("return_atoms", "return_weights"))
        error = returns - atoms[..., None]
        tilt = jnp.where(error < 0, 1 - fractions[..., None], fractions[..., None])
        each = weights * tilt * optax.huber_loss(error, delta=huber) / huber
        return each.sum(-1).mean(-1).sum(-1), {"q": atoms.mean((-2, -1))}

    return quantile_loss
