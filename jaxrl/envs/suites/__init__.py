"""Adapters for suites of envs that are written in JAX. Each imports its suite on first use."""
