"""Priors for the models in ``models/``, a file for each field. Copy them and edit them.

Each value is a judgement, with its reason beside it. A range holds 89% of its prior.
"""
