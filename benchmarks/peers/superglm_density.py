"""Time superglm's Tweedie log density on the arrays in a file. Runs in superglm's environment."""

import json
import sys
import timeit
from importlib.metadata import version

import numpy as np
from superglm import tweedie_logpdf

results = {}
with np.load(sys.argv[1]) as saved:
    for case in {name.rpartition(" ")[0] for name in saved}:
        y, mu, phi, p = (saved[f"{case} {name}"] for name in ("y", "mu", "phi", "p"))
        # It takes a dispersion for each row as phi over weights.
        arguments = (
            (y, mu, float(phi), float(p)) if phi.ndim == 0 else (y, mu, 1.0, float(p), 1 / phi)
        )
        total = tweedie_logpdf(*arguments).sum()
        seconds = min(timeit.repeat(lambda a=arguments: tweedie_logpdf(*a), number=1, repeat=30))
        results[case] = {"seconds": seconds, "total": total}
print(json.dumps({"version": version("superglm"), "cases": results}))
