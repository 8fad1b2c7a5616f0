"""Learning action values: a bootstrap writes `next_value`, returns follow, and a loss fits them.

A network writes `q`: `[n]` for discrete actions, or a scalar for the input `action`. An ensemble
puts an axis of critics in front.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core.distributions import Deterministic, pick
from jaxrl.core.settings import Count, Fraction, NonNegative, Positive, checked
from jaxrl.errors import UsageError
from jaxrl.objectives import maths
from jaxrl.objectives.batch import Batch, MissingInputError
from jaxrl.objectives.networks import BoundNetwork, Networks
from jaxrl.objectives.parts import Figures, Term, Transform, term, transform


def _q(writes: dict[str, Array]) -> Array:
    if "q" not in writes:
        raise MissingInputError("Its network writes no 'q': use a learner such as dqn or td3.")
    return writes["q"]


def taken_q(network: BoundNetwork, batch: Batch) -> Array:
    """`[T, B, critics]` the values of the recorded actions."""
    action, shape = batch["action"], batch["mask"].shape
    if jnp.issubdtype(action.dtype, jnp.floating):
        return _q(network(batch, action=action)).reshape(*shape, -1)
    q = _q(network(batch))
    return pick(q.reshape(*shape, -1, q.shape[-1]), action[..., None])


@checked()
def greedy_bootstrap(*, double: bool = True, target: bool = True) -> Transform:
    """Q-learning's bootstrap: the actor's `q` for the best legal next action.

    Args:
        double: let the online network choose that action (van Hasselt et al. 2016).
        target: value it with the target network.

    Returns:
        A transform that writes `next_value`.
    """

    @transform
    def greedy_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        valued = (nets["actor"].target if target else nets["actor"]).next(batch)
        chooser = nets["actor"].next(batch) if double and target else valued
        return batch | {"next_value": pick(_q(valued), chooser["dist"].mode())}

    return greedy_bootstrap


@checked()
def deterministic_bootstrap(noise: NonNegative = 0.0, clip: NonNegative = 0.5) -> Transform:
    """The bootstrap of DDPG and TD3: the least target critic's value of the target actor's action.

    Args:
        noise: the standard deviation of target policy smoothing (Fujimoto et al. 2018), in half
            ranges of the action.
        clip: the most that this noise may be.

    Returns:
        A transform that writes `next_value`.
    """

    @transform
    def deterministic_bootstrap(batch: Batch, nets: Networks, key: Array) -> Batch:
        dist = nets["actor"].target.next(batch)["dist"]
        if not isinstance(dist, Deterministic):
            raise UsageError("deterministic_bootstrap needs the actor of ddpg or td3.")
        jitter = noise * jax.random.normal(key, dist.action.shape, dist.action.dtype)
        action = dist.nudged(jnp.clip(jitter, -clip, clip))
        return batch | {"next_value": _q(nets["critic"].target.next(batch, action=action)).min(-1)}

    return deterministic_bootstrap


@checked()
def n_step_returns(n: Count = 1) -> Transform:
    """The n-step returns, as in `maths.n_step_returns`.

    Args:
        n: the most rewards before the bootstrap.

    Returns:
        A transform that needs `next_value`, and writes `returns`.
    """

    @transform
    def n_step_returns(batch: Batch, nets: Networks, key: Array) -> Batch:
        steps = batch["reward"], batch["next_value"], batch["terminated"], batch["truncated"]
        return batch | {"returns": maths.n_step_returns(*steps, discount=batch.discount, n=n)}

    return n_step_returns.needing(rows_ahead=n - 1)


@checked()
def lambda_returns(lam: Fraction = 0.65) -> Transform:
    """The λ-returns, as in `maths.lambda_returns`.

    Args:
        lam: λ, from 0 for one step to 1 for the Monte Carlo return.

    Returns:
        A transform that needs `next_value`, and writes `returns`.
    """

    @transform
    def lambda_returns(batch: Batch, nets: Networks, key: Array) -> Batch:
        steps = batch["reward"], batch["next_value"], batch["terminated"], batch["truncated"]
        return batch | {"returns": maths.lambda_returns(*steps, discount=batch.discount, lam=lam)}

    return lambda_returns


def td_priority(network: str = "critic") -> Transform:
    """The absolute TD error, for prioritised replay.

    Args:
        network: the network whose `q` is compared with `returns`.

    Returns:
        A transform that writes `priority`.
    """

    @transform
    def td_priority(batch: Batch, nets: Networks, key: Array) -> Batch:
        errors = taken_q(nets[network], batch) - batch["returns"][..., None]
        return batch | {"priority": jnp.abs(errors).mean(-1)}

    return td_priority


@checked()
def q_loss(network: str = "critic", huber: Positive | None = None) -> Term:
    """The squared TD error `½ (q - returns)²`, summed over the critics.

    Args:
        network: the network that writes `q`.
        huber: the error beyond which the loss is linear (the Huber loss).

    Returns:
        A term that trains that network, needs `returns`, and logs `q`.
    """

    @term(network)
    def q_loss(batch: Batch, nets: Networks, key: Array) -> tuple[Array, Figures]:
        q = taken_q(nets[network], batch)
        error = q - batch["returns"][..., None]
        losses = optax.l2_loss(error) if huber is None else optax.huber_loss(error, delta=huber)
        return losses.sum(-1), {"q": q.mean(-1)}

    return q_loss


def deterministic_actor_loss() -> Term:
    """The deterministic policy gradient's loss, `-Q(s, μ(s))` (Silver et al. 2014).

    Returns:
        A term that trains `actor`, and reads the first critic.
    """

    @term("actor")
    def deterministic_actor_loss(batch: Batch, nets: Networks, key: Array) -> Array:
        dist = nets["actor"](batch)["dist"]
        return -_q(nets["critic"](batch, action=dist.to_action(dist.mode())))[..., 0]

    return deterministic_actor_loss
