"""Policies: a learning half in torch, and an acting half that goes to the workers."""
