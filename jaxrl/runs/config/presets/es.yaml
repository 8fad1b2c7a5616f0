# steps is iterations × num_envs × the env's max_steps.
cluster/deeprm:
  steps: 20480000
  num_envs: 256
  hidden: [8]
  normalize_obs: true
  anneal_to: 0.1
cluster/placement:
  steps: 8000000
  agent: node_scorer
  hidden: []
  num_envs: 16
  population: 16
  sigma: 0.2
  learning_rate: 0.05
  anneal_to: 0.2
  eval_episodes: 8
