"""Simulators outside JAX: Gymnasium's envs, FMUs, and servers."""
