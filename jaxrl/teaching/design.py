"""A design: an env, its sensors and a tree of skills. It gives each skill's env, and the policy."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxrl.agents import chain, frozen, random_agent
from jaxrl.core import Agent, Env, Named, Policy, trees
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.env import AgentGroup
from jaxrl.core.multi_agent import joint_observation_space
from jaxrl.core.settings import coerce
from jaxrl.core.spaces import Box, Discrete
from jaxrl.core.stepping.evaluation import figures_of
from jaxrl.errors import UsageError, unknown_name
from jaxrl.teaching import acting, casting, scenarios
from jaxrl.teaching.roles import Crew, Role
from jaxrl.teaching.scenarios import Scenario, listed, with_scenarios
from jaxrl.teaching.sensors import MOST_ENTRIES, Perceptor, Sensor, located, sensing
from jaxrl.teaching.skills import Scenarios, Skill, Task, learned
from jaxrl.teaching.taught import Taught

Trained = Mapping[str, Policy]
Kind = TypeVar("Kind", bound=Taught)


@plain_signature
@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """A hierarchical controller: an env, its sensors, and a tree of skills.

    `jaxrl.run(design)` trains it. Mistakes in it are named when it is built.

    Attributes:
        env: the plant.
        skills: in any order. The one that is no other's child is the top.
        sensors: by default the entries of a dict observation, the env's `sensor_names`, or else the
            whole observation as `obs`.
        perceptors: run in order, each adding sensors. One is a function from the sensors to a dict,
            or an agent or a trained policy that observes them.
        set_points: by sensor, a number or another sensor that an assessment measures it against,
            where no goal or PID says so.
        limits: by sensor, `(low, high)` that an assessment checks, with None for no bound. Neither
            changes the training.
    """

    env: Env
    skills: Sequence[Skill]
    sensors: Sequence[Sensor] = ()
    perceptors: Sequence[Perceptor] = ()
    set_points: Mapping[str, float | str] = dataclasses.field(default_factory=dict, kw_only=True)
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        declared = coerce("sensors", self.sensors, tuple[Sensor, ...])
        several = type(self.perceptors) in (list, tuple)  # a policy is a named tuple
        vars(self).update(
            sensors=located(coerce("env", self.env, Env), declared),
            skills=casting.children_first(coerce("skills", self.skills, tuple[Skill, ...])),
            perceptors=tuple(self.perceptors) if several else (self.perceptors,),
        )
        with _blaming("a sensor or perceptor", [sensor.name for sensor in self.sensors]):
            names = list(self._readings)
        self._check_references(names)
        stand_ins: dict[str, Policy] = {}
        for skill in self.skills:
            with _blaming(f"the skill {skill.name!r}", names):
                stand_ins |= {} if skill.settings is None else {skill.name: self._stand_in(skill)}
                self._try_out(skill, stand_ins)

    def _check_references(self, sensors: list[str]) -> None:
        targets = [x for x in self.set_points.values() if isinstance(x, str)]
        for name in {*self.set_points, *targets, *self.limits} - set(sensors):
            raise unknown_name("sensor", name, sensors)
        for name in (*self.set_points, *self.limits):
            if getattr(self._readings[name], "size", np.inf) > MOST_ENTRIES:
                raise UsageError(f"{name!r} must be an array of at most {MOST_ENTRIES} entries.")
        for name, given in self.limits.items():
            ends = coerce(f"The limits of {name!r}", given, tuple[float | None, ...])
            stated = [x for x in ends if x is not None]
            if len(ends) != 2 or not stated or stated != sorted(stated):
                raise UsageError(f"The limits of {name!r} must be (low, high), not {given!r}.")

    @property
    def top(self) -> Skill:
        return self.skills[-1]

    @property
    def stages(self) -> list[str]:
        """The skills that train, children first."""
        return [skill.name for skill in self.skills if skill.settings is not None]

    def __getitem__(self, name: str) -> Skill:
        by_name = {skill.name: skill for skill in self.skills}
        if name not in by_name:
            raise unknown_name("skill", name, by_name)
        return by_name[name]

    def env_for(self, name: str, trained: Trained | None = None) -> Env:
        """Build the env that a skill learns in.

        Args:
            name: the skill.
            trained: the policies of the skills below it, by name.

        Returns:
            The env, with the skill's teacher and scenarios.
        """
        taught = self.taught(Taught, name, self._agent(self[name], trained or {}, learning=True))
        return with_scenarios(taught, self.scenarios_of(name, self[name].scenarios))

    def policy(self, trained: Trained | None = None) -> Policy:
        """Join the skills into one policy.

        Args:
            trained: the policy of each skill that trains, by name.

        Returns:
            A policy for the design's env.
        """
        return self._from_obs(acting.Child(self._agent(self.top, trained or {})), {})

    def untrained(self) -> Trained:
        """Stand-ins for the policies, to build and check things with before training."""
        return {name: self._stand_in(self[name]) for name in self.stages}

    def _stand_in(self, skill: Skill) -> Policy:
        role, tuned = self._role(skill), not skill.is_network and (skill.settings or {})["agent"]
        agent = tuned or random_agent(role.action_space)
        view = role.observation_space(self._sensors_of(skill.name)).zeros()
        return Policy(agent, agent.init(jax.random.key(0), {"obs": view}))

    def judged(self, name: str, trained: Trained) -> Agent:
        """A skill's agent, which writes its verdicts too."""
        return self._agent(self[name], trained, judged=True)

    def taught(self, kind: type[Kind], name: str, agent: Agent) -> Kind:
        """A skill's agent around the env."""
        role, points = self._role(self[name]), self._set_points(name)
        sensors = self._sensors_of(name)
        seen, team = role.observation_space(sensors), tuple[Any, ...]()
        if isinstance(role, Crew):
            own = role.member_spaces(sensors)
            team = tuple(
                AgentGroup(n, k, own[n], role.members[n].action_space) for n, k in role.sizes
            )
            seen = joint_observation_space(team, {})
        policy, bounds = self._from_obs(agent, points), casting.bounds_of(self.sensors)
        can_succeed = self._can_succeed(self[name])
        return kind(self.env, policy, points, bounds, seen, role.action_space, can_succeed, team)

    def scenarios_of(self, name: str, given: Scenarios) -> Scenarios:
        """These scenarios, drawing at random any set-point that they leave out."""
        planners = self._planners_above(name)
        if not planners:
            return given
        each = tuple(
            Scenario(
                x.name,
                **{p.name: _random(p) for p in planners if p.name not in x.settings} | x.settings,
            )
            for x in listed(given) or [Scenario("usual")]
        )
        if isinstance(given, scenarios.Lessons):
            return dataclasses.replace(given, scenarios=each)
        return each

    def _try_out(self, skill: Skill, untrained: Trained) -> None:
        for child in skill.children[:-1] if skill.kind == "order" else ():
            if not self._can_succeed(self[child]):
                raise UsageError(f"{child!r} can never succeed, so it would never hand over.")
        parents = [x for x in self.skills if skill.name in x.children]
        told = {(*[x] * (x.kind == "planner"), *self._planners_above(x.name)) for x in parents}
        if len(told) > 1 and skill.is_network and skill.kind != "order":
            raise UsageError(
                "It is used with and without a planner's set-point. Make it two skills."
            )
        taught = self.taught(Taught, skill.name, self._agent(skill, untrained, judged=True))
        figures_of(taught)
        if skill.settings is not None or listed(skill.scenarios):
            with_scenarios(taught, self.scenarios_of(skill.name, skill.scenarios))

    def _agent(
        self, skill: Skill, trained: Trained, *, judged: bool = False, learning: bool = False
    ) -> Agent:
        in_order = skill.kind == "order"
        children = [self._agent(self[name], trained, judged=in_order) for name in skill.children]
        if in_order:
            return acting.in_turn(children, skill.repeat)
        role, space, number = self._role(skill), self.env.action_space, self.skills.index(skill)
        parts: list[Agent] = [acting.Viewing(role)]
        if not learning:
            parts.append(acting.Deciding(_decider(skill, trained), role.action_space))
        if judged or learning:
            parts.append(acting.Judging(role))
        if skill.kind == "selector":
            return chain(*parts, acting.choosing(children))
        command = acting.Commanding(role, space, number, skill.name if children else None)
        return chain(*parts, command, *map(acting.Child, children))

    def _from_obs(self, agent: Agent, set_points: Named) -> Policy:
        whole = sensing(self.env, tuple(self.sensors), self.perceptors, agent)
        inputs = {"obs": self.env.observation_space.zeros(), "set_points": set_points}
        return Policy(whole, whole.init(jax.random.key(0), inputs | {"looking": True}))

    def _role(self, skill: Skill) -> Role:
        return casting.role_of(skill, self.env, self.sensors)

    def _can_succeed(self, skill: Skill) -> bool:
        if skill.kind == "order":
            return not skill.repeat and self._can_succeed(self[skill.children[-1]])
        return self._role(skill).can_succeed

    @functools.cached_property
    def _readings(self) -> Named:
        """Zeros in the shape of each sensor."""
        agent = sensing(self.env, tuple(self.sensors), self.perceptors)

        def read(key: jax.Array) -> Named:
            inputs = {"obs": self.env.observation_space.zeros()}
            variables = agent.init(key, inputs)
            return agent.step(variables, variables.initial_carry, inputs, key)[1]["sensors"]

        return trees.zeros_like(jax.eval_shape(read, jax.random.key(0)))

    def _sensors_of(self, name: str) -> Named:
        return self._readings | self._set_points(name)

    def planned_for(self, name: str) -> set[str]:
        """The sensors that planners write for a skill."""
        return {planner.name for planner in self._planners_above(name)}

    def _planners_above(self, name: str) -> list[Skill]:
        below, planners = {name}, []
        for skill in self.skills:
            if below & set(skill.children):
                below.add(skill.name)
                planners += [skill] * (skill.kind == "planner")
        return planners

    def _set_points(self, name: str) -> Named:
        def command(planner: Skill) -> Any:
            role, sensors = self._role(planner), self._sensors_of(planner.name)
            return jax.eval_shape(
                lambda x: role.command(role.sense(x), role.action_space.zeros()), sensors
            )

        return {
            planner.name: trees.zeros_like(command(planner))
            for planner in self._planners_above(name)
        }


def _decider(skill: Skill, trained: Trained) -> Agent:
    if skill.controller is None and skill.name not in trained:
        raise UsageError(f"The skill {skill.name!r} has not been trained: pass its policy by name.")
    return skill.controller or frozen(trained[skill.name])


def _random(planner: Skill) -> scenarios.Draw:
    space = planner.teacher.action_space
    if planner.teacher.act is None and isinstance(space, Discrete):
        return scenarios.one_of(*range(space.n))
    if planner.teacher.act is None and isinstance(space, Box) and space.is_bounded:
        return scenarios.uniform(space.low, space.high)
    raise UsageError(
        f"Say which set-points to train on, as in Scenario('a', {planner.name}=uniform(0, 1))."
    )


@contextlib.contextmanager
def _blaming(part: str, sensors: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except (UsageError, TypeError) as error:
        raise UsageError(f"In {part}: {error}") from error
    except KeyError as error:
        raise UsageError(f"In {part}: {unknown_name('sensor', error.args[0], sensors)}") from error


@plain_signature
def teach(
    env: Env,
    teacher: Task,
    *,
    sensors: Sequence[Sensor] = (),
    perceptors: Sequence[Perceptor] = (),
    scenarios: Scenarios = (),
) -> Env:
    """Apply a teacher to an env, outside any design.

    Args:
        env: the environment.
        teacher: a `Teacher`, or just its goal.
        sensors: as in a `Design`.
        perceptors: as in a `Design`.
        scenarios: those to train on: a list to mix, or `lessons`.

    Returns:
        An env for any learner.
    """
    skill = learned("skill", teacher, scenarios=scenarios)
    return Design(env, [skill], sensors, perceptors).env_for("skill")
