"""Training loops, and the algorithms that are recipes for them."""

from jaxrl.learners.es import es
from jaxrl.learners.grpo import grpo
from jaxrl.learners.learner import Learner, LearnerState
from jaxrl.learners.off_policy import OffPolicy
from jaxrl.learners.on_policy import OnPolicy
from jaxrl.learners.optimization import Network
from jaxrl.learners.population import Population
from jaxrl.learners.ppo import ppo
from jaxrl.learners.sac import sac

__all__ = [
    "Learner",
    "LearnerState",
    "Network",
    "OffPolicy",
    "OnPolicy",
    "Population",
    "es",
    "grpo",
    "ppo",
    "sac",
]
