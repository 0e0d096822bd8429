"""The density, the CDF and quantiles on arrays, on one thread."""

import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.harness import (
    ONE_THREAD,
    SCRATCH,
    VERSUS,
    Result,
    csv,
    python,
    rscript,
    run,
    versus,
)

type Case = dict[str, Any]


def _case(rows: int, p: float | None, phi_by_row: bool = False, uniform: bool = False) -> Case:
    """Simulate rows. Without ``p``, each has its own."""
    rng = np.random.default_rng(0)
    parameters = {
        "mu": np.exp(rng.normal(0.5, 0.7, rows)),
        "phi": 2 * np.exp(rng.normal(0, 0.4, rows)) if phi_by_row else 2.0,
        "p": p or rng.uniform(1.1, 1.9, rows),
    }
    x = rng.random(rows) if uniform else zm.stats.tweedie(**parameters).rvs(random_state=rng)
    return {"x": x, **parameters}


def _ours(case: Case, function: str) -> Result:
    def evaluate() -> Any:
        return getattr(zm.stats.tweedie(case["mu"], case["phi"], case["p"]), function)(case["x"])

    total = evaluate().sum()
    repeats = int(np.clip(0.5 / timeit.timeit(evaluate, number=1), 2, 1000))
    return {"total": total, "seconds": min(timeit.repeat(evaluate, number=1, repeat=repeats))}


def _superglm(cases: dict[str, Case], function: str) -> dict[str, Result]:
    arrays = {f"{name} {k}": v for name, case in cases.items() for k, v in case.items()}
    np.savez(path := SCRATCH / "rows.npz", **arrays)
    peer = run(
        python("superglm"), "peers/superglm_kernel.py", path, function, environment=ONE_THREAD
    )
    return {k: v | {"version": peer["version"]} for k, v in peer["cases"].items()} if peer else {}


def _row(work: str, case: Case, ours: Result, name: str, theirs: Result | None) -> str:
    assert theirs is None or np.isclose(ours["total"], theirs["total"], rtol=1e-6)
    return versus(
        work, ours, name, theirs, lambda r: f"{1e9 * r['seconds'] / len(case['x']):,.0f} ns"
    )


def density() -> Iterator[str]:
    """Time the log density."""
    cases = {f"p = {p}": _case(50_000, p) for p in (1.02, 1.1, 1.3, 1.5, 1.7, 1.9, 1.99)}
    cases |= {f"p = {p}, phi by row": _case(50_000, p, True) for p in (1.1, 1.5, 1.9)}
    cases |= {"p by row": _case(50_000, None), "p = 1.5, 100 rows": _case(100, 1.5)}
    peer = _superglm(cases, "logpdf")
    yield VERSUS
    for name, case in cases.items():
        yield _row(f"Log density, {name}", case, _ours(case, "logpdf"), "superglm", peer.get(name))


def tails() -> Iterator[str]:
    """Time the CDF and quantiles against the faster of two peers. R gets fewer of the rows."""
    yield VERSUS
    for function, label, few in (("cdf", "CDF", 1000), ("ppf", "Quantile", 50)):
        cases = {f"p = {p}": _case(10_000, p, uniform=function == "ppf") for p in (1.1, 1.5, 1.9)}
        peer = _superglm(cases, function)
        for name, case in cases.items():
            rows = csv(pd.DataFrame(case)[:few])
            in_r = run(
                rscript("r-tweedie"), "peers/tweedie.R", rows, function, environment=ONE_THREAD
            )
            ours, theirs, which = _ours(case, function), peer.get(name), "superglm"
            if in_r:
                in_r |= {"seconds": in_r["seconds"] * 10_000 / few, "total": ours["total"]}
                if theirs is None or in_r["seconds"] < theirs["seconds"]:
                    theirs, which = in_r, "R tweedie"
            yield _row(f"{label}, {name}", case, ours, which, theirs)
