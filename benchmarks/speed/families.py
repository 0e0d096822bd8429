"""Each family's whole fit of 20,000 simulated rows, against glmmTMB's point estimate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import zeromass as zm
from benchmarks.speed.fits import glmmtmb_fit
from benchmarks.speed.harness import heading, our_fit, row

_ROWS, _TERMS = 20_000, "a + b + c + f"
# Our family, and glmmTMB's where it has one and the time is not only there for comparison.
_PEERS = {
    "negative_binomial": None,
    "negative_binomial_1": "nbinom1",
    "com_poisson": "compois",
    "binomial": "binomial",
    "beta_binomial": "betabinomial",
    "gamma": None,
    "beta": "beta_family",
    "generalized_gamma": None,
}


def _simulated() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(_ROWS, 3)), columns=["a", "b", "c"])
    level, n = rng.integers(4, size=_ROWS), rng.integers(2, 30, _ROWS)
    eta = (0.4 * data["a"] - 0.3 * data["b"] + 0.1 * data["c"] + 0.1 * level).to_numpy()
    mu, on = np.exp(eta), rng.random(_ROWS) < expit(0.5 + 0.5 * data["a"])
    share = rng.beta(5 * expit(eta - 1), 5 * expit(1 - eta))
    counts, amounts = rng.negative_binomial(2 * mu, 2 / 3), on * mu * rng.lognormal(0, 0.8, _ROWS)
    responses = dict.fromkeys(("negative_binomial", "negative_binomial_1", "com_poisson"), counts)
    responses |= {"binomial": rng.binomial(n, expit(eta - 1)), "beta": on * share}
    responses |= {"beta_binomial": rng.binomial(n, share), "gamma": amounts}
    responses["tweedie"] = zm.stats.tweedie(mu, 2, 1.4 + 0.05 * level).rvs(random_state=rng)
    return data.assign(f=np.array(list("klmn"))[level], n=n, generalized_gamma=amounts, **responses)


def families() -> Iterator[str]:
    """Time a process's first fit and its second, since the first also loads the machine code."""
    data = _simulated()
    yield heading("Family", "First fit", "Second fit", "ESS", "glmmTMB")
    for name, theirs in _PEERS.items():
        kind, job = zm.families.BY_NAME[name], dict[str, Any](family=name, again=True)
        job |= {"trials": "n"} if kind.takes_trials else {}
        job |= {} if kind.has_zeros else {"zeros": ["Hurdle", "~ a"]}
        ours = our_fit(data, 1, formula=f"{name} ~ {_TERMS}", **job)
        response = f"cbind({name}, n - {name})" if kind.takes_trials else name
        zeros = "~ 0" if kind.has_zeros else "~ a"
        peer = theirs and glmmtmb_fit(data, f"{response} ~ {_TERMS}", 1, "~ 1", zeros, theirs)
        yield _row(f"`{name}`", ours, f"{peer['seconds']:.1f} s" if peer else "")
    for power in (None, "~ f"):
        ours = our_fit(data, 1, formula=f"tweedie ~ {_TERMS}", power=power, again=True)
        yield _row(f"`Tweedie(p={power!r})`", ours, "")


def _row(name: str, ours: dict[str, Any], peer: str) -> str:
    times = (f"{ours[key]:.2f} s" for key in ("seconds", "again"))
    return row(name, *times, f"{ours['ess']:,.0f}", peer)
