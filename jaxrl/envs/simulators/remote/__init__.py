"""Simulators over HTTP. docs/remote.md defines the protocol."""
