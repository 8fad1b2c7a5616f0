"""The small run that the tests of folders and commands share."""

import jaxrl

# The tests of runs keep to these shapes where they can, so that they share compiled programs.
BANDIT = {"name": "tests.probes:Bandit", "offset": 1000}
SMALL = {
    "steps": 2560,
    "num_envs": 8,
    "rollout_length": 4,
    "num_epochs": 1,
    "num_minibatches": 2,
    "hidden": [],
    "normalize_obs": True,
    "learning_rate": 0.02,
    "eval_episodes": 16,
    "log_every": 128,
    "eval_every": 640,
    "checkpoint_every": 640,
}


def small_run(out, env=BANDIT, **changes):
    return jaxrl.run("ppo", env, out=out, progress=False, **SMALL | changes)
