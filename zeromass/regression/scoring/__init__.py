"""Scores of held-out units, with states summed out and their own effects integrated out."""
