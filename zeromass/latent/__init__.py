"""Latent terms: group effects and smooths."""
