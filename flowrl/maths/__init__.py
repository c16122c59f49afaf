"""Pure functions: returns, V-trace, distributions."""
