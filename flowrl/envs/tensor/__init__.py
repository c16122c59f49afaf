"""Envs that are written as batched torch functions."""
