"""The sizes that depend on the kind of device. None of them changes what is learned."""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    unroll: int  # env steps in one pass of a rollout's loop
    members_per_device: int | None  # the most of a sweep that train at once; None is all that fit
    memory_share: float  # of a device's memory, which a program plans to use


def for_this_device() -> Tuning:
    if jax.default_backend() != "cpu":
        # Not measured: unrolling is meant to spread the cost of a loop's launches.
        return Tuning(unroll=2, members_per_device=None, memory_share=0.8)
    # Unrolling only compiles longer, and more members fall out of a core's cache. The devices share
    # one memory, in which a checkpoint holds further copies of the state.
    return Tuning(unroll=1, members_per_device=8, memory_share=0.25 / jax.local_device_count())
