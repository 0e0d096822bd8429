"""Time zeromass beside its peers, in one run. ``make peers`` installs them."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit
from threadpoolctl import threadpool_limits

import zeromass as zm

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers"
RANDHIE = "meddol ~ logc + idp + physlm + disea + xage + female + child"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
_SCRATCH = tempfile.TemporaryDirectory()

type Result = dict[str, Any]


def _run(program: Path | str | None, *arguments: Any, one_thread: bool = False) -> Result | None:
    """Return what a script prints as JSON, or None if its program is not installed."""
    if program is None or not Path(program).exists():
        return None
    environment = os.environ | (_ONE_THREAD if one_thread else {})
    done = subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment,
        check=False,
    )
    if "there is no package called" in done.stderr or "ModuleNotFoundError" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def _csv(data: pd.DataFrame) -> Path:
    data.to_csv(path := Path(_SCRATCH.name) / "data.csv", index=False)
    return path


def _line(work: str, ours: str, peer: str, theirs: str | None, ratio: float | None) -> str:
    gain = f"{ratio:.3g}×" if ratio else ""
    return f"| {work} | {ours} | {peer}: {theirs or 'not installed'} | {gain} |"


def _median(
    run: Callable[[int], Result | None], key: Callable[[Result], float], repeats: int = 3
) -> Result | None:
    results = [result for seed in range(1, repeats + 1) if (result := run(seed))]
    return sorted(results, key=key)[len(results) // 2] if results else None


def _our_fit(data: pd.DataFrame, repeats: int = 3, **job: Any) -> Result:
    """Return the median of some fits, each in a new process, after one that fills the caches."""

    def run(seed: int, rows: pd.DataFrame = data) -> Result | None:
        return _run(
            sys.executable, HERE / "timed_fit.py", _csv(rows), json.dumps(job | {"seed": seed})
        )

    run(0, data.iloc[:700])
    return _median(run, lambda result: result["seconds"], repeats) or {}


def density() -> Iterator[str]:
    """Time the log density of 50,000 rows, on one thread."""
    rng, arrays, ours = np.random.default_rng(0), {}, {}
    for p in (1.2, 1.5, 1.8):
        for label, spread in (("one phi", 0), ("phi by row", 0.4)):
            mu = np.exp(rng.normal(0.5, 0.7, 50_000))
            phi = 2 * np.exp(rng.normal(0, spread, 50_000)) if spread else np.array(2.0)
            y, case = zm.stats.tweedie(mu, phi, p).rvs(random_state=rng), f"p = {p}, {label}"
            arrays |= {f"{case} {k}": v for k, v in {"y": y, "mu": mu, "phi": phi, "p": p}.items()}

            def evaluate(y: Any = y, parameters: Any = (mu, phi, p)) -> Any:
                return zm.stats.tweedie(*parameters).logpdf(y)

            ours[case] = evaluate().sum(), min(timeit.repeat(evaluate, number=1, repeat=30))
    np.savez(path := Path(_SCRATCH.name) / "density.npz", **arrays)
    peer = _run(
        PEERS / "superglm/bin/python", HERE / "peers/superglm_density.py", path, one_thread=True
    )
    for case, (total, seconds) in ours.items():
        theirs = peer and peer["cases"][case]
        assert not theirs or np.isclose(total, theirs["total"], rtol=1e-9)
        name, shown = (
            f"superglm {peer['version']}" if peer else "superglm",
            theirs and f"{theirs['seconds'] * 2e4:.0f} ns",
        )
        yield _line(
            f"Log density a row, {case}",
            f"{seconds * 2e4:.0f} ns",
            name,
            shown,
            theirs and theirs["seconds"] / seconds,
        )


@cache
def _glmmtmb(formula: str, repeats: int) -> tuple[str, Result | None]:
    own, path = PEERS / "r/bin/Rscript", _csv(zm.datasets.health_spending())
    program = own if own.exists() else shutil.which("Rscript")
    result = _median(
        lambda _: _run(program, HERE / "peers/glmmtmb.R", path, formula),
        lambda r: r["seconds"],
        repeats,
    )
    return f"glmmTMB {result['version']}" if result else "glmmTMB", result


def gradient() -> Iterator[str]:
    """Time the log density and gradient of a hand-written PyMC model, on one thread."""
    data = zm.datasets.health_spending()
    x = np.column_stack([np.ones(len(data)), data[RANDHIE.split()[2::2]]])
    with pm.Model() as model:
        beta, phi, p = (
            pm.Normal("beta", 0, 5, shape=8),
            pm.LogNormal("phi", 0, 3),
            pm.Uniform("p", 1, 2),
        )
        zm.Tweedie("y", pm.math.exp(pm.Data("x", x) @ beta), phi, p, observed=data["meddol"])
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.array(
        [4.5, -0.04, -0.06, 0.65, 0.02, 0.013, 0.17, -0.55, 2.28, 1.02]
    )  # Near the mode.
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: function(point), number=1, repeat=100))
    name, peer = _glmmtmb(RANDHIE, 3)
    theirs = peer and peer["gradient_seconds"]
    work = "Hand-written PyMC model of `health_spending`, value and gradient"
    yield _line(
        work,
        f"{1e3 * seconds:.2f} ms",
        name,
        theirs and f"{1e3 * theirs:.0f} ms",
        theirs and theirs / seconds,
    )


def _shown(fit: Result) -> str:
    return f"{fit['seconds']:.1f} s, ESS {fit['ess']:,.0f}"


def fits() -> Iterator[str]:
    """Time our whole posterior against glmmTMB's point estimate."""
    for formula, label, repeats in (
        (RANDHIE, "", 3),
        (RANDHIE + " + (1 | zper)", r" with `(1 \| zper)`", 1),
    ):
        ours, (name, peer) = (
            _our_fit(zm.datasets.health_spending(), repeats, formula=formula),
            _glmmtmb(formula, repeats),
        )
        theirs = peer and peer["seconds"]
        yield _line(
            f"Tweedie fit of `health_spending`{label}",
            _shown(ours),
            name,
            theirs and f"{theirs:.1f} s",
            theirs and theirs / ours["seconds"],
        )


def bambi() -> Iterator[str]:
    """Compare effective draws a second with Bambi's, for the whole call."""
    rng = np.random.default_rng(0)
    made = pd.DataFrame(rng.normal(size=(5000, 3)), columns=["a", "b", "c"])
    mu = np.exp(1 + 0.5 * made["a"] - 0.3 * made["b"] + 0.2 * made["c"])
    made["y"] = rng.negative_binomial(2, 2 / (2 + mu)) * (
        rng.random(5000) > expit(-0.5 + 0.8 * made["a"])
    )
    inflated = "negative_binomial", "Inflated", "zero_inflated_negativebinomial"
    cases = {
        "Inflated negative binomial of `salamanders`": (
            zm.datasets.salamanders(),
            "count ~ spp + mined + (1 | site)",
            "~ mined",
            *inflated,
        ),
        "The same of 5,000 simulated rows": (made, "y ~ a + b + c", "~ a", *inflated),
        "Hurdle Gamma of `health_spending`": (
            zm.datasets.health_spending(),
            RANDHIE,
            RANDHIE[7:],
            "gamma",
            "Hurdle",
            "hurdle_gamma",
        ),
    }
    for work, (data, formula, zero, family, mechanism, their_family) in cases.items():
        ours = _our_fit(data, formula=formula, family=family, zeros=[mechanism, zero])
        job = {"formula": formula, "zero": zero, "family": their_family, "seed": 1}
        for size in (
            {"draws": 4, "options": {"tune": 4}},
            {"draws": 1000, "options": {}},
        ):  # The first fills its caches.
            peer = _run(
                PEERS / "bambi/bin/python",
                HERE / "peers/bambi_fit.py",
                _csv(data),
                json.dumps(job | size),
            )
        ratio = peer and (ours["ess"] / ours["seconds"]) / (peer["ess"] / peer["seconds"])
        yield _line(
            f"{work}, ESS a second",
            _shown(ours),
            f"Bambi {peer['version']}" if peer else "Bambi",
            peer and _shown(peer),
            ratio,
        )


def censoring() -> Iterator[str]:
    """Time fits of 5,000 rows with a detection limit, against the same without."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = zm.stats.tweedie(np.exp(0.3 * x), 1.04, 1.6).rvs(random_state=rng)
    limit = float(np.quantile(y, 0.33))
    data = pd.DataFrame({"x": x, "y": np.where(y < limit, 0, y), "rounded": y.round(1)})
    for family in ("tweedie", "gamma", "lognormal"):
        job = {"formula": "y ~ x", "family": family} | (
            {} if family == "tweedie" else {"zeros": ["Hurdle", "~ 1"]}
        )
        plain = _our_fit(data, 1, **job)
        recorded = {"a detection limit": {"detection_limit": limit}}
        if family == "tweedie":
            recorded["rounding"] = {"formula": "rounded ~ x", "resolution": 0.1}
        for label, more in recorded.items():
            ours = _our_fit(data, 1, **job | more)
            yield _line(
                f"5,000 rows, {family} with {label}",
                _shown(ours),
                "without",
                _shown(plain),
                plain["seconds"] / ours["seconds"],
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (density, gradient, fits, bambi, censoring)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    print("| Work | zeromass | Peer | Speed-up |\n|---|---|---|---|")
    for name in chosen:
        for line in parts[name]():
            print(line, flush=True)
