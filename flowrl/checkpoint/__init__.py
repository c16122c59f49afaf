"""The checkpoint format. Knows no reinforcement learning."""
