"""From formulas and data frames to arrays. Nothing here knows of PyMC."""
