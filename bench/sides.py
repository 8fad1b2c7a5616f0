"""A case as each library's learner, with settings that mean the same on both sides.

Each function imports only its own library, so this loads in either virtual environment.
"""

from typing import Any

from cases import Case

_NOT_SETTINGS = ("learner", "env", "runs", "vary", "dtype")


def jaxrl_settings(case: Case) -> dict[str, Any]:
    import jaxrl
    from jaxrl import objectives as obj

    learner, settings = case["learner"], {k: v for k, v in case.items() if k not in _NOT_SETTINGS}
    if learner == "ppo":  # Rejax clips the value loss too
        terms = obj.clipped_surrogate(0.2), obj.value_loss(0.5, clip=0.2), obj.entropy_bonus(0.01)
        settings["objective"] = obj.chain(obj.gae(0.95), obj.normalize_advantages(), *terms)
    if learner == "dqn":  # Rejax's defaults: double Q-learning, and an update for each step
        settings |= {"updates_per_step": 1, "tau": 0.005, "max_grad_norm": None}
        settings |= {"epsilon_steps": 0.1 * settings["steps"]}
    if "dtype" in case:
        settings["agent"] = jaxrl.agents.mlp(dtype=case["dtype"])
    if case["env"].startswith("navix/"):  # Rejax does not make the cells' codes one-hot
        settings["agent"] = jaxrl.agents.mlp()
    return settings


def rejax_algorithm(case: Case) -> Any:
    import rejax

    names = {
        "rollout_length": "num_steps",
        "warmup_steps": "fill_buffer",
        "steps": "total_timesteps",
    }
    settings = {names.get(k, k): v for k, v in case.items() if k not in _NOT_SETTINGS}
    relu = {"activation": "relu"}
    settings |= {
        "ppo": {"max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}},
        "pqn": {"max_grad_norm": 10.0},
        "sac": {"polyak": 0.995},
        "dqn": {"polyak": 0.995, "agent_kwargs": relu},
        "td3": {
            "polyak": 0.995,
            "actor_kwargs": relu,
            "critic_kwargs": dict(relu),
            "exploration_noise": 0.2,
        },
    }[case["learner"]]
    if case["env"].startswith("brax/"):
        settings["env_params"] = {"backend": "spring"}
    built = getattr(rejax, case["learner"].upper()).create(
        env=case["env"], eval_freq=case["steps"], skip_initial_evaluation=True, **settings
    )
    return built.replace(eval_callback=lambda *_: ())
