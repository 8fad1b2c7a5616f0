format: 1
design: tests.teaching.plants:tree
order:
- up
- top
versions:
  jaxrl: 0.2.0
  jax: 0.10.2
  flax: 0.12.8
  optax: 0.2.9
  gymnax: 1.1.0
  brax: 0.14.2
  orbax-checkpoint: 0.11.36
