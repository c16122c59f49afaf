"""Every kind of environment, behind one interface for each way of stepping."""
