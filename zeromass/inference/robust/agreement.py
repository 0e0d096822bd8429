"""Whether the rows of a group agree with each other as much as its fitted intercept implies.

In small groups an effect can absorb a large value whole. No residual then shows the misfit, but
the group's other rows don't follow. Products of two rows' scores measure the groups' variance
under any distribution of the rows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from zeromass.inference.posterior import Draws
from zeromass.inference.robust.scores import RowScores
from zeromass.latent.components import Component

_FEWEST_DRAWS, _MOST_DRAWS, _ROW_BUDGET, _STEP = 4, 20, 400_000, 1e-3
# Under the model, data and replicate are exchangeable, so a group's difference is symmetric and
# can be clipped. The sum over its root sum of squares is then no wider than a standard normal.
_CLIPPED_FROM, _BEYOND_DOUBT = 0.98, 3.0


@dataclass(frozen=True)
class Agreement:
    """The squared CV of the groups' means that pairs of rows show, with its standard error."""

    component: Component
    variance: float
    error: float

    @classmethod
    def if_too_low(cls, draws: Draws, rng: np.random.Generator) -> Agreement | None:
        """Return it for the mean's finest lone intercepts, if replicates agree far more."""
        terms = sorted(draws.spec.group_effects.values(), key=lambda term: -term.size)
        lone = (b.components[0] for term in terms for b in term.blocks if len(b.components) == 1)
        component = next((c for c in lone if (c.part, c.label) == ("mean", "Intercept")), None)
        if component is None or draws.spec.likelihood.family.bounded:
            return None
        count = int(np.clip(_ROW_BUDGET // len(draws.spec.rows), _FEWEST_DRAWS, _MOST_DRAWS))
        sums = [_products(draw, component, rng) for draw in draws.singly(count)]
        observed, simulated = np.swapaxes(sums, 0, 1)
        gaps, total = simulated - observed, simulated.mean(axis=0).sum()
        limits = np.quantile(np.abs(gaps), _CLIPPED_FROM, axis=1, keepdims=True)
        gaps = np.clip(gaps, -limits, limits)
        if not (total > 0 and gaps.sum() > _BEYOND_DOUBT * np.linalg.norm(gaps, axis=1).sum()):
            return None
        means = np.exp(component.draws(draws.thin(count).values, "effect"))
        fitted = np.mean(means.var(axis=1) / means.mean(axis=1) ** 2)
        by_group = fitted * observed.mean(axis=0) / total
        return cls(component, by_group.sum(), by_group.std() * np.sqrt(len(by_group)))

    def sds(self, normals: np.ndarray | float) -> np.ndarray:
        """Return the sd of log means, this many standard errors from its estimate.

        Most samples of so skewed a sum fall short, so that estimate is one standard error up.
        """
        return np.sqrt(np.log1p(np.abs(max(self.variance, 0) + self.error * (1 + normals))))


def _products(draw: Draws, component: Component, rng: np.random.Generator) -> list[np.ndarray]:
    """Return each group's sum over pairs of rows, in the data and in a replicate."""
    *both, capable = RowScores(draw).with_replicate(rng)
    name = component.variable("effect")
    level = replace(draw, values=draw.values | {name: draw.values[name].copy()})
    effects = component.draws(level.values, "effect")
    effects[:] = logsumexp(effects, b=1 / effects.size)
    sums = []
    for rows in both:
        up, down = RowScores(level).with_mean_moved(rows, np.array([_STEP, -_STEP])).T
        scores, codes = (up - down) * np.sqrt(capable), rows.codes[component.term]
        sums.append(np.bincount(codes, scores) ** 2 - np.bincount(codes, scores**2))
    return sums
