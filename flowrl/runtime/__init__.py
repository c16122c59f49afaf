"""Actors and their transport. Knows no reinforcement learning."""
