"""A teacher bound to the sensors and actions of a design: a single skill's role, or a team's."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Named, PyTree, Struct, trees
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.core.multi_agent import over_agents
from jaxrl.core.spaces import Box, Dict, Discrete, MultiDiscrete, Space, stacked
from jaxrl.errors import UsageError, unknown_name
from jaxrl.teaching.goals import Verdict
from jaxrl.teaching.sensors import BUILT_IN
from jaxrl.teaching.teacher import Teacher


class Role(Struct):
    """What a skill observes, passes on and earns. All but `sense` read what `sense` gives."""

    teacher: Teacher
    action_space: Space

    @property
    def initial_memory(self) -> PyTree:
        return self.teacher.initial_memory

    @property
    def can_succeed(self) -> bool:
        return self.teacher.can_succeed

    def sense(self, sensors: Named) -> Any:
        return self.teacher.sense(sensors)

    def view(self, seen: Any) -> Named:
        raise NotImplementedError

    def observation_space(self, sensors: Named) -> Dict:
        """That of `view`, given an example of the sensors."""
        raise NotImplementedError

    def command(self, seen: Any, action: PyTree) -> PyTree:
        return self.teacher.command(seen, action)

    def judge(
        self, memory: PyTree, seen: Any, action: PyTree, reward: Array
    ) -> tuple[PyTree, Verdict, Named]:
        """The memory, the verdict and, for a team, each member's reward."""
        return *self.teacher.judge(memory, seen, action, reward), {}


class Solo(Role):
    """One decider.

    Attributes:
        bounds: `[2, ...]` for each sensor that is mapped to [-1, 1].
        spaces: the declared spaces of sensors, by which a network tells choices from numbers.
        is_network: then the built-in sensors are hidden, unless the teacher names them.
        inherits_mask: the skill acts on the env directly, so the env's mask is its own.
    """

    bounds: dict[str, Array]
    spaces: Dict
    is_network: bool
    inherits_mask: bool

    def view(self, seen: Named) -> Named:
        hidden = ("action_mask", *((*BUILT_IN, FOR_HEURISTICS) if self.is_network else ()))
        sees = (
            [n for n in seen if n not in hidden] if self.teacher.sees is None else self.teacher.sees
        )
        obs = {}
        for name in sees:
            if name not in seen:
                raise unknown_name("sensor", name, seen)
            obs[name] = jax.tree.map(jnp.asarray, seen[name])
            if name in self.bounds and self.is_network:
                low, high = self.bounds[name]
                if low.shape not in ((), obs[name].shape):
                    raise UsageError(
                        f"{name!r} has the shape {obs[name].shape}, unlike its bounds."
                    )
                obs[name] = 2 * (obs[name] - low) / (high - low) - 1
        if self.teacher.mask:
            if not isinstance(self.action_space, Discrete | MultiDiscrete):
                raise UsageError(f"A mask needs discrete actions, not {self.action_space}.")
            mask = jnp.asarray(self.teacher.mask(seen), bool)
            if mask.shape != (self.action_space.num_options,):
                raise UsageError(
                    f"Its mask has the shape {mask.shape}, unfit for {self.action_space}."
                )
            return obs | {"action_mask": mask}
        inherits = self.inherits_mask and "action_mask" in seen
        return obs | {"action_mask": seen["action_mask"]} if inherits else obs

    def observation_space(self, sensors: Named) -> Dict:
        return space_like(jax.eval_shape(lambda x: self.view(self.sense(x)), sensors), self.spaces)


def space_like(example: PyTree, declared: Space | None = None) -> Any:
    """Unbounded numbers of the example's shapes, but choices where those are `declared`."""
    if isinstance(example, Mapping):
        known = declared if isinstance(declared, Dict) else Dict()
        return Dict({name: space_like(x, known.get(name)) for name, x in example.items()})
    is_choice = isinstance(declared, Discrete | MultiDiscrete)
    if declared and is_choice and not trees.differences(example, declared.zeros(), "", ""):
        return declared
    return Box(-np.inf, np.inf, example.shape, example.dtype)


def unstacked(space: Space, count: int | None, what: str) -> Space:
    """Undo `stacked`."""
    if count is None:
        return space
    if isinstance(space, Dict):
        return Dict({name: unstacked(part, count, what) for name, part in space.items()})
    if isinstance(space, MultiDiscrete) and space.nvec == space.nvec[:1] * count:  # type: ignore[operator]
        return Discrete(space.nvec[0])
    if isinstance(space, Box) and space.shape[:1] == (count,):
        return Box(space.low.min(0), space.high.max(0), space.shape[1:], space.dtype)
    raise UsageError(f"{what} is {space}, but a group of {count} needs a like row for each member.")


class Crew(Role):
    """Members that all act on every step. Its `teacher` is their coach.

    A member's sensors are the shared ones, and the entries of the one that bears its name. In a
    group, each has its own row of that, and its number as `member`.
    """

    members: dict[str, Solo]
    sizes: tuple[tuple[str, int | None], ...]

    def _each(self, method: str, *arguments: Mapping[str, Any]) -> Named:
        """A method of each member's role, on its entry of each argument."""
        results = {}
        for name, size in self.sizes:
            call = getattr(self.members[name], method)
            results[name] = over_agents(call, size)(*(x[name] for x in arguments))
        return results

    def _shared_out(self, shared: PyTree) -> Named:
        return {name: trees.repeat(shared, size) if size else shared for name, size in self.sizes}

    def _sensors_of_members(self, sensors: Named) -> Named:
        each = self._shared_out(sensors)
        for name, size in self.sizes:
            own = {name: sensors[name]} if name in sensors else {}
            own |= sensors[name] if isinstance(sensors.get(name), dict) else {}
            each[name] = each[name] | own | ({"member": jnp.arange(size)} if size else {})
        return each

    @property
    def initial_memory(self) -> PyTree:
        own = {n: self._shared_out(role.initial_memory)[n] for n, role in self.members.items()}
        return self.teacher.initial_memory, own

    @property
    def can_succeed(self) -> bool:
        return self.teacher.can_succeed or any(r.can_succeed for r in self.members.values())

    def sense(self, sensors: Named) -> tuple[Named, Named]:
        return self.teacher.sense(sensors), self._each("sense", self._sensors_of_members(sensors))

    def view(self, seen: tuple[Named, Named]) -> Named:
        return self._each("view", seen[1])

    def member_spaces(self, sensors: Named) -> dict[str, Dict]:
        """What one member of each name observes."""

        def first(sensors: Named) -> Named:
            each = self._sensors_of_members(sensors)
            return {
                n: jax.tree.map(lambda x: x[0], each[n]) if k else each[n] for n, k in self.sizes
            }

        examples = jax.eval_shape(first, sensors)
        return {name: role.observation_space(examples[name]) for name, role in self.members.items()}

    def observation_space(self, sensors: Named) -> Dict:
        own = self.member_spaces(sensors)
        return Dict({name: stacked(own[name], size) for name, size in self.sizes})

    def command(self, seen: tuple[Named, Named], action: Named) -> PyTree:
        return self.teacher.command(seen[0], self._each("command", seen[1], action))

    def judge(
        self, memory: PyTree, seen: tuple[Named, Named], action: Named, reward: Array
    ) -> tuple[PyTree, Verdict, Named]:
        judged = self._each("judge", memory[1], seen[1], action, self._shared_out(reward))
        coach_memory, coached, bonuses = self._coached(memory[0], seen[0], action, reward)
        verdicts = {name: verdict for name, (_, verdict, _) in judged.items()}
        shares = {n: (verdicts[n].reward + bonuses[n]).astype(jnp.float32) for n in verdicts}
        met = [verdicts[n].success.all() for n, role in self.members.items() if role.can_succeed]
        failure = jnp.array([coached.failure, *(v.failure.any() for v in verdicts.values())]).any()
        success = (coached.success | jnp.array(met or False).all()) & ~failure
        mean = jnp.concatenate([jnp.ravel(share) for share in shares.values()]).mean()
        memory = coach_memory, {name: own for name, (own, _, _) in judged.items()}
        return memory, Verdict(mean, success, failure), shares

    def _coached(
        self, memory: PyTree, seen: Named, action: Named, reward: Array
    ) -> tuple[PyTree, Verdict, Named]:
        """The coach's reward is a bonus for all, or a dict with one for each name."""
        coach = self.teacher
        given = coach.reward(seen, action, reward) if coach.reward else None if coach.goal else 0.0
        each = given if isinstance(given, dict) else {}
        for name in each.keys() - self.members.keys():
            raise unknown_name("member", name, self.members)
        if given is not None:
            coach = coach.replace(reward=lambda *_: 0.0 if isinstance(given, dict) else given)
        memory, verdict = coach.judge(memory, seen, action, reward)
        return memory, verdict, {name: verdict.reward + each.get(name, 0) for name in self.members}
