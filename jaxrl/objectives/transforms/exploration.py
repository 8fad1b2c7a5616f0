"""An exploration bonus by random network distillation (Burda et al. 2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import agents
from jaxrl.agents.dense import Widths
from jaxrl.core import Agent, Env, History, MetricSums, PyTree, Variables, loops
from jaxrl.core.keys import derive_array, derive_several
from jaxrl.core.masked import Moments, masked_mean, masked_moments, merge_moments
from jaxrl.core.settings import Count, NonNegative, checked
from jaxrl.errors import UsageError
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks
from jaxrl.objectives.parts import Transform, Transformed


class DistillationState(NamedTuple):
    seeing: Variables  # the observations' running moments
    target: Variables
    predictor: Variables
    optimizer: PyTree
    errors: Moments


@checked(agent=("hidden",))
def rnd(
    env: Env,
    weight: NonNegative = 1.0,
    *,
    hidden: Widths = (64,),
    agent: Agent | None = None,
    outputs: Count = 32,
    normalize_obs: bool = True,
    learning_rate: NonNegative = 3e-3,
    updates: Count = 1,
) -> Transform:
    """Random network distillation (Burda et al. 2019): a bonus for novel observations.

    A predictor learns to imitate a fixed random network. The bonus is `weight` times its squared
    error on `next_obs`, over that error's running root mean square. With replay, it is computed
    anew for each minibatch. Put it first in any objective.

    Args:
        env: gives the observation space.
        weight: the size of a usual bonus, in the units of the reward.
        hidden: the layers of both networks.
        agent: a feed-forward agent in their place.
        outputs: the width of what is predicted.
        normalize_obs: standardise the observations by their running moments, and clip them at ±5.
        learning_rate: the predictor's learning rate, for Adam.
        updates: its steps on each batch. An on-policy learner has few batches, and may need
            several.

    Returns:
        A transform that adds to `reward`, and logs `rnd/bonus` and `rnd/error`.
    """
    see = agents.chain(
        agents.encode(env.observation_space), *[agents.normalizer(5)] * normalize_obs
    )
    network = agents.chain(agent or agents.mlp(hidden, "relu"), agents.linear((outputs,), "code"))
    optimizer = optax.flatten(optax.adam(learning_rate, eps_root=1e-30))

    def init(nets: Networks, key: Array) -> DistillationState:
        inputs, keys = {"obs": env.observation_space.zeros()}, derive_several(key, 2)
        seeing = see.init(key, inputs)
        inputs |= see.step(seeing, (), inputs, key)[1]
        target, predictor = (network.init(own, inputs) for own in keys)
        unseen = Moments(*jnp.float32([0, 0, 1]))
        return DistillationState(
            seeing, target, predictor, optimizer.init(predictor.params), unseen
        )

    def apply(
        state: DistillationState, batch: Batch, nets: Networks, key: Array
    ) -> tuple[DistillationState, Transformed]:
        if "member" in batch:
            raise UsageError("rnd needs each step's observation, which es does not keep.")
        live = batch["live"]
        history = History(
            {"obs": batch["next_obs"]}, batch["first"], derive_array(key, live.shape), ()
        )
        seeing = state.seeing._replace(stats=see.adapt(state.seeing, history, live))
        history = history._replace(inputs=history.inputs | see.replay(seeing, history)[1])
        target = network.replay(state.target, history)[1]["code"]

        def errors(params: PyTree) -> Array:
            guess = network.replay(state.predictor._replace(params=params), history)[1]["code"]
            return jnp.square(guess - target).mean(-1)

        def learn(_: Array, sofar: PyTree) -> tuple[PyTree, MetricSums]:
            params, optimizer_state = sofar
            gradient = jax.grad(lambda params: masked_mean(errors(params), live))(params)
            change, optimizer_state = optimizer.update(gradient, optimizer_state)
            return (optax.apply_updates(params, change), optimizer_state), {}

        error = errors(state.predictor.params)
        seen = merge_moments(state.errors, masked_moments(error, live))
        bonus = jnp.where(
            live, weight * error * jax.lax.rsqrt(seen.variance + seen.mean**2 + 1e-20), 0
        )
        (params, optimizer_state), _ = loops.repeat(
            updates, learn, (state.predictor.params, state.optimizer)
        )
        predictor = state.predictor._replace(params=params)
        state = DistillationState(seeing, state.target, predictor, optimizer_state, seen)
        figures = {"rnd/bonus": bonus, "rnd/error": error}
        return state, (batch | {"reward": batch["reward"] + bonus}, figures)

    return Transform("rnd", apply, init)
