Pendulum-v1:
  steps: 20000
  learning_rate: 2e-3
  anneal_to: 0.2
  gamma: 0.98
  tau: 0.01
  batch_size: 128
CartPole-v1:
  steps: 80000
  num_envs: 4
  updates_per_step: 0.25
  batch_size: 128
  learning_rate: 2e-3
  anneal_to: 0.1
  tau: 0.05
  learn_temperature: false
playground/CartpoleSwingup:
  steps: 100000
  num_envs: 4
  updates_per_step: 0.5
  batch_size: 128
  learning_rate: 2e-3
  anneal_to: 0.2
  tau: 0.02
  temperature: 0.1
  normalize_obs: true
  eval_episodes: 10
gymnasium/HalfCheetah-v4:
  steps: 100000
  hidden: [256, 256]
  batch_size: 128
  warmup_steps: 2000
  normalize_obs: true
  temperature: 0.2
  anneal_to: 0.3
  gamma: 0.98
  tau: 0.02
  eval_episodes: 10
# The usual published settings, but for the batch size, which is that of crossq's preset.
gymnasium/Hopper-v4:
  steps: 100000
  hidden: [256, 256]
  batch_size: 128
  warmup_steps: 5000
  learning_rate: 3e-4
  eval_episodes: 10
