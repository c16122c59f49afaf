"""One module an algorithm: its settings, its loss and its plan."""
