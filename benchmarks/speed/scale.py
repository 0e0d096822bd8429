"""How the time of a gradient and the memory grow with rows, groups and dummy columns."""

import json
import sys
import time
import timeit
from collections.abc import Iterator

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.harness import heading, peak_memory, row, run
from zeromass.compiler.target import Target

# Rows, groups, and levels of each of three factors.
_SIZES = (
    *((rows, rows // 10, 5) for rows in (50_000, 500_000, 5_000_000)),
    *((500_000, groups, 5) for groups in (500, 5000)),
    *((500_000, 5000, levels) for levels in (50, 500)),
)


def _measure(rows: int, groups: int, levels: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: pd.Categorical(rng.integers(levels, size=rows)) for name in "abc"})
    data = data.assign(x=rng.normal(size=rows), g=rng.integers(groups, size=rows))
    data["y"] = zm.stats.tweedie(np.exp(0.3 * data["x"]), 3, 1.5).rvs(random_state=rng)
    began = time.perf_counter()
    target = Target.build(zm.Model("y ~ x + a + b + c + (1 | g)", data)._spec)
    set_up = time.perf_counter() - began
    gradient = min(timeit.repeat(lambda: target.log_posterior(target.start), number=1, repeat=20))
    return {"set_up": set_up, "gradient": gradient}


def growth() -> Iterator[str]:
    """Measure a Tweedie with a slope, three factors and a random intercept, each in a process."""
    yield heading("Rows", "Groups", "Columns", "Set-up", "Gradient", "A row", "Added memory")
    for size in _SIZES:
        found = run(sys.executable, "scale.py", *size)
        assert found is not None
        yield row(
            *(f"{count:,}" for count in (*size[:2], 3 * size[2] - 1)),
            f"{found['set_up']:.1f} s",
            f"{1e3 * found['gradient']:.3g} ms",
            f"{1e9 * found['gradient'] / size[0]:.1f} ns",
            f"{1e3 * found['memory']:,.0f} MB",
        )


if __name__ == "__main__":
    _measure(20_000, 100, 5)  # Loads all the code.
    before = peak_memory()
    print(json.dumps(_measure(*map(int, sys.argv[1:])) | {"memory": peak_memory() - before}))
