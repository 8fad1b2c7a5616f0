Pendulum-v1:
  steps: 3000
  warmup_steps: 200
  learning_rate: 2e-3
  gamma: 0.98
  tau: 0.01
  batch_size: 128
