"""Replay of job traces on a pool of processors."""
