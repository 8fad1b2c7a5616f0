"""Skills as agents. Training and deployment run the same ones, so they cannot drift apart.

Each reads `sensors` and writes `action`, and `skill`, the number of the skill that acted. Under
the option `looking` nothing decides, and only the `view` and the `verdict` mean anything. With
`settling` too, the last decision is judged for good, because the next may come much later.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents import chain, select, stateless
from jaxrl.core import Agent, Named, PyTree, Variables, trees
from jaxrl.core.spaces import Box, Dict, Discrete, Space
from jaxrl.errors import UsageError
from jaxrl.teaching.goals import Verdict
from jaxrl.teaching.roles import Role
from jaxrl.teaching.sensors import add

_HANDED_DOWN = ("sensors", "greedy", "looking", "settling", "reward")


class _Around(Agent):
    """An agent around another, whose variables are its own."""

    agent: Agent

    def inner_inputs(self, inputs: Named) -> Named:
        raise NotImplementedError

    def init(self, key: Array, inputs: Named) -> Variables:
        return self.agent.init(key, self.inner_inputs(inputs))


class Child(_Around):
    """Keeps a skill's working names from its parent's, and those from it."""

    writes: tuple[str, ...] = ("action", "skill")

    def inner_inputs(self, inputs: Named) -> Named:
        return {name: inputs[name] for name in _HANDED_DOWN if name in inputs}

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        carry, writes = self.agent.step(variables, carry, self.inner_inputs(inputs), key)
        return carry, {name: writes[name] for name in self.writes}


class Viewing(Agent):
    role: Role

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        seen = self.role.sense(inputs["sensors"])
        writes = {"seen": seen, "view": self.role.view(seen), "sensed": inputs["sensors"]}
        if inputs.get("looking"):
            writes["decision"] = self.role.action_space.zeros()
        return carry, writes


class Deciding(_Around):
    """A policy or a controller, which observes the `view`."""

    space: Space

    def inner_inputs(self, inputs: Named) -> Named:
        return {"obs": inputs["view"], "greedy": inputs.get("greedy", True)}

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        if inputs.get("looking"):
            return carry, {}
        carry, writes = self.agent.step(variables, carry, self.inner_inputs(inputs), key)
        if "action" not in writes:
            raise UsageError(f"Its controller must write 'action', not only {sorted(writes)}.")
        return carry, {"decision": fitted(writes["action"], self.space)}


class Judging(Agent):
    """Writes the verdict on the skill's last decision, now that the sensors show what followed."""

    role: Role

    def init(self, key: Array, inputs: Named) -> Variables:
        nothing_yet = jnp.bool_(False), self.role.action_space.zeros()
        return Variables(
            initial_carry=(trees.strongly_typed(self.role.initial_memory), *nothing_yet)
        )

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        memory, has_acted, last = carry
        reward = jnp.asarray(inputs.get("reward", 0), jnp.float32)
        after, verdict, shares = self.role.judge(memory, inputs["seen"], last, reward)
        judged = trees.cast_like(after, memory), verdict, shares
        idle = memory, *jax.tree.map(jnp.zeros_like, judged[1:])
        memory, verdict, shares = trees.where(has_acted, judged, idle)
        carry = memory, jnp.bool_(not inputs.get("settling")), inputs["decision"]
        return carry, {"verdict": verdict, "shares": shares}


class Commanding(Agent):
    """Sends a decision to the env or, as a sensor of the name `tells`, to other skills."""

    role: Role
    space: Space
    number: int
    tells: str | None = None

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        command = self.role.command(inputs["seen"], inputs["decision"])
        if self.tells is None:
            return carry, {"action": fitted(command, self.space), "skill": jnp.int32(self.number)}
        return carry, {"sensors": add(inputs["sensors"], [(self.tells, command)])}


def fitted(action: PyTree, space: Space) -> PyTree:
    """The action in the space's shape and dtype, and within its bounds."""
    if isinstance(space, Dict):
        if not isinstance(action, dict) or set(action) != set(space):
            raise UsageError(f"Its action must be a dict with the keys {list(space)}.")
        return {name: fitted(action[name], part) for name, part in space.items()}
    like = space.zeros()
    action = jnp.asarray(action)
    is_float = jnp.issubdtype(action.dtype, jnp.floating)
    if action.size != like.size or (is_float and not isinstance(space, Box)):
        raise UsageError(
            f"Its action is {action.dtype}{list(action.shape)}, which is not in {space}."
        )
    action = action.reshape(like.shape)
    if isinstance(space, Box):
        action = jnp.clip(action, space.low, space.high)
    if isinstance(space, Discrete):
        action = jnp.clip(action.astype(like.dtype), 0, space.n - 1)
    return action.astype(like.dtype)


def _as_told(inputs: Named) -> Named:
    return {"choice": inputs["choice"]}


def _chosen_by_decision(inputs: Named) -> Named:
    return {"choice": inputs["decision"]}


def choosing(children: list[Agent]) -> Agent:
    """The child whose number is the selector's decision acts."""
    among = select(stateless(_as_told), tuple(map(Child, children)))
    has_goals = trees.find(children, InOrder) is not None
    return chain(stateless(_chosen_by_decision), Settling(among) if has_goals else among)


class _Numbering(_Around):
    """Remembers the number of one of the children that its agent selects among."""

    def inner_inputs(self, inputs: Named) -> Named:
        return inputs | {"choice": jnp.zeros((), jnp.int32)}

    def init(self, key: Array, inputs: Named) -> Variables:
        own = super().init(key, inputs)
        return own._replace(initial_carry=(jnp.zeros((), jnp.int32), own.initial_carry))


class Settling(_Numbering):
    """The child that acted last sees what came of that, whichever acts now."""

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        (last, memory), own = carry, variables._replace(initial_carry=variables.initial_carry[1])
        settling = inputs | {"choice": last, "looking": True, "settling": True}
        memory, writes = self.agent.step(own, memory, settling, key)
        if not inputs.get("settling"):
            memory, writes = self.agent.step(own, memory, inputs, key)
        return (writes["choice"], memory), writes


class InOrder(_Numbering):
    """Each child acts until its verdict is a success. The last one's is the whole's."""

    count: int
    repeat: bool

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        (stage, memory), fresh = carry, variables.initial_carry[1]
        own = variables._replace(initial_carry=fresh)
        looking = inputs | {"choice": stage, "looking": True}
        verdict: Verdict = self.agent.step(own, memory, looking, key)[1]["verdict"]
        finished = verdict.success & (stage == self.count - 1)
        stage += verdict.success & ~finished
        if self.repeat:
            stage, memory = trees.where(finished, variables.initial_carry, (stage, memory))
        memory, writes = self.agent.step(own, memory, inputs | {"choice": stage}, key)
        verdict = verdict._replace(success=finished & (not self.repeat))
        whole = {"verdict": verdict, "shares": {}, "view": {}, "sensed": inputs["sensors"]}
        return (stage, memory), writes | whole


def in_turn(children: list[Agent], repeat: bool) -> Agent:
    judged = tuple(Child(child, ("action", "skill", "verdict")) for child in children)
    return InOrder(select(stateless(_as_told), judged), len(children), repeat)
