"""The kinds of skill that a design is made of. A skill refers to others by name."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from jaxrl.agents import tunable
from jaxrl.agents.features import Encode
from jaxrl.core import Agent, Named, Policy, trees
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError
from jaxrl.teaching.goals import Goal
from jaxrl.teaching.scenarios import Lessons, Scenario, listed
from jaxrl.teaching.sensors import as_agent
from jaxrl.teaching.teacher import Teacher

Controller = Callable[[Named], Any] | Agent | Policy
Scenarios = Scenario | Sequence[Scenario] | Lessons
Task = Teacher | Goal | None


@dataclasses.dataclass(frozen=True, eq=False)
class Skill:
    """Build one with `learned`, `programmed`, `selector`, `in_order`, `planner` or `team`.

    Attributes:
        name: its name in the design.
        children: the names of the skills that it directs.
        controller: decides for it, if it is not trained.
        settings: of the run that trains it, such as `learner` and `steps`; None if none does.
    """

    name: str
    kind: Literal["action", "selector", "order", "planner", "team"]
    teacher: Teacher
    children: tuple[str, ...] = ()
    controller: Agent | None = None
    scenarios: Scenarios = ()
    settings: Mapping[str, Any] | None = None
    is_network: bool = True
    members: tuple[tuple[str, Teacher, int | None], ...] = ()
    repeat: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise UsageError(
                f"The skill {self.name!r} needs a plain lower-case name, such as warm_up."
            )
        if self.kind in ("selector", "order") and not self.children:
            raise UsageError(f"The skill {self.name!r} needs at least one child.")
        listed(self.scenarios)


def _teacher(task: Task) -> Teacher:
    return (
        Teacher(task)
        if task is None or isinstance(task, Goal)
        else coerce("teacher", task, Teacher)
    )


def _names(children: Sequence[str]) -> tuple[str, ...]:
    if any(isinstance(child, Skill) for child in coerce("children", children, tuple)):
        raise UsageError("Refer to a child by its name, and list it among the design's skills.")
    return coerce("A child's name", children, tuple[str, ...])


def learned(
    name: str, teacher: Task = None, *, scenarios: Scenarios = (), **settings: Any
) -> Skill:
    """A network that learns its teacher's task.

    Args:
        name: the skill's name, in lower case.
        teacher: a `Teacher`, or just its goal.
        scenarios: those to train on: a list to mix, or `lessons`.
        **settings: `learner`, by default `"ppo"`, and the settings of `jaxrl.run`, such as `steps`.

    Returns:
        The skill.
    """
    settings = {"learner": "ppo"} | settings
    return Skill(name, "action", _teacher(teacher), scenarios=scenarios, settings=settings)


@plain_signature
def programmed(
    name: str,
    controller: Controller,
    teacher: Task = None,
    *,
    tune: Sequence[str] = (),
    scale: Literal["log", "linear"] = "log",
    scenarios: Scenarios = (),
    **settings: Any,
) -> Skill:
    """A controller, such as `pid` or `mpc`. Its observation is the dict of sensors, unscaled.

    Args:
        name: the skill's name, in lower case.
        controller: an agent, a policy, or a function from the sensors to an action. A learner's
            policy sees the sensors as a learned skill does.
        teacher: a `Teacher`, or just its goal.
        tune: float fields of the agent that `es` tunes for the teacher's reward.
        scale: on the `log` scale they change by factors, and on the `linear` one by sums.
        scenarios: those to tune and assess it on.
        **settings: those of `es` and of `jaxrl.run`, such as `steps`.

    Returns:
        The skill.
    """
    agent = as_agent(controller, "action")
    is_network = isinstance(controller, Policy) and trees.find(controller, Encode) is not None
    skill = Skill(name, "action", _teacher(teacher), scenarios=scenarios, is_network=is_network)
    if tune:
        tuning = {
            "learner": "es",
            "agent": tunable(agent, coerce("tune", tune, tuple), scale=scale),
        }
        return dataclasses.replace(skill, settings=tuning | settings)
    if settings:
        raise UsageError(f"{min(settings)} is for training, but {name!r} has no gains to tune.")
    return dataclasses.replace(skill, controller=agent)


def _directing(name: str, teacher: Task, rule: Controller | None, options: Any) -> Skill:
    if rule is None:
        return learned(name, teacher, **options)
    return programmed(name, rule, teacher, **options)


@plain_signature
def selector(
    name: str,
    children: Sequence[str],
    teacher: Task = None,
    *,
    rule: Controller | None = None,
    **options: Any,
) -> Skill:
    """A skill that picks, on every step, the child that acts.

    An idle child's recurrent state stands still.

    Args:
        name: the skill's name, in lower case.
        children: the names of the skills to pick from.
        teacher: a `Teacher`, or just its goal.
        rule: a controller that gives a child's index. Without one, a network learns to pick.
        **options: those of `programmed` if there is a rule, and otherwise those of `learned`.

    Returns:
        The skill.
    """
    skill = _directing(name, teacher, rule, options)
    if skill.teacher.action_space or skill.teacher.act:
        raise UsageError(f"The action of {name!r} is a child's index: drop action_space and act.")
    return dataclasses.replace(skill, kind="selector", children=_names(children))


def planner(
    name: str, executor: str, teacher: Teacher, *, rule: Controller | None = None, **options: Any
) -> Skill:
    """A skill that gives set-points to another.

    The executor may be any skill. One that learns does so first, on set-points that its scenarios
    give under this name; by default, on the planner's random actions.

    Args:
        name: the skill's name, which is also the sensor in which the executor sees the set-points.
        executor: the name of the skill that follows them.
        teacher: a `Teacher` whose `action_space` is that of the set-points.
        rule: a controller that gives them. Without one, a network learns to.
        **options: those of `programmed` if there is a rule, and otherwise those of `learned`.

    Returns:
        The skill.
    """
    skill = _directing(name, teacher, rule, options)
    if skill.teacher.action_space is None:
        raise UsageError(f"The teacher of {name!r} needs an action_space: that of its set-points.")
    return dataclasses.replace(skill, kind="planner", children=_names([executor]))


def in_order(
    name: str, children: Sequence[str], *, repeat: bool = False, scenarios: Scenarios = ()
) -> Skill:
    """A skill whose children act in turn, each until its teacher sees success.

    Args:
        name: the skill's name, in lower case.
        children: their names, in order.
        repeat: start again after the last, rather than succeed.
        scenarios: those to assess it on.

    Returns:
        The skill.
    """
    teacher = Teacher(sees=())
    return Skill(name, "order", teacher, _names(children), scenarios=scenarios, repeat=repeat)


@plain_signature
def team(
    name: str,
    members: Mapping[str, Task],
    *,
    sizes: Mapping[str, int] | None = None,
    coach: Task = None,
    **options: Any,
) -> Skill:
    """Members that all act on every step and learn together, each from its own teacher.

    Args:
        name: the skill's name, in lower case.
        members: each member's teacher, by its name in the env's dict of actions.
        sizes: makes a name a group of this many, who share one policy: a population.
        coach: sees every sensor and the dict of all actions, which its `act` may edit. Its reward
            is a bonus for all, or a dict of bonuses by name. It can end the episode.
        **options: those of `learned`.

    Returns:
        The skill.
    """
    sizes = sizes or {}
    if not members or sizes.keys() - members.keys():
        raise UsageError(f"The team {name!r} needs members, and a teacher for each name in sizes.")
    each = tuple(
        (member, _teacher(task), coerce(f"{member}'s size", sizes.get(member), Count | None))
        for member, task in members.items()
    )
    return dataclasses.replace(learned(name, coach, **options), kind="team", members=each)
