"""Many runs at once: several seeds, and a search for settings."""
