"""A model as one immutable object: its formulas, likelihood and priors, and its PyMC graph."""
