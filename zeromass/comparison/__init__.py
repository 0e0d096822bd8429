"""Pointwise scores, leave-one-out cross-validation and the comparison of models."""
