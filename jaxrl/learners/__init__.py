"""Learners, each a collector and an update rule, and the algorithms that are recipes for them."""

from jaxrl.data.replay import Prioritized
from jaxrl.learners.independent import independent
from jaxrl.learners.learner import Learner
from jaxrl.learners.networks import Network
from jaxrl.learners.recipes.a2c import a2c, reinforce
from jaxrl.learners.recipes.bc import bc, dt
from jaxrl.learners.recipes.distributional import c51, iqn, qrdqn
from jaxrl.learners.recipes.dqn import dqn
from jaxrl.learners.recipes.es import es
from jaxrl.learners.recipes.grpo import grpo
from jaxrl.learners.recipes.iql import iql
from jaxrl.learners.recipes.multi_agent import ippo, mappo
from jaxrl.learners.recipes.ppo import ppo
from jaxrl.learners.recipes.pqn import pqn
from jaxrl.learners.recipes.sac import sac
from jaxrl.learners.recipes.soft_variants import crossq, droq, tqc
from jaxrl.learners.recipes.td3 import ddpg, td3
from jaxrl.learners.recipes.variants import variant_of
from jaxrl.learners.rules.off_policy import OffPolicy
from jaxrl.learners.rules.offline import Offline
from jaxrl.learners.rules.on_policy import OnPolicy
from jaxrl.learners.rules.population import Population
from jaxrl.learners.state import LearnerState

__all__ = [
    "Learner",
    "LearnerState",
    "Network",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "Population",
    "Prioritized",
    "a2c",
    "bc",
    "c51",
    "crossq",
    "ddpg",
    "dqn",
    "droq",
    "dt",
    "es",
    "grpo",
    "independent",
    "ippo",
    "iql",
    "iqn",
    "mappo",
    "ppo",
    "pqn",
    "qrdqn",
    "reinforce",
    "sac",
    "td3",
    "tqc",
    "variant_of",
]
