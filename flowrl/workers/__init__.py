"""Rollout workers, the set that manages them, and evaluation."""
