"""`y ~ x + (1 | g)` with only its intercept and effects unknown, solved on a grid with SciPy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import Phase, settings
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at

SD, SLOPE, SHAPE, PI, RHO = 0.6, 0.4, 2.0, 0.3, 0.25
INTERCEPTS, EFFECTS = np.linspace(-2, 2, 81), np.linspace(-3.6, 3.6, 145)
LOG_PRIOR = special.log_softmax(-((INTERCEPTS / 0.3) ** 2) / 2)
LOG_EFFECTS = special.log_softmax(-((EFFECTS / SD) ** 2) / 2)
# The grids have one step, so the sum of an intercept and an effect lies on a third.
SUMS, AT = np.linspace(-5.6, 5.6, 225), np.add.outer(range(81), range(145))
FAMILIES = {
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta: stats.nbinom(SHAPE, SHAPE / (SHAPE + np.exp(eta))),
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
    "gamma": lambda eta: stats.gamma(SHAPE, scale=np.exp(eta) / SHAPE),
    "tweedie": lambda eta: zm.stats.tweedie(np.exp(eta), 1.0, 1.5),
}


@dataclass(frozen=True)
class Case:
    family: str
    rows: str | None = None
    state: bool = False

    def __str__(self):
        return "-".join(filter(None, [self.family, self.rows, "state" * self.state]))

    def log_density(self, y, eta):
        base = FAMILIES[self.family](eta)
        with np.errstate(divide="ignore"):
            own = base.logpmf(y) if self.counts else base.logpdf(y)
        if self.rows == "hurdle":
            return np.where(y == 0, np.log(PI), np.log1p(-PI) + own - base.logsf(0))
        if self.rows == "inflated":
            return np.logaddexp(np.where(y == 0, np.log(PI), -np.inf), np.log1p(-PI) + own)
        return own

    @property
    def counts(self):
        return self.family not in ("gamma", "tweedie")

    def simulate(self, sizes, seed):
        """Return sorted rows of which few are distinct. Under a state, the second group is 0."""
        rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
        x = np.arange(len(g)) % 2
        y = FAMILIES[self.family](SLOPE * x + rng.normal(0, SD, len(sizes))[g]).rvs(
            random_state=rng
        )
        y = np.ceil(y) * (rng.random(len(g)) > PI * bool(self.rows)) * ((g != 1) | (not self.state))
        return pd.DataFrame({"g": g, "x": x, "y": y}).sort_values(
            ["g", "x", "y"], ignore_index=True
        )

    def fit(self, data, intercepts, effects, **arguments):
        """Return a fit with these draws, by (draw,) and (draw, group)."""
        zeros, values = (
            [],
            {"shape": SHAPE} if self.family in ("gamma", "negative_binomial") else {},
        )
        if values:
            values["dispersion_coef"] = -np.log(SHAPE)
        if self.rows:
            zeros.append({"hurdle": zm.Hurdle, "inflated": zm.Inflated}[self.rows]("~ 1"))
            values["zero_coef"] = special.logit(PI)
        if self.state:
            zeros.append(zm.GroupState(group="g"))
            values["state_coef"] = special.logit(RHO)
        family = zm.families.Tweedie(p=1.5) if self.family == "tweedie" else self.family
        return fit_at(
            zm.Model("y ~ x + (1 | g)", data, family=family, zeros=zeros, **arguments),
            len(intercepts),
            mean_coef=np.c_[intercepts, np.full(len(intercepts), SLOPE)],
            mean_g_sd=SD,
            mean_g_effect=effects[..., None],
            **values,
        )


def few(examples):
    """Return settings for a property whose examples are too slow to shrink."""
    return settings(max_examples=examples, phases=[Phase.explicit, Phase.generate])


def with_repeats(data):
    return data.groupby(list(data)).size().reset_index(name="n")


class Exact:
    """The posterior of some rows on the grid."""

    def __init__(self, case, data):
        self.case, self.data, self.y, self.g = (
            case,
            data,
            data["y"].to_numpy(),
            data["g"].to_numpy(),
        )
        self.eta = SUMS[:, None] + SLOPE * data["x"].to_numpy()
        self.by_row = case.log_density(self.y, self.eta)
        self.joints = [self.joint(self.g == g) for g in np.unique(self.g)]
        self.groups = special.logsumexp(self.joints, axis=2)
        self.log_posterior = LOG_PRIOR + self.groups.sum(axis=0)

    def log_likelihood(self, rows, more=None):
        """Return that of one group's rows, and of a further positive, by the sum on the grid."""
        capable = self.by_row[:, rows].sum(axis=1) + (0 if more is None else more)
        if not self.case.state:
            return capable
        silent = more is None and not self.y[rows].any()
        return np.logaddexp(np.log(RHO) if silent else -np.inf, np.log1p(-RHO) + capable)

    def joint(self, rows, more=None):
        return self.log_likelihood(rows, more)[AT] + LOG_EFFECTS

    def log_evidence(self, group, rows, more=None):
        """Return it with only these rows of the group."""
        others = self.log_posterior - self.groups[group]
        return special.logsumexp(others[:, None] + self.joint(rows, more))

    def rest(self, row):
        return (self.g == self.g[row]) & (np.arange(len(self.g)) != row)

    def loo(self, leave_out=None):
        whole = special.logsumexp(self.log_posterior)
        if leave_out:
            return whole - special.logsumexp(self.log_posterior - self.groups, axis=1)
        kind = self.data.groupby(list(self.data)).ngroup().to_numpy()
        first = np.unique(kind, return_index=True)[1]
        return whole - np.array([self.log_evidence(self.g[i], self.rest(i)) for i in first])[kind]

    def draw(self, count, seed):
        """Return independent draws of the intercept and the effects."""
        rng = np.random.default_rng(seed)

        def pick(logs):
            bounds = special.softmax(logs, axis=-1).cumsum(axis=-1)
            return (bounds < (rng.permutation(count) + 0.5)[:, None] / count).sum(axis=-1)

        at = pick(self.log_posterior)
        effects = np.transpose([EFFECTS[pick(joint[at])] for joint in self.joints])
        # Spread within each cell, since ties would leave no tail to fit.
        return INTERCEPTS[at] + rng.uniform(-0.025, 0.025, count), (
            effects + rng.uniform(-0.025, 0.025, effects.shape)
        )

    def fit(self, count, seed=0):
        return self.case.fit(self.data, *self.draw(count, seed))
