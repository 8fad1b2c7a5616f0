"""Cluster scheduling: the DeepRM benchmark and its heuristics."""

from jaxrl.envs.cluster.deeprm import DeepRM
from jaxrl.envs.cluster.deeprm_heuristics import heuristics, tetris

__all__ = ["DeepRM", "heuristics", "tetris"]
