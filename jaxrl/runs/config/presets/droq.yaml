Pendulum-v1:
  steps: 3000
  warmup_steps: 200
  temperature: 0.1
  learning_rate: 2e-3
  anneal_to: 0.1
  gamma: 0.98
  batch_size: 128
