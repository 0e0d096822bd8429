"""Intervals that hold where the family's variance is wrong. docs/robust.md gives the method."""
