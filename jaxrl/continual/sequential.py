"""A whole sequence as one pure function, which `jit` compiles and `vmap` sweeps."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.continual import scores
from jaxrl.continual.method import Method, Place
from jaxrl.continual.scores import Scores
from jaxrl.continual.tasks import Tasks
from jaxrl.core import Env, Policy
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.keys import as_key
from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError
from jaxrl.learners import Learner


@dataclasses.dataclass(frozen=True, eq=False)
class Sequential:
    recipe: Callable[..., Learner]
    tasks: Tasks
    method: Method
    steps: tuple[int, ...]
    eval_episodes: int
    settings: Mapping[str, Any]

    def train(self, key: Array) -> tuple[tuple[Policy, ...], Scores]:
        """The policy for each task once all are learned, and the scores along the way."""
        score_key, key = jax.random.split(as_key(key))
        scoring = self.tasks, score_key, self.eval_episodes, None
        # First, so that an unknown figure to score by is named before any training.
        untrained = scores.untrained_row(self.first_learner(), *scoring)
        place, rows = Place(self.method, len(self.tasks)), []
        for env, steps in zip(self.tasks.envs, self.steps, strict=True):
            for share in self.method.phases.values():
                key, train_key, measure_key = jax.random.split(key, 3)
                recipe = functools.partial(self.recipe, steps=part(steps, share), **self.settings)
                learner = place.learner(recipe, self.method.env(place, env))
                networks = learner.train(train_key)[0].networks
                trained = {name: network.variables for name, network in networks.items()}
                measured = self.method.measure(place, learner, trained, measure_key)
                place = place.after(learner, trained, measured)
            rows.append(scores.score_row(place, *scoring))
        policies = tuple(place.policy(task, env) for task, env in enumerate(self.tasks.envs))
        return policies, Scores(jnp.stack(rows), untrained, scores.relative_size(place))

    def first_learner(self) -> Learner:
        return self.recipe(self.tasks.envs[0], steps=self.steps[0], **self.settings)


def part(steps: int, share: float) -> int:
    return max(round(steps * share), 1)


@plain_signature
def sequential(
    recipe: Callable[..., Learner],
    tasks: Tasks | Sequence[Env],
    method: Method,
    *,
    steps: int | Sequence[int],
    eval_episodes: int = 64,
    **settings: Any,
) -> Sequential:
    """Learn tasks one after another, as one pure function.

    Args:
        recipe: a learner's function, such as `jaxrl.sac`.
        tasks: the envs, in order.
        method: what passes from task to task, such as `ewc()`.
        steps: the environment steps for every task, or a list with those for each.
        eval_episodes: the episodes behind each score.
        **settings: the recipe's settings.

    Returns:
        An object whose `train(key)` gives each task's final policy and the `Scores`. It can be
        jitted and vmapped.
    """
    tasks = tasks if isinstance(tasks, Tasks) else Tasks(tasks)
    each = coerce("steps", steps, tuple[Count, ...])
    if len(each) not in (1, len(tasks)):
        raise UsageError(f"There are {len(tasks)} tasks but {len(each)} numbers of steps.")
    method = coerce("method", method, Method)
    episodes = coerce("eval_episodes", eval_episodes, Count)
    built = Sequential(recipe, tasks, method, each * (len(tasks) // len(each)), episodes, settings)
    method.check(built.first_learner(), len(tasks))
    return built
