"""Simulators over HTTP. docs/reference/protocol.md defines the protocol."""
