format: 1
learner: ppo
env:
  name: <object Mixed 3fe634c3 by a17f44a9>
steps: 12000
num_envs: 16
rollout_length: 12
num_epochs: 4
num_minibatches: 2
num_microbatches: 1
gamma: 0.8
normalize_obs: true
hidden:
- 16
activation: tanh
agent: null
critic: null
reward_scale: 1.0
gae_lambda: 0.95
clip: 0.2
value_weight: 0.5
entropy_weight: 0.01
objective: null
learning_rate: 0.01
max_grad_norm: 0.5
anneal_to: 1.0
anneal_steps: null
optimizer: null
seed: 0
eval_episodes: 8
eval_steps: null
eval_every: null
checkpoint_every: null
log_every: null
keep_checkpoints: 3
init_from: null
devices: null
versions:
  jaxrl: 0.1.0
  jax: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  gymnax: 1.1.0
  brax: 0.14.2
  orbax-checkpoint: 0.11.36
