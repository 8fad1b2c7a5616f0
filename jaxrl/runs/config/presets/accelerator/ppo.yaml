# Sizes for one GPU or TPU. Their returns are unmeasured; the manual gives their sources.
brax/hopper: &brax
  steps: 50000000
  num_envs: 2048
  rollout_length: 10
  num_minibatches: 32
  hidden: [256, 256]
  learning_rate: 3e-4
  anneal_to: 0.1
  normalize_obs: true
  reward_scale: 0.1
  entropy_weight: 0.0
brax/walker2d: *brax
# Brax gathers several short unrolls for each update. Here they are one rollout of their total length.
brax/ant:
  <<: *brax
  num_envs: 4096
  rollout_length: 80
  gamma: 0.97
brax/halfcheetah:
  <<: *brax
  rollout_length: 160
  num_epochs: 8
  gamma: 0.95
brax/humanoid:
  <<: *brax
  rollout_length: 160
  num_epochs: 8
  gamma: 0.97
Asterix-MinAtar: &minatar
  steps: 20000000
  num_envs: 4096
  rollout_length: 128
  num_epochs: 3
  num_minibatches: 128
  agent: cnn
  learning_rate: 3e-4
Breakout-MinAtar: *minatar
Freeway-MinAtar: *minatar
Seaquest-MinAtar: *minatar
SpaceInvaders-MinAtar: *minatar
cluster/deeprm:
  steps: 30000000
  num_envs: 2048
  num_minibatches: 16
  gamma: 1
  reward_scale: 0.05
  learning_rate: 3e-3
  anneal_to: 0.1
