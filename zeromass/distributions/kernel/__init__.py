"""The Tweedie's numerics in numba, shared by ``zm.stats.tweedie`` and ``zm.Tweedie``.

docs/numerics.md derives the formulas. Throughout, ``u = (2 - p) log y - log phi``,
``m = exp(u) / (2 - p)`` and ``alpha = (2 - p) / (p - 1)``.
"""
