"""Regression models: their specification, sampling and results."""
