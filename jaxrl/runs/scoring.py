"""Score stored policies on the episodes that runs report."""

from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.env import Env
from jaxrl.core.evaluation import Evaluation, evaluate
from jaxrl.core.policy import Policy
from jaxrl.runs.config import Config
from jaxrl.runs.options import Options
from jaxrl.runs.program import episodes_key, evaluation_steps


def score(
    config: Config, env: Env, policy: Policy | Agent, seed: int, episodes: int, *, greedy: bool
) -> Evaluation:
    """With seed 0, these are the episodes behind a summary's `eval_return`."""
    steps = evaluation_steps(Options.of(config), env.max_steps)
    result = evaluate(env, policy, episodes_key(seed), episodes, greedy=greedy, steps=steps)
    return jax.tree.map(lambda x: np.asarray(x, np.float64), result)


def report(evaluation: Evaluation) -> dict[str, Any]:
    means = {
        "mean_return": float(evaluation.returns.mean()),
        "std_return": float(evaluation.returns.std()),
        "mean_length": float(evaluation.lengths.mean()),
        "episodes": evaluation.returns.size,
    }
    figures = {name: float(values.mean()) for name, values in evaluation.figures.items()}
    return means | figures | means | {"returns": evaluation.returns.tolist()}
