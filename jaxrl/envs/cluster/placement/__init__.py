"""Placing pods on GPU nodes, as in the study of fragmentation by Weng et al. (2023)."""
