"""PPO for several agents: independent (de Witt et al. 2020), or with a central critic."""

import functools
from typing import Any

from jaxrl.agents.members import CRITIC_STATE
from jaxrl.core import Env
from jaxrl.learners.independent import independent
from jaxrl.learners.learner import Learner
from jaxrl.learners.recipes.defaults import Keys
from jaxrl.learners.recipes.ppo import ppo
from jaxrl.learners.recipes.variants import variant_of


@variant_of(ppo)
def ippo(
    env: Env, *, share_weights: bool = True, agent_ids: bool = True, **settings: Any
) -> Learner:
    """Independent PPO (de Witt et al. 2020): each agent learns from its own observation.

    `steps` and `num_envs` count joint steps and whole envs.

    Args:
        env: a multi-agent env.
        share_weights: the agents of a group have the same networks (parameter sharing).
        agent_ids: each agent observes its number within its group.

    Returns:
        A learner whose policy acts for all the agents.
    """
    recipe = functools.partial(ppo, **settings)
    return independent(recipe, env, share_weights=share_weights, agent_ids=agent_ids)


@variant_of(ppo, without=["shared_torso"])
def mappo(
    env: Env,
    *,
    share_weights: bool = True,
    agent_ids: bool = True,
    actor_keys: Keys = None,
    **settings: Any,
) -> Learner:
    """Multi-agent PPO (Yu et al. 2022): as `ippo`, but the critics also see the global state.

    That is the env's `state` if it has one, and otherwise every agent's observation.

    Args:
        env: a multi-agent env.
        share_weights: the agents of a group have the same networks (parameter sharing).
        agent_ids: each agent observes its number within its group.
        actor_keys: the entries of its observation that an actor reads; by default all its own.

    Returns:
        A learner whose policy acts for all the agents.
    """

    def recipe(seen: Any) -> Learner:
        own = tuple(name for name in seen.observation_space if name != CRITIC_STATE)
        return ppo(seen, actor_keys=actor_keys or own, **settings)

    options = {"share_weights": share_weights, "agent_ids": agent_ids}
    return independent(recipe, env, global_state=True, **options)
