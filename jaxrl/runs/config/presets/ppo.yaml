# Tuned settings by env. Rates anneal to a floor above zero, so a run that is extended still learns.
CartPole-v1:
  steps: 200000
  anneal_to: 0.1
  reward_scale: 0.1  # unscaled, about one seed in sixteen ends below 475
Acrobot-v1:
  steps: 400000
  anneal_to: 0.1
  normalize_obs: true
  reward_scale: 0.1
Pendulum-v1:
  steps: 1000000
  learning_rate: 2e-3
  anneal_to: 0.1
  gamma: 0.95
  reward_scale: 0.1
  entropy_weight: 0.0
brax/inverted_pendulum:
  steps: 2000000
  num_envs: 64
  rollout_length: 256
  num_minibatches: 16
  learning_rate: 3e-3
  anneal_to: 0.1
  # The cart drifts into the end of its rail hundreds of steps after the actions that caused it.
  gae_lambda: 0.99
  reward_scale: 0.1
  entropy_weight: 0.0
MountainCar-v0:
  steps: 1000000
  anneal_to: 0.1
  normalize_obs: true
  gae_lambda: 0.98
  reward_scale: 0.1
  entropy_weight: 0.0
MountainCarContinuous-v0:
  anneal_to: 0.1
  normalize_obs: true
  gamma: 0.999
  reward_scale: 0.1
Asterix-MinAtar: &minatar
  steps: 10000000
  num_envs: 64
  rollout_length: 128
  num_minibatches: 8
  activation: relu
  learning_rate: 5e-3
  anneal_to: 0.02
Breakout-MinAtar: *minatar
Freeway-MinAtar: *minatar
Seaquest-MinAtar: *minatar
SpaceInvaders-MinAtar: *minatar
# These budgets suit a CPU, and returns are still rising at their end. On an accelerator, raise steps.
brax/hopper: &brax
  steps: 3000000
  num_envs: 128
  rollout_length: 32
  num_minibatches: 8
  anneal_to: 0.1
  normalize_obs: true
  reward_scale: 0.1
  entropy_weight: 0.0
brax/halfcheetah:
  <<: *brax
  steps: 1000000
  gamma: 0.97
brax/ant:
  <<: *brax
  steps: 2000000
  gamma: 0.97
cluster/deeprm:
  steps: 300000
  # Rewards are costs, so a discount would pay the scheduler to put jobs off.
  gamma: 1
  reward_scale: 0.05
  learning_rate: 3e-3
  anneal_to: 0.1
jumanji/Knapsack-v1:
  steps: 80000
  hidden: [16, 16]
  activation: relu
  shared_torso: true
  num_epochs: 2
  learning_rate: 5e-3
  anneal_to: 0.1
  gamma: 1
  entropy_weight: 0.0
craftax/Craftax-Classic-Symbolic-v1:
  steps: 1000000
  num_envs: 64
  rollout_length: 32
  num_minibatches: 8
  num_epochs: 3
  hidden: [128, 128]
  activation: relu
  gamma: 0.95
  gae_lambda: 0.7
  learning_rate: 1e-3
  anneal_to: 0.1
  eval_episodes: 64
  eval_every: 1000000
navix/Navix-DoorKey-5x5-v0:
  steps: 300000
  anneal_to: 0.1
pgx/tic_tac_toe:
  steps: 1000000
  activation: relu
  learning_rate: 3e-3
  anneal_to: 0.1
  entropy_weight: 0.05  # so that self-play also visits the positions that poor moves lead to
  eval_episodes: 2048
