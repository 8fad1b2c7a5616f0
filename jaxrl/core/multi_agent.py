"""Envs in which several agents act on every step.

To the rest of the kernel such an env is an ordinary one with dict spaces, and its reward is the
agents' mean. Their own rewards travel in the observation, in the entry that no network reads.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.env import FOR_HEURISTICS, AgentGroup, Env, Step
from jaxrl.core.spaces import Box, Dict, Space, stacked
from jaxrl.core.struct import PyTree
from jaxrl.errors import UsageError

GLOBAL_STATE = "state"


class JointState(NamedTuple):
    env_state: PyTree
    returns: dict[str, Array]  # the mean within each group


class MultiAgentEnv(Env):
    """Subclass this, declare `agent_groups`, and write `reset_agents` and `step_agents`.

    Observations, actions and rewards are dicts by the groups' names, and each entry has the agent
    axis first. An agent's legal actions go in its own `obs["action_mask"]`; one that is out of
    the game, or whose turn it is not, gets a mask with a single action. The episode ends for all
    at once. With a `state_space`, the observation also has an entry `state`, for a central critic.
    """

    if TYPE_CHECKING:

        @property
        def state_space(self) -> Space | None: ...

    else:
        state_space = None

    @property
    def observation_space(self) -> Space:
        names = [group.name for group in self.agent_groups]
        if not names or len({*names, GLOBAL_STATE, FOR_HEURISTICS}) < len(names) + 2:
            raise UsageError(
                f"{type(self).__name__} needs agent_groups with distinct names other than "
                f"{GLOBAL_STATE!r}, not {names}."
            )
        shared = {} if self.state_space is None else {GLOBAL_STATE: self.state_space}
        return joint_observation_space(self.agent_groups, shared)

    @property
    def action_space(self) -> Space:
        return Dict({x.name: stacked(x.action_space, x.size) for x in self.agent_groups})

    def reset_agents(self, key: Array) -> tuple[PyTree, dict[str, PyTree]]:
        """Start an episode.

        Args:
            key: a PRNG key.

        Returns:
            The state, and a dict of observations by group.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define reset_agents(key).")

    def step_agents(self, key: Array, state: Any, actions: dict[str, Array]) -> tuple[PyTree, Step]:
        """Take every agent's action.

        Args:
            key: a PRNG key.
            state: as `reset_agents` or the last step gave it.
            actions: `[agents, ...]` actions by group.

        Returns:
            The next state, and a `Step` whose `obs` and `reward` are dicts by group.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step_agents.")

    def team_reward(self, rewards: dict[str, Array]) -> Array:
        """`[]` what counts towards `episode_return` and `eval_return`: the agents' mean."""
        return jnp.concatenate([jnp.ravel(reward) for reward in rewards.values()]).mean()

    def reset(self, key: Array) -> tuple[JointState, PyTree]:
        state, obs = self.reset_agents(key)
        nothing = _reward_space(self.agent_groups).zeros()
        returns = {name: reward.mean() for name, reward in nothing.items()}
        return JointState(state, returns), obs | {FOR_HEURISTICS: nothing}

    def step(self, key: Array, state: JointState, action: Any) -> tuple[JointState, Step]:
        env_state, step = self.step_agents(key, state.env_state, action)
        declared = _reward_space(self.agent_groups)
        if not isinstance(step.reward, dict) or step.reward.keys() != declared.keys():
            raise UsageError(f"step_agents must give a dict with a reward for {list(declared)}.")
        # A group that shares its reward may give it once.
        rewards = {name: zero + step.reward[name] for name, zero in declared.zeros().items()}
        returns = {name: state.returns[name] + rewards[name].mean() for name in rewards}
        each = {f"return/{name}": x for name, x in returns.items() if len(returns) > 1}
        return JointState(env_state, returns), step._replace(
            obs=step.obs | {FOR_HEURISTICS: rewards},
            reward=self.team_reward(rewards),
            info={**step.info, **each},
        )


def _reward_space(groups: tuple[AgentGroup, ...]) -> Dict:
    return Dict({x.name: stacked(Box(-jnp.inf, jnp.inf, ()), x.size) for x in groups})


def joint_observation_space(groups: tuple[AgentGroup, ...], shared: dict[str, Space]) -> Dict:
    """Each group's observations, the agents' rewards, and any entries that belong to none."""
    seen = {x.name: stacked(x.observation_space, x.size) for x in groups}
    return Dict(shared | seen | {FOR_HEURISTICS: _reward_space(groups)})


def agent_rewards(obs: PyTree) -> dict[str, Array]:
    """What each agent earned on the step that led to this joint observation."""
    return obs[FOR_HEURISTICS]


def over_agents(function: Callable[..., Any], size: int | None) -> Callable[..., Any]:
    """A function of one agent's arrays, for a whole group."""
    return jax.vmap(function) if size else function
