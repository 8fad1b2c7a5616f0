"""Cluster scheduling: the DeepRM benchmark and its heuristics."""

from jaxrl.envs.cluster.deeprm.env import DeepRM
from jaxrl.envs.cluster.deeprm.heuristics import heuristics, tetris

__all__ = ["DeepRM", "heuristics", "tetris"]
