"""Seconds from launching Python to a policy that solves the task, on each side's shipped settings.

Each side plays 128 greedy episodes after every tenth of its budget, and stops at the first success.
No program is cached. Rejax's settings are those in its repository's configs/gymnax.
"""

import argparse
import compileall
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import peers

SOLVED = {"CartPole-v1": 475, "Pendulum-v1": -200}
JAXRL = {"CartPole-v1": ["ppo"], "Pendulum-v1": ["ppo", "sac", "td3"]}
_PPO = (
    "num_envs",
    "num_epochs",
    "num_minibatches",
    "learning_rate",
    "max_grad_norm",
    "gamma",
    "ent_coef",
    "total_timesteps",
)
_SWISH = {"agent_kwargs": {"activation": "swish"}, "normalize_observations": True}
REJAX: dict[str, dict[str, dict[str, Any]]] = {
    "CartPole-v1": {
        "ppo": dict(zip(_PPO, (5, 5, 5, 7.5e-4, 0.5, 0.99, 0.01, 100_000), strict=True))
        | {"num_steps": 100, "agent_kwargs": {"activation": "tanh"}}
    },
    "Pendulum-v1": {
        "ppo": dict(zip(_PPO, (100, 10, 10, 1e-3, 10, 0.995, 0.0, 150_000), strict=True))
        | {"num_steps": 100, **_SWISH},
        "sac": {"buffer_size": 10_000, "fill_buffer": 256, "batch_size": 256, "polyak": 0.98}
        | {"learning_rate": 0.01, "total_timesteps": 10_000, **_SWISH},
        "td3": {"buffer_size": 10_000, "fill_buffer": 1000, "batch_size": 100, "polyak": 0.95}
        | {"learning_rate": 1e-3, "total_timesteps": 10_000, "max_grad_norm": 100}
        | {"exploration_noise": 0.3, "normalize_observations": True},
    },
}


def greedy_rejax(built: Any, state: Any) -> Any:
    """Rejax's own `make_act` samples, where jaxrl's evaluation does not."""
    import jax.numpy as jnp

    def act(obs: Any, _: Any) -> Any:
        if built.normalize_observations:
            obs = built.normalize_obs(state.obs_rms_state, obs)
        actor = built.actor.bind(state.actor_ts.params)
        mode = jnp.squeeze(actor._action_dist(obs[None]).mode())
        return actor.action_loc + actor.action_scale * jnp.tanh(mode) if is_squashed else mode

    is_squashed = hasattr(built.actor, "action_scale")
    return act if hasattr(built.actor, "_action_dist") else built.make_act(state)


def train(side: str, learner: str, env: str, seed: int) -> None:
    """Exits with 0 once the task is solved, and with 3 if it never is."""

    def judge(score: float) -> None:
        if score >= SOLVED[env]:
            os._exit(0)

    import jax

    if side == "jaxrl":
        import jaxrl
        from jaxrl.runs.config.preset_files import preset_for
        from jaxrl.runs.config.recipe import recipe_of

        class Judge(jaxrl.runs.Callback):
            def log(self, member: Any, row: dict[str, float]) -> None:
                judge(row.get("eval_return", -math.inf))

        usual = recipe_of(learner).defaults["steps"]
        every = preset_for(learner, env).get("steps", usual) // 10
        jaxrl.run(learner, env, seed=seed, eval_every=every, callbacks=[Judge()], progress=False)
    else:
        import rejax
        from rejax.evaluate import evaluate as play

        settings = REJAX[env][learner]
        every = {"eval_freq": settings["total_timesteps"] // 10, "skip_initial_evaluation": True}
        built = getattr(rejax, learner.upper()).create(env=env, **every, **settings)

        def evaluate(own: Any, state: Any, key: jax.Array) -> None:
            limit = own.env_params.max_steps_in_episode
            _, returns = play(greedy_rejax(own, state), key, own.env, own.env_params, 128, limit)
            jax.debug.callback(judge, returns.mean())

        jax.block_until_ready(
            jax.jit(built.replace(eval_callback=evaluate).train)(jax.random.key(seed))
        )
        jax.effects_barrier()
    sys.exit(3)


def seconds(python: Any, *request: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [python, os.path.abspath(__file__), "--train", *map(str, request)]
        code = subprocess.run(command, cwd=folder).returncode
        if code not in (0, 3):
            sys.exit(f"{command} failed.")
        return math.inf if code else time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="run the tasks whose names contain this")
    parser.add_argument("--train", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        train(*args.train[:3], int(args.train[3]))

    pythons = {"jaxrl": sys.executable, "rejax": peers.rejax()}
    compileall.compile_dir(Path(__file__).parents[1] / "jaxrl", quiet=1)  # as pip does for Rejax
    print("| Task | jaxrl, s | Rejax, s | Sooner by |\n|---|---|---|---|")
    for env in (env for env in SOLVED if args.only in env):
        times = {
            (side, x): []
            for side, own in zip(pythons, (JAXRL, REJAX), strict=True)
            for x in own[env]
        }
        for seed in range(args.repeats):
            for (side, learner), found in times.items():
                found.append(seconds(pythons[side], side, learner, env, seed))
        ours, theirs = (
            min(
                (statistics.median(x), learner)
                for (own, learner), x in times.items()
                if own == side
            )
            for side in pythons
        )
        print(times, file=sys.stderr)
        cells = (
            f"{time:.1f} (`{learner}`)" if time < math.inf else "not solved"
            for time, learner in (ours, theirs)
        )
        print(f"| {env} |", *(f"{x} |" for x in cells), f"{theirs[0] / ours[0]:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
