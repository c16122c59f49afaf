"""The `flowrl` command."""
