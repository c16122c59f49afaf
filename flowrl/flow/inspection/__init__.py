"""Looking at a plan: as text, as a diagram and as a profile."""
