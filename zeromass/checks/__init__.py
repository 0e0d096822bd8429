"""Posterior predictive checks: statistics, verdicts and plots."""
