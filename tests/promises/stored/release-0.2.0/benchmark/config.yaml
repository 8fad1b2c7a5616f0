format: 1
learner:
- ppo
- a2c
env:
  name:
  - CartPole-v1
  max_steps: 40
preset: false
hidden:
- 4
eval_episodes: 4
eval_every: 64
log_every: 32
steps: 64
num_envs: 2
rollout_length: 8
num_minibatches: 2
seeds: 2
versions:
  jaxrl: 0.2.0
  jax: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  gymnax: 1.1.0
  brax: 0.14.2
  orbax-checkpoint: 0.11.36
