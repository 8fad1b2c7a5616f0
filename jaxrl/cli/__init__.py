"""The `jaxrl` command. Commands import JAX only when they run, so `--help` is quick."""

from jaxrl.cli.app import main

__all__ = ["main"]
