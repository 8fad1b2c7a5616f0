"""Priority functions, and the agent that follows one. The smallest value goes first."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import Agent, Named, PyTree, Variables
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.envs.cluster.traces.details import details_of
from jaxrl.envs.cluster.traces.trace import LATEST
from jaxrl.errors import UsageError


class Queue(NamedTuple):
    """What a priority function sees. Arrays are float32, and times are in seconds.

    Attributes:
        wait: `[slots]` how long each job has waited.
        estimate: `[slots]` the run time that it asked for.
        size: `[slots]` the processors that it needs.
        submit: `[slots]` its submit time, on the log's own clock.
        delay: `[slots]` the time until it would fit, going by the running jobs' estimates.
        free: `[]` the free processors.
    """

    wait: Array
    estimate: Array
    size: Array
    submit: Array  # on the log's own clock
    delay: Array  # until the job would fit, going by the running jobs' estimates
    free: Array  # [] processors


def queue_of(obs: PyTree) -> Queue:
    exact = obs[FOR_HEURISTICS]
    # Queued × running comparisons: made here, they cost nothing unless a priority reads `delay`.
    enough = exact["free_when_due"][:, None] >= exact["held"]
    soonest = jnp.min(jnp.where(enough, exact["due_in"][:, None], LATEST), axis=0)
    columns = exact | {"delay": jnp.where(exact["held"] > exact["free"], soonest, 0)}
    jobs = Queue(*(jnp.asarray(columns[name], jnp.float32) for name in Queue._fields))
    return jobs._replace(submit=jobs.submit + exact["origin"])


def fcfs(jobs: Queue) -> Array:
    return -jobs.wait


def sjf(jobs: Queue) -> Array:
    return jobs.estimate


def smallest_area(jobs: Queue, power: ArrayLike = 1) -> Array:
    return jobs.estimate * jobs.size**power


def wfp3(jobs: Queue, power: ArrayLike = 3) -> Array:
    """Tang et al. 2009."""
    return -((jobs.wait / jobs.estimate) ** power) * jobs.size


def unicep(jobs: Queue) -> Array:
    """Tang et al. 2009, with sizes of at least 2, since log₂ 1 is 0."""
    return -jobs.wait / (jobs.estimate * jnp.log2(jnp.maximum(jobs.size, 2)))


def f1(jobs: Queue, patience: ArrayLike = 870) -> Array:
    """`size × log₁₀ estimate + 870 log₁₀ submit` (Carastan-Santos and de Camargo 2017)."""
    # Less a constant, 870 log₁₀ now, beside which float32 would lose a second's difference.
    now = jnp.maximum(jobs.submit[0] + jobs.wait[0], 0.1)
    early = jnp.log(jnp.maximum(jobs.submit, 0.1) / now)
    age = jnp.where(jobs.wait < jobs.submit, jnp.log1p(-jobs.wait / now), early)
    return (jobs.size * jnp.log(jobs.estimate) + patience * age) / jnp.log(10)


PRIORITIES = {rule.__name__: rule for rule in (fcfs, sjf, wfp3, smallest_area, unicep, f1)}


class ByPriority(Agent):
    function: Callable[..., Array]
    weights: dict[str, Array]
    usage_half_life: int | None = None  # a replay keeps usage so, whatever the env says

    @property
    def reads_details(self) -> bool:
        """Whether the function has an argument `details`, other than a weight or a default."""
        found = inspect.signature(self.function).parameters.get("details")
        return bool(found and found.default is found.empty) and "details" not in self.weights

    def init(self, key: Array, inputs: Named) -> Variables:
        return Variables(params=self.weights or ())

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        legal, jobs = inputs["obs"]["action_mask"], queue_of(inputs["obs"])
        further = {"details": details_of(inputs["obs"])} if self.reads_details else {}
        try:
            values = self.function(jobs, **further, **variables.params or self.weights)
        except (TypeError, ValueError) as error:
            raise UsageError(
                "A priority function takes the queue, with defaults for any other arguments, and "
                "works on whole columns with jax.numpy: jnp.where for `if`, and no NumPy. "
                f"This one failed with: {str(error).splitlines()[0]}"
            ) from error
        if jnp.shape(values) != legal.shape:
            raise UsageError(
                f"A priority function must give one value per slot, shape {legal.shape}, "
                f"not {jnp.shape(values)}."
            )
        values = jnp.where(legal & ~jnp.isnan(values), values, jnp.inf)
        slots = jnp.arange(legal.size, dtype=jnp.int32)
        best = jnp.where(legal & (values == values.min()), slots, legal.size - 1)
        return carry, {"action": best.min()}


def by_priority(function: Callable[..., Array], **weights: ArrayLike) -> Agent:
    """Schedule by a priority function: the legal job with the smallest value goes first.

    The oldest job wins a tie, and NaN ranks last.

    Args:
        function: `function(jobs, **weights)` gives `[slots]` priorities for a `Queue`. With an
            argument `details`, it is also given the jobs' users, GPUs and so on.
        **weights: the first values of its parameters, which `es` tunes.

    Returns:
        An agent that writes `action`.

    Examples:
        >>> from jaxrl.envs.cluster import by_priority
        >>> agent = by_priority(lambda jobs, w: jobs.estimate - w * jobs.wait, w=0.1)
    """
    return ByPriority(function, {k: jnp.float32(v) for k, v in weights.items()})


def heuristics() -> dict[str, Agent]:
    return {name: by_priority(function) for name, function in PRIORITIES.items()}
