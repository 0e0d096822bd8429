"""Worked models. Run one from the repository's root, as in ``python -m models.weather``."""
