"""The work that both sides do, in jaxrl's names. Networks are 2 × 64, in float32."""

from typing import Any

_PPO = {"learner": "ppo", "env": "CartPole-v1", "num_epochs": 4, "learning_rate": 5e-4}

CASES: dict[str, dict[str, Any]] = {
    "PPO, CartPole, 4 envs × 128 steps": _PPO
    | {"steps": 2**19, "num_envs": 4, "rollout_length": 128, "num_minibatches": 4},
    "PPO, CartPole, 64 envs × 64 steps": _PPO
    | {"steps": 2**19, "num_envs": 64, "rollout_length": 64, "num_minibatches": 8},
    "PPO, CartPole, 64 × 64, 16 seeds": _PPO
    | {"steps": 2**17, "num_envs": 64, "rollout_length": 64, "num_minibatches": 8, "seeds": 16},
    "SAC, Pendulum, batch 256": {
        "learner": "sac",
        "env": "Pendulum-v1",
        "steps": 8_000,
        "num_envs": 1,
        "batch_size": 256,
        "buffer_size": 100_000,
        "warmup_steps": 256,
        "learning_rate": 1e-3,
    },
    "DQN, CartPole, batch 128": {
        "learner": "dqn",
        "env": "CartPole-v1",
        "steps": 20_000,
        "num_envs": 1,
        "batch_size": 128,
        "buffer_size": 100_000,
        "warmup_steps": 256,
        "learning_rate": 1e-3,
    },
}
EVAL_EPISODES = 128
