"""flowrl: reinforcement learning as lazy iterator plans."""

__version__ = "0.1.0"
