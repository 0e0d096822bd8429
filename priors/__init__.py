"""Priors for the models in ``models/``, a file for each field. Copy them and edit them."""
