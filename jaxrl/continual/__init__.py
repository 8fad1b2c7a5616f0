"""Learn one task after another. A method changes a learner's actor, or adds a term to its loss."""

from jaxrl.continual.cartpoles import cartpoles
from jaxrl.continual.cheetahs import cheetahs
from jaxrl.continual.method import Method, Place, finetune, keep, scratch
from jaxrl.continual.packnet import packnet
from jaxrl.continual.penalties import ewc, l2
from jaxrl.continual.progressive import progressive
from jaxrl.continual.scores import Scores
from jaxrl.continual.sequential import sequential
from jaxrl.continual.subspace import csp
from jaxrl.continual.tasks import Tasks

__all__ = [
    "Method",
    "Place",
    "Scores",
    "Tasks",
    "cartpoles",
    "cheetahs",
    "csp",
    "ewc",
    "finetune",
    "keep",
    "l2",
    "packnet",
    "progressive",
    "scratch",
    "sequential",
]
