CartPole-v1:
  steps: 80000
  num_envs: 8
  updates_per_step: 0.125
  buffer_size: 80000
  learning_rate: 2e-3
  anneal_to: 0.05
  n_steps: 5
  dueling: true
  v_min: 0
