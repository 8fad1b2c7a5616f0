"""How well each task is done after each, and the usual summaries of that."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.continual.method import ENDLESS_STEPS, Place, count_weights
from jaxrl.continual.tasks import Tasks
from jaxrl.core import Env, Policy, trees
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.evaluation import evaluate
from jaxrl.errors import unknown_name
from jaxrl.learners import Learner


class Scores(NamedTuple):
    """The scores of a task sequence. Any leading axes, such as seeds, are kept.

    Attributes:
        matrix: `[N, N]` R, the mean score on the column's task after training the row's.
        untrained: `[N]` the score of a policy before any training.
        size: `[]` the parameters needed to act on all the tasks, in units of one policy's.
    """

    matrix: Array
    untrained: Array
    size: Array

    def summary(self, scratch: "Scores | None" = None) -> dict[str, Array]:
        """Compute the usual metrics of continual learning.

        `average_performance` is the mean of R[N, j], and `forgetting` that of R[j, j] - R[N, j]
        over all tasks but the last. `zero_shot_transfer` is the mean of R[j - 1, j] - untrained[j]
        over all but the first, and `forward_transfer` that of R[j, j] minus the same from scratch.

        Args:
            scratch: the scores of the method `scratch`, which forward transfer needs.

        Returns:
            Those metrics and `size`, by name.
        """
        learned, final = _diagonal(self.matrix), self.matrix[..., -1, :]
        metrics = {
            "average_performance": final.mean(-1),
            "forgetting": (learned - final)[..., :-1].mean(-1),
            "zero_shot_transfer": (_diagonal(self.matrix, 1) - self.untrained[..., 1:]).mean(-1),
            "size": self.size,
        }
        if scratch is not None:
            metrics["forward_transfer"] = (learned - _diagonal(scratch.matrix)).mean(-1)
        return metrics


def _diagonal(matrix: Array, offset: int = 0) -> Array:
    return jnp.diagonal(matrix, offset, -2, -1)


def mean_scores(
    played: Sequence[tuple[Env, Policy]],
    key: Array,
    episodes: int,
    figure: str | None = None,
    steps: int | None = None,
) -> Array:
    """`[len(played)]` each greedy policy's mean return, or figure, in its env."""

    def score(pair: tuple[Env, Policy]) -> Array:
        limit = steps or pair[0].max_steps or ENDLESS_STEPS
        result = evaluate(*pair, key, episodes, steps=limit)
        if figure is not None and figure not in result.figures:
            raise unknown_name("figure to score by:", figure, result.figures)
        return (result.returns if figure is None else result.figures[figure]).mean()

    arrays = [jax.tree.map(jnp.asarray, pair) for pair in played]
    if simulator.is_external(played[0][0]) or any(
        trees.differences(arrays[0], x, "", "") for x in arrays
    ):
        return jnp.stack([score(pair) for pair in played])
    return jax.lax.map(score, jax.tree.map(lambda *x: jnp.stack(x), *arrays))  # compiled once


def score_row(place: Place, tasks: Tasks, key: Array, episodes: int, steps: int | None) -> Array:
    """`[N]` the scores on every task, from where a sequence stands."""
    played = [(env, place.policy(task, env)) for task, env in enumerate(tasks.tests)]
    return mean_scores(played, key, episodes, tasks.score, steps)


def untrained_row(
    learner: Learner, tasks: Tasks, key: Array, episodes: int, steps: int | None
) -> Array:
    example = {"obs": learner.env.observation_space.zeros()}
    policy = Policy(learner.actor, learner.actor.init(key, example))
    return mean_scores([(env, policy) for env in tasks.tests], key, episodes, tasks.score, steps)


def relative_size(place: Place) -> Array:
    return jnp.float32(place.method.size(place) / count_weights(place.networks[0]))
