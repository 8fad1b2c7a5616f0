"""The meaning of each setting that several learners have, for their docstrings."""

SETTINGS = {
    "env": "the environment, as `jaxrl.make` gives it.",
    "steps": "the environment steps to train for, rounded up to whole iterations.",
    "num_envs": "the number of envs that are stepped in parallel.",
    "rollout_length": "the time steps that each env takes in an iteration.",
    "num_epochs": "the passes over each batch.",
    "num_minibatches": "the minibatches in each pass. Recurrent networks get whole sequences.",
    "num_microbatches": "the parts in which a minibatch's gradient is accumulated, to save memory.",
    "gamma": "the discount factor γ, per unit of time.",
    "epsilon": "the final probability of a random legal action (ε-greedy). It falls from 1.",
    "epsilon_steps": "the steps over which ε falls; by default a fifth of `steps`.",
    # Networks
    "normalize_obs": "standardise observations by their running mean and variance.",
    "hidden": "the widths of the default network's hidden layers.",
    "activation": "their activation function, or its name in `jax.nn`.",
    "agent": "the network up to its head, in place of `hidden` and `activation`.",
    "critic": "the critic's network up to its head; by default a second copy of `agent`.",
    "shared_torso": "start the critic from the actor's features. Otherwise they share no weights.",
    "actor_keys": "the entries of a dict observation that the actor reads; by default all.",
    "critic_keys": "the entries that the critic reads, such as privileged ones; by default all.",
    "dueling": "split Q into a state value and action advantages (Wang et al. 2016).",
    # Objectives
    "reward_scale": "a factor on every reward. Logged returns are not scaled.",
    "gae_lambda": "λ of generalised advantage estimation.",
    "clip": "ε of the clipped surrogate, which clips the probability ratio to [1 - ε, 1 + ε].",
    "value_weight": "the coefficient of the value loss.",
    "entropy_weight": "the coefficient of the entropy bonus.",
    "objective": "an `Objective` in place of the default loss and of the settings that build it.",
    # Optimisers
    "learning_rate": "Adam's learning rate.",
    "critic_learning_rate": "the critic's learning rate, if it is not `learning_rate`.",
    "max_grad_norm": "clip each network's gradient to this global norm, or not at all if None.",
    "anneal_to": "the learning rate falls linearly to this share of itself.",
    "anneal_steps": "the steps over which it falls; by default `steps`.",
    "optimizer": "any optax transformation in place of Adam. Each network keeps its own state.",
}

# For the learners that play one whole episode in each env.
EPISODIC_SETTINGS = SETTINGS | {
    "steps": (
        "the budget, in which every episode counts as `rollout_length` steps. The metric "
        "`live_steps` counts the steps that were really taken."
    ),
    "num_envs": "the episodes in an iteration.",
    "rollout_length": "the most steps in an episode; by default the env's `max_steps`.",
}

REPLAY_SETTINGS = SETTINGS | {
    "critic": (
        "each critic's network up to its head; by default a second copy of `agent`. A continuous "
        "action joins these features, and the layers of `hidden` follow, unless this network reads "
        "`action` itself. It should do that after any recurrent layer."
    ),
    "rollout_length": "the time steps in an iteration; by default the fewest that make an update.",
    "batch_size": "the transitions, or sequences, in a minibatch.",
    "buffer_size": "the transitions that the replay buffer holds. It stays on the device.",
    "warmup_steps": "the steps of uniformly random actions before the first update.",
    "updates_per_step": "the update-to-data (UTD) or replay ratio. It cannot be traced.",
    "burn_in": (
        "the steps without a loss that begin each replayed sequence; by default 0, or 8 for a "
        "recurrent network. The recurrent state starts afresh, so cover what must be remembered."
    ),
    "sequence_length": "the steps with a loss after those; by default 1, or 16 if recurrent.",
    "priority_exponent": (
        "α of prioritised replay (Schaul et al. 2016), which samples in proportion to this power "
        "of the TD error. 0.6 is usual, and None samples uniformly."
    ),
    "priority_correction": "β, the exponent of the importance weights that undo that bias.",
    "tau": "the new weights' share in each move of the target networks (Polyak averaging).",
    "n_steps": "the rewards before the bootstrap, with no off-policy correction.",
    "actor_period": "the critic updates for each update of the actor.",
    "num_critics": "the size of the ensemble of critics.",
}

OFFLINE_SETTINGS = SETTINGS | {
    "env": "the environment, which gives the spaces and is never stepped in training.",
    "data": "a `Dataset`, or what `jaxrl.data.read` takes. Without it the learner cannot train.",
    "steps": "the optimiser steps to train for.",
    "batch_size": "the windows in a minibatch. A window stays within one episode.",
    "burn_in": "the first steps of a window, which get no loss unless they begin the episode.",
    "sequence_length": "a window's steps with a loss; by default 1, or 16 if recurrent.",
    "tau": REPLAY_SETTINGS["tau"],
    "critic": REPLAY_SETTINGS["critic"],
}
