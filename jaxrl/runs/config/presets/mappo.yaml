jaxmarl/MPE_simple_spread_v3:
  steps: 3000000
  num_envs: 64
  rollout_length: 26
  num_epochs: 3
  activation: relu
  normalize_obs: true
  learning_rate: 3e-3
  anneal_to: 0.05
  gamma: 0.9
  gae_lambda: 0.8
  reward_scale: 0.2
