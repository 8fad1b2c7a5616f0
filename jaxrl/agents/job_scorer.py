"""A network that scores each of a set of jobs with the same weights."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.dense import Activation, Widths, activation_function, initializer
from jaxrl.agents.features import flatten
from jaxrl.agents.flax_modules import from_flax
from jaxrl.agents.heads import POLICY_GAIN
from jaxrl.core import Agent, Named, PyTree
from jaxrl.core.settings import Whole, checked
from jaxrl.errors import UsageError


def dense(width: int, gain: float = 1.0) -> nn.Dense:
    return nn.Dense(width, kernel_init=initializer(gain))


class JobScorer(nn.Module):
    hidden: tuple[int, ...]
    activation: Callable[[Array], Array]
    other_actions: int

    @nn.compact
    def __call__(self, features: PyTree) -> Named:
        if not isinstance(features, Mapping) or jnp.ndim(features.get("jobs", 0)) != 2:
            raise UsageError(
                "job_scorer() needs a dict observation with an entry 'jobs' of shape "
                "[jobs, features], and nothing before it that flattens the features."
            )
        jobs = features["jobs"]
        # The mask has an entry per job, so as context it would make scores depend on job order.
        others = {name: x for name, x in features.items() if name not in ("jobs", "action_mask")}
        summary = self.activation(dense(self.hidden[0])(flatten([others, jobs.mean(0)])))

        x = self.activation(dense(self.hidden[0])(jobs) + dense(self.hidden[0])(summary))
        for width in self.hidden[1:]:
            x = self.activation(dense(width)(x))
        logits = dense(1, POLICY_GAIN)(x)[:, 0]
        if self.other_actions:
            logits = jnp.concatenate([logits, dense(self.other_actions, POLICY_GAIN)(summary)])
        return {"logits": logits, "features": jnp.concatenate([summary, x.mean(0)])}


@checked()
def job_scorer(
    hidden: Widths = (32, 32), activation: Activation = "tanh", other_actions: Whole = 1
) -> Agent:
    """Score each row of `obs["jobs"]`, which is `[jobs, features]`, with one shared MLP.

    Every score also sees a summary of the other entries and the mean job, so the network is
    permutation-equivariant in the jobs.

    Args:
        hidden: the width of each layer.
        activation: a function, or its name in `jax.nn`.
        other_actions: the number of actions after the jobs', such as "wait".

    Returns:
        An agent that writes `[jobs + other_actions]` `logits`, and pooled `features` for a critic.
    """
    if not hidden:
        raise UsageError("job_scorer() needs at least one layer, such as hidden=(32,).")
    return from_flax(JobScorer(hidden, activation_function(activation), other_actions))
