"""Named objectives, for `jaxrl.grpo(env, objective=recipes.dapo())` or `objective=dapo`.

Each is a short chain of parts: copy one to change more than its arguments.
"""

from jaxrl.objectives.recipes.surrogates import (
    clip_b,
    clip_v,
    dapo,
    dr_grpo,
    gigpo,
    grpo,
    gspo,
    multi_step_grpo,
    ppo,
    reinforce_plus_plus,
    remax,
    rloo,
    sapo,
)
from jaxrl.objectives.recipes.taught import chord, distill, dpo, jsd, mix, raft, sft
from jaxrl.objectives.recipes.weighted import asymre, cispo, opmd, rec, sppo, topr

__all__ = [
    "asymre",
    "chord",
    "cispo",
    "clip_b",
    "clip_v",
    "dapo",
    "distill",
    "dpo",
    "dr_grpo",
    "gigpo",
    "grpo",
    "gspo",
    "jsd",
    "mix",
    "multi_step_grpo",
    "opmd",
    "ppo",
    "raft",
    "rec",
    "reinforce_plus_plus",
    "remax",
    "rloo",
    "sapo",
    "sft",
    "sppo",
    "topr",
]
