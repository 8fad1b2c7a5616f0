"""The three models of a machine, and the ids under which server-simulator registers them."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, is_traced
from jaxrl.envs.cluster.machines.env import Cluster
from jaxrl.errors import UsageError


@shares_arguments(Cluster)
class SingleSlot(Cluster):
    """The env `cluster/single_slot`: a machine is one number, and every job lasts one tick."""

    @property
    def shows_arrivals(self) -> bool:
        return not (self.offline and self.arrival is None and self.arrival_rate is None)

    def draw_demand(self, key: Array) -> Array:
        return jax.random.uniform(key, (1, self.n_jobs), jnp.float32)


@shares_arguments(Cluster)
class Metric(Cluster):
    """The env `cluster/metric`: a machine is an amount of each resource on each coming tick."""

    size_names: ClassVar[tuple[str, ...]] = ("n_resources", "n_ticks")

    n_resources: Count = 3
    n_ticks: Count = 5

    def draw_demand(self, key: Array) -> Array:
        """From 0.5 to 1 of one resource, and from 0.1 to 1 of each other."""
        shape = self.n_resources, self.n_jobs
        if self.workload == "original":
            return jnp.broadcast_to(jax.random.uniform(key, shape[1:], jnp.float32, 0.1), shape)
        share, dominant = _shares_and_dominant(key, shape)
        return jnp.where(dominant, 0.5 + 0.5 * share, 0.1 + 0.9 * share)


@shares_arguments(Cluster)
class Cells(Cluster):
    """The env `cluster/cells`: a resource is a row of cells, and a job names those it needs."""

    dtype: ClassVar[Any] = bool
    size_names: ClassVar[tuple[str, ...]] = ("n_resources", "n_resources_unit", "n_ticks")

    n_resources: Count = 3
    n_resources_unit: Count = 5
    n_ticks: Count = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity is not None and not is_traced(self.capacity):
            units = self.n_resources_unit
            if not np.isin(self.capacity, range(units + 1)).all():
                raise UsageError(f"capacity counts cells: give whole numbers from 0 to {units}.")

    def machine_capacity(self) -> Array:
        """`capacity` counts the cells that exist, from the lowest."""
        count = self._per_resource(self.n_resources_unit)[:, None]
        return (jnp.arange(self.n_resources_unit)[:, None] < count).reshape(-1, self.n_machines)

    def draw_demand(self, key: Array) -> Array:
        """Half or more of one resource's cells, and 10 to 20% of each other's, side by side."""
        size_key, place_key = jax.random.split(key)
        shape, units = (self.n_resources, self.n_jobs), self.n_resources_unit
        share, dominant = _shares_and_dominant(size_key, shape)
        count = jnp.ceil(units * jnp.where(dominant, 0.5 + 0.5 * share, 0.1 + 0.1 * share))
        lowest = jnp.floor(jax.random.uniform(place_key, shape) * (units - count + 1))
        cell = jnp.arange(units)[:, None] - (0 if self.workload == "original" else lowest[:, None])
        return ((cell >= 0) & (cell < count[:, None])).reshape(-1, self.n_jobs)


def _shares_and_dominant(key: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """`[R, J]` uniform numbers, and which one resource of each job is its dominant one."""
    drawn = jax.random.uniform(key, (shape[0] + 1, shape[1]), jnp.float32)
    return drawn[1:], jnp.arange(shape[0])[:, None] == jnp.floor(drawn[0] * shape[0])


def _as_original(model: type[Cluster], **settings: Any) -> Callable[..., Cluster]:
    original: Any = {"workload": "original", "reward": "placement", "observation": "original"}
    return functools.partial(model, **original, **settings)


ORIGINAL_IDS = {
    "ClusterScheduling-single-slot-v1": _as_original(SingleSlot),
    "ClusterScheduling-deeprm-v1": _as_original(Cells),
    "ClusterScheduling-metric-offline-v1": _as_original(Metric),
    "ClusterScheduling-metric-online-v1": _as_original(Metric, offline=False),
}
