format: 1
learner: ppo
env:
  name: <object Pendulum-v1 70c7c0e9 by f334428e>
steps: 64
num_envs: 2
rollout_length: 8
num_epochs: 4
num_minibatches: 2
num_microbatches: 1
gamma: 0.99
normalize_obs: false
hidden:
- 4
activation: tanh
agent: null
critic: null
shared_torso: false
actor_keys: null
critic_keys: null
reward_scale: 1.0
gae_lambda: 0.95
clip: 0.2
value_weight: 0.5
entropy_weight: 0.01
objective: null
learning_rate: 0.001
critic_learning_rate: null
max_grad_norm: 0.5
anneal_to: 1.0
anneal_steps: null
optimizer: null
seed: 0
eval_episodes: 4
eval_steps: null
eval_every: 64
checkpoint_every: null
log_every: 32
keep_checkpoints: 3
init_from: null
devices: null
place: <object Place 62af610e by f334428e>
versions:
  jaxrl: 0.2.0
  jax: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  gymnax: 1.1.0
  brax: 0.14.2
  orbax-checkpoint: 0.11.36
