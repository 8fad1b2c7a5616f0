# steps is iterations × num_envs × the env's max_steps.
cluster/deeprm:
  steps: 20480000
  num_envs: 256
  hidden: [8]
  normalize_obs: true
  anneal_to: 0.1
cluster/placement:
  steps: 6000000
  agent: node_scorer
  hidden: []
  num_envs: 16
  population: 16
  sigma: 0.25
  learning_rate: 0.12
  anneal_to: 0.2
  eval_episodes: 4
