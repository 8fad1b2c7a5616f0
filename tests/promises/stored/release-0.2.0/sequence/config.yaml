format: 1
method: ewc
learner: ppo
preset: false
hidden:
- 4
eval_episodes: 4
eval_every: 64
log_every: 32
num_envs: 2
rollout_length: 8
num_minibatches: 2
sequence:
- name: Pendulum-v1
  max_steps: 8
  g: 5.0
- name: Pendulum-v1
  max_steps: 8
  g: 20.0
steps: 64
order:
- task_1
- task_2
versions:
  jaxrl: 0.2.0
  jax: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  gymnax: 1.1.0
  brax: 0.14.2
  orbax-checkpoint: 0.11.36
