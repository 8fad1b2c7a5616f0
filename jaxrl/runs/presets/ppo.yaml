# Tuned settings by env. Rates anneal to a floor above zero, so a run that is extended still learns.
CartPole-v1:
  steps: 200000
  anneal_to: 0.1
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
