Pendulum-v1:
  learning_rate: 2e-3
  anneal_to: 0.2
  gamma: 0.98
  tau: 0.01
MountainCarContinuous-v0:
  steps: 50000
  anneal_to: 0.2
  normalize_obs: true
  n_steps: 3
  # Gentle actions never reach the goal.
  noise: 0.8
