"""Envs around other envs."""
