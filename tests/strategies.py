"""Hypothesis strategies for values of any size, and for values beside a threshold."""

from hypothesis import strategies as st


def logs(low, high):
    return st.floats(low, high).map(lambda x: 10.0**x)


# Two factors, one on each side of 1: from a rounding error away to a third away.
BOTH_SIDES = logs(-15.5, -0.5).map(lambda gap: (1 - gap, 1 + gap))
SEEDS = st.integers(0, 2**32)
