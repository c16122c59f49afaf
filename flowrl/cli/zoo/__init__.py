"""Hyperparameter files of rl-baselines3-zoo, read as data."""
