Pendulum-v1:
  steps: 20000
  learning_rate: 2e-3
  anneal_to: 0.2
  gamma: 0.98
  batch_size: 128
# The paper's settings, but for its critics of 2 × 2048 and batches of 256, which take a CPU hours.
gymnasium/Hopper-v4:
  steps: 100000
  hidden: [256, 256]
  batch_size: 128
  warmup_steps: 5000
  eval_episodes: 10
