"""A sequence of tasks."""

import dataclasses
from collections.abc import Sequence

from jaxrl.core import Env, trees
from jaxrl.core.settings import coerce
from jaxrl.core.spaces import Box
from jaxrl.data.fitting import leaves_of
from jaxrl.errors import UsageError

_MOST_TASKS = 100


@dataclasses.dataclass(frozen=True, eq=False)
class Tasks:
    """Envs to learn in order. All have the same shape of observation, and the same actions.

    Attributes:
        envs: from 2 to 100 envs.
        names: for tables and plots; by default the tasks' numbers, from 1.
        tests: the env that each task is scored in; by default its own.
        score: an episode metric, such as `success`, to score by in place of the return.
    """

    envs: Sequence[Env]
    names: Sequence[str] = ()
    tests: Sequence[Env] = ()
    score: str | None = None

    def __post_init__(self) -> None:
        envs = coerce("A task", self.envs, tuple[Env, ...])
        if not 2 <= len(envs) <= _MOST_TASKS:
            raise UsageError(f"A sequence needs 2 to {_MOST_TASKS} tasks, but has {len(envs)}.")
        vars(self).update(
            envs=envs,
            names=coerce("names", self.names, tuple[str, ...])
            or tuple(str(n + 1) for n in range(len(envs))),
            tests=coerce("A test", self.tests, tuple[Env, ...]) or envs,
        )
        for kind in ("names", "tests"):
            if (count := len(getattr(self, kind))) != len(envs):
                raise UsageError(f"There are {len(envs)} tasks but {count} {kind}.")
        for name, env in zip([*self.names] * 2, (*envs, *self.tests), strict=True):
            _require_alike(envs[0], env, f"task {name}")

    def __len__(self) -> int:
        return len(self.envs)


def _require_alike(first: Env, env: Env, name: str) -> None:
    obs = first.observation_space.zeros(), env.observation_space.zeros()
    problems = [f"obs{x}" for x in trees.differences(*obs, "the first task", name)]
    theirs = leaves_of(env.observation_space, "obs")
    for path, space in leaves_of(first.observation_space, "obs").items():
        other = theirs.get(path)
        # The number of choices sets a network's width, though the arrays look alike.
        if not (isinstance(space, Box) and isinstance(other, Box)) and space != other:
            problems.append(f"{path} is {space} in the first task but {other} in {name}")
    if str(env.action_space) != str(first.action_space):
        problems.append(f"{name} acts in {env.action_space} and the first in {first.action_space}")
    if problems:
        raise UsageError(f"One policy must fit every task, but {problems[0]}.")
