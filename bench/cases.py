"""The work that both sides do, in jaxrl's names. Networks are 2 × 64, in float32 unless stated.

`runs` trains that many at once, which differ in their `seed` or, if `vary` says so, in their rate.
"""

from typing import Any

Case = dict[str, Any]
EVAL_EPISODES, WIDTH = 128, 64

_PPO = {"learner": "ppo", "env": "CartPole-v1", "num_epochs": 4, "learning_rate": 5e-4}
_NARROW = _PPO | {"num_envs": 4, "rollout_length": 128, "num_minibatches": 4}
_WIDE = _PPO | {"num_envs": 64, "rollout_length": 64, "num_minibatches": 8}
# Rejax's sampling visits every slot of its replay, so this one is no larger than a run needs.
_REPLAY = {"num_envs": 1, "buffer_size": 12_000, "warmup_steps": 256, "learning_rate": 1e-3}
_PENDULUM = _REPLAY | {"env": "Pendulum-v1", "steps": 8_000, "batch_size": 256}
_DQN = _REPLAY | {"learner": "dqn", "env": "CartPole-v1", "steps": 12_000, "batch_size": 128}

CASES: dict[str, Case] = {
    "PPO, CartPole, 4 envs × 128 steps": _NARROW | {"steps": 2**19},
    "PPO, CartPole, 64 × 64": _WIDE | {"steps": 2**19},
    "PPO, CartPole, 64 × 64, bfloat16": _WIDE | {"steps": 2**19, "dtype": "bfloat16"},
    "PPO, Breakout-MinAtar, 64 × 64": _WIDE | {"env": "Breakout-MinAtar", "steps": 2**18},
    "PPO, Brax hopper, 64 × 64": _WIDE | {"env": "brax/hopper", "steps": 2**17},
    "PPO, Navix DoorKey-5x5, 64 × 64": _WIDE
    | {"env": "navix/Navix-DoorKey-5x5-v0", "steps": 2**17},
    "PPO, CartPole, 16 seeds": _WIDE | {"steps": 2**17, "runs": 16},
    "PPO, CartPole, 16 learning rates": _WIDE | {"steps": 2**17, "runs": 16, "vary": "rate"},
    "SAC, Pendulum, batch 256": _PENDULUM | {"learner": "sac"},
    "TD3, Pendulum, batch 256": _PENDULUM | {"learner": "td3"},
    "DQN, CartPole, batch 128": _DQN,
    "DQN, with a replay of 100,000": _DQN | {"buffer_size": 100_000},
}
# In order of importance, as time may run out. Rejax has no cluster simulator.
ACCELERATOR_CASES: dict[str, Case] = {
    "PPO, CartPole, 4 × 128, one run": _NARROW | {"steps": 2**17},
    "PPO, CartPole, 4 × 128, 2,048 at once": _NARROW | {"steps": 2**17, "runs": 2048},
    "PPO, CartPole, 2,048 × 64": _WIDE | {"steps": 2**24, "num_envs": 2048},
    "SAC, Pendulum, batch 256": CASES["SAC, Pendulum, batch 256"],
    "PPO, DeepRM, 2,048 × 64": _WIDE | {"env": "cluster/deeprm", "steps": 2**22, "num_envs": 2048},
    "PPO, Brax hopper, 2,048 × 64": _WIDE
    | {"env": "brax/hopper", "steps": 2**22, "num_envs": 2048},
    "PPO, CartPole, 4 × 128, 128 at once": _NARROW | {"steps": 2**17, "runs": 128},
}
RETURN_CASES = [
    *("PPO, CartPole, 64 × 64", "PPO, Breakout-MinAtar, 64 × 64", "PPO, Brax hopper, 64 × 64"),
    *("SAC, Pendulum, batch 256", "TD3, Pendulum, batch 256", "DQN, CartPole, batch 128"),
]
_FULL = _WIDE | {"steps": 2**24, "num_envs": 2048}
# One iteration of a case that has `steps`; otherwise of a preset, as `jaxrl train` runs it.
LAUNCH_CASES: dict[str, Case] = {
    "PPO, CartPole, 2,048 × 64": _FULL,
    "PPO, Breakout-MinAtar, 2,048 × 64": _FULL | {"env": "Breakout-MinAtar"},
    "PPO, Brax hopper, 2,048 × 64": _FULL | {"env": "brax/hopper"},
    "PPO, CartPole, 4 × 128, 2,048 runs": ACCELERATOR_CASES[
        "PPO, CartPole, 4 × 128, 2,048 at once"
    ],
    "PQN, CartPole, 2,048 × 64": _FULL | {"learner": "pqn"},
    "GRPO, DeepRM, 2,048 × 128": _FULL
    | {"learner": "grpo", "env": "cluster/deeprm", "rollout_length": 128, "num_epochs": 1},
    "SAC, Pendulum, batch 256": CASES["SAC, Pendulum, batch 256"],
    "TD3, Pendulum, batch 256, two steps": CASES["TD3, Pendulum, batch 256"],
    "DQN, CartPole, batch 128": _DQN,
    "`jaxrl train ppo CartPole-v1`": {"learner": "ppo", "env": "CartPole-v1"},
    "`jaxrl train sac Pendulum-v1`": {"learner": "sac", "env": "Pendulum-v1"},
    "`jaxrl train grpo cluster/deeprm`": {"learner": "grpo", "env": "cluster/deeprm"},
    "A token of 4 × 8 replies, top-p": {"prompts": 4, "replies": 8, "top_p": 0.9}
    | {"prompt_length": 128, "reply_length": 256},
}


def rates(case: Case) -> list[float]:
    """From a quarter of the case's learning rate to four times it."""
    return [
        case["learning_rate"] * 16 ** (n / (case["runs"] - 1) - 0.5) for n in range(case["runs"])
    ]


def operations_per_step(case: Case, inputs: int, actions: int) -> float:
    """The floating-point operations of the matrix products that an env step needs."""

    def forward(inputs: int, outputs: int) -> int:
        return 2 * WIDTH * (inputs + WIDTH + outputs)

    def trained(inputs: int, outputs: int) -> int:  # the first layer's input needs no gradient
        return 3 * forward(inputs, outputs) - 2 * WIDTH * inputs

    if case["learner"] == "ppo":
        update = trained(inputs, actions) + trained(inputs, 1)
        return forward(inputs, actions) + forward(inputs, 1) + case["num_epochs"] * update
    outputs = 2 * actions if case["learner"] == "sac" else actions
    actor, critic = (inputs, outputs), (inputs + actions, 1)
    values = forward(*actor) + 2 * (forward(*critic) + trained(*critic))
    update = {
        "dqn": 2 * forward(*actor) + trained(*actor),
        "sac": values + trained(*actor) + 4 * forward(*critic),
        "td3": values + (trained(*actor) + 2 * forward(*critic)) / 2,
    }
    return forward(*actor) + case["batch_size"] * update[case["learner"]]
