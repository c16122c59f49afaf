"""Lazy streams: the graph, its scheduler and its metrics. Knows no reinforcement learning."""
