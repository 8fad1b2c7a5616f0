Pendulum-v1:
  steps: 12000
  learning_rate: 2e-3
  anneal_to: 0.2
  gamma: 0.98
  tau: 0.01
  batch_size: 128
