"""A multi-agent env whose right answers are known."""

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import Step, spaces


class Signals(jaxrl.MultiAgentEnv):
    """Each of a crew of two earns 1 for naming its cue, the second in reverse. A third action is
    illegal. A lone boss earns 1 for naming the first one's cue, which only `state` shows.

    Attributes:
        delayed: cues show at the start only, and only the last step pays.
    """

    masked: bool = True
    delayed: bool = False
    length: int = 1
    state_space = spaces.Discrete(2)

    @property
    def max_steps(self):
        return self.length

    @property
    def agent_groups(self):
        mask = {"action_mask": spaces.Box(0, 1, (3,), bool)} if self.masked else {}
        return (
            jaxrl.AgentGroup(
                "crew", 2, spaces.Dict(mask, cue=spaces.Discrete(2)), spaces.Discrete(3)
            ),
            jaxrl.AgentGroup("boss", None, spaces.Box(0, 1, (1,)), spaces.Discrete(2)),
        )

    def observe(self, cues, time):
        mask = {"action_mask": jnp.array([[True, True, False]] * 2)} if self.masked else {}
        crew = mask | {"cue": cues * ((time == 0) | (not self.delayed))}
        return {"crew": crew, "boss": jnp.ones(1), "state": cues[0]}

    def reset_agents(self, key):
        cues = jax.random.randint(key, (2,), 0, 2)
        return (cues, jnp.int32(0)), self.observe(cues, 0)

    def step_agents(self, key, state, actions):
        cues, time = state[0], state[1] + 1
        pays = (time == self.length) | (not self.delayed)
        crew = pays * (actions["crew"] == cues ^ jnp.arange(2))
        crew -= 100.0 * self.masked * (actions["crew"] == 2)
        rewards = {"crew": crew, "boss": pays * (actions["boss"] == cues[0])}
        return (cues, time), Step(self.observe(cues, time), rewards, time == self.length, False)
