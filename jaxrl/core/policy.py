"""An agent with its variables: the thing that acts in an env."""

from typing import Any, NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import feedback, trees
from jaxrl.core.agent import Agent, Named, Variables, outline
from jaxrl.core.env import Env
from jaxrl.core.struct import PyTree
from jaxrl.errors import UsageError


class Policy(NamedTuple):
    """An agent that writes `action`, with its variables. A pytree, so it passes through `jit`.

    Attributes:
        agent: the agent, with any normaliser.
        variables: its weights and statistics.
    """

    agent: Agent
    variables: Variables = Variables()

    def __repr__(self) -> str:
        if not (isinstance(self.agent, Agent) and isinstance(self.variables, Variables)):
            return f"Policy{tuple(self)}"  # a prefix tree, such as the axes of a vmap
        return f"Policy({outline(self.agent)}, {trees.amount(self.variables.params, 'parameters')})"

    @property
    def initial_carry(self) -> PyTree:
        """The recurrent state to pass to `act` at the start of an episode."""
        return self.variables.initial_carry

    def act(
        self,
        carry: PyTree,
        obs: PyTree,
        key: Array | None = None,
        *,
        greedy: bool = True,
        reward: ArrayLike = 0.0,
    ) -> tuple[PyTree, PyTree]:
        """Choose an action.

        Args:
            carry: the recurrent state, which starts as `initial_carry`.
            obs: one observation, without a batch axis.
            key: a PRNG key, which only sampling needs.
            greedy: take the most likely action, rather than sampling.
            reward: what the previous action earned. Only a policy such as `dt`'s reads it.

        Returns:
            The next carry and the action.
        """
        if key is None and not greedy:
            raise UsageError("Sampling an action needs a key: pass one, or leave greedy=True.")
        key = jax.random.key(0) if key is None else key
        carry, writes = self.step(feedback.with_reward(carry, reward), obs, key, greedy=greedy)
        return carry, writes["action"]

    def step(self, carry: PyTree, obs: PyTree, key: Array, **options: Any) -> tuple[PyTree, Named]:
        """Choose an action, and keep all that the agent computed on the way.

        Args:
            carry: the recurrent state, which starts as `initial_carry`.
            obs: one observation, without a batch axis.
            key: a PRNG key.
            **options: further inputs for every part of the agent, such as `greedy=True`.

        Returns:
            The next carry and the agent's writes, such as `action` and `log_prob`.
        """
        carry, writes = self.agent.step(self.variables, carry, {"obs": obs, **options}, key)
        if "action" not in writes:
            raise UsageError(
                f"A policy's agent must write 'action', but this one writes {sorted(writes)}. "
                "jaxrl.agents.acting(agent, action_space) draws one from a 'dist'."
            )
        return feedback.with_action(carry, writes["action"]), writes


def as_policy(policy: Policy | Agent, env: Env) -> Policy:
    """A bare agent, such as a heuristic, with fresh variables; a policy as it is."""
    if isinstance(policy, Policy):
        return policy
    return Policy(policy, policy.init(jax.random.key(0), {"obs": env.observation_space.zeros()}))
