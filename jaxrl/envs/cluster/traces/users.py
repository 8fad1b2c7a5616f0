"""What a scheduler knows of each user: their usage, and how their last jobs went."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.envs.cluster.traces.pool import SHORTEST_COUNTED_RUN, Jobs
from jaxrl.envs.cluster.traces.sites.requests import Request


class Users(NamedTuple):
    """`[users]`. In the recent averages, each job counts half as much as the next."""

    usage: Array  # billed seconds, decayed
    rate: Array  # the billing of their running jobs
    log_run: Array  # of their recent jobs; 0 until one has ended
    log_ratio: Array  # of those jobs' run times to their estimates

    @staticmethod
    def new(count: int) -> "Users":
        real = jnp.zeros(count, jnp.float32)
        return Users(real, jnp.zeros(count, jnp.int32), real, real)

    def after(self, seconds: Array, half_life: int) -> "Users":
        """A half-life of 0 stands for no decay, as in Slurm."""
        seconds = seconds.astype(jnp.float32)
        if not half_life:
            return self._replace(usage=self.usage + self.rate * seconds)
        life = half_life / math.log(2)
        renewed = -jnp.expm1(-seconds / life)
        return self._replace(usage=self.usage + renewed * (self.rate * life - self.usage))

    def started(self, request: Request, do: Array) -> "Users":
        return self._replace(rate=self.rate + self._is(request, do) * request.billing)

    def finished(self, job: Jobs, request: Request, do: Array) -> "Users":
        here = self._is(request, do)
        run, estimate = (
            jnp.log(jnp.maximum(x, SHORTEST_COUNTED_RUN).astype(jnp.float32))
            for x in (job.run, job.estimate)
        )
        weight = here * jnp.where(self.log_run > 0, jnp.float32(0.5), 1)
        return self._replace(
            rate=self.rate - here * request.billing,
            log_run=self.log_run + weight * (run - self.log_run),
            log_ratio=self.log_ratio + weight * (run - estimate - self.log_ratio),
        )

    def _is(self, request: Request, do: Array) -> Array:
        return do & (jnp.arange(len(self.rate)) == request.user)
