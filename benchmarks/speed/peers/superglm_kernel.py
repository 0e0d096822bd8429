"""Time a Tweedie function of superglm's on the arrays in a file. Runs in its environment."""

import json
import sys
import timeit
from functools import partial
from importlib.metadata import version

import numpy as np
import superglm
from superglm.distributional.kernels.tweedie import evaluate_kernel_rows


def by_row(*arrays: np.ndarray) -> np.ndarray:
    """Return the log density with a p for each row, from the kernel of its TweedieLSS."""
    return evaluate_kernel_rows(*arrays, "prior", derivative_order=0).log_likelihood


results = {}
with np.load(sys.argv[1]) as saved:
    for case in {name.rpartition(" ")[0] for name in saved}:
        x, mu, phi, p = (saved[f"{case} {name}"] for name in ("x", "mu", "phi", "p"))
        family = superglm.TweedieLSS(power_lower=1.001, power_upper=1.999)
        theta = np.column_stack(np.broadcast_arrays(mu, phi, p))
        if sys.argv[2] != "logpdf":
            call = partial({"cdf": family.cdf, "ppf": family.quantile}[sys.argv[2]], x, theta)
        elif p.ndim:
            call = partial(by_row, x, *theta.T.copy(), np.ones(len(x)))
        elif phi.ndim:  # It takes a dispersion for each row as phi over weights.
            call = partial(superglm.tweedie_logpdf, x, mu, 1.0, float(p), 1 / phi)
        else:
            call = partial(superglm.tweedie_logpdf, x, mu, float(phi), float(p))
        total = call().sum()
        repeats = int(np.clip(0.5 / timeit.timeit(call, number=1), 2, 1000))
        results[case] = {
            "seconds": min(timeit.repeat(call, number=1, repeat=repeats)),
            "total": total,
        }
print(json.dumps({"version": version("superglm"), "cases": results}))
