"""Looking at a plan: as text, as a picture and as a profile."""
