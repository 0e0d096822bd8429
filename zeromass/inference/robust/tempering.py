"""Group sds that the misfit has inflated, and the posterior without that.

Where rows vary more than the family allows, groups differ by chance more than it expects, and
their sd takes that up. The likelihood is then raised to the power at which shuffled groups differ
no more than they would under the model.
"""

from dataclasses import dataclass, replace

import numpy as np

from zeromass.compiler.target import Target
from zeromass.design.rows import summing
from zeromass.inference.curvature import fit_coordinates
from zeromass.inference.diagnostics import MOST_RHAT
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.scores import RowScores
from zeromass.inference.sampling import sample
from zeromass.inference.settings import SamplerSettings
from zeromass.latent.components import Component
from zeromass.specification.specification import Specification

# A power above the first changes little. An sd is inflated if tempering leaves under the second.
_MOST_POWER, _INFLATED = 0.9, 0.85
_MOST_ROUNDS, _SETTLED = 5, 0.9
_SHUFFLED_GROUPS, _MOST_SHUFFLES, _MOST_ROWS = 1000, 50, 1_000_000
# Shifts of the log mean. The nearest to a group's best loses 3% of its likelihood ratio.
_SHIFTS = np.append(0, np.outer([-1, 1], 3 / 1.8 ** np.arange(11)))


@dataclass(frozen=True)
class Tempered:
    """The draws under a power of the likelihood, the sds that it lowers, and any doubt of them."""

    draws: Draws
    power: float
    inflated: list[str]
    doubt: str


def _components(spec: Specification) -> list[Component]:
    terms = spec.group_effects.values()
    return [own for term in terms for own in term.components if own.part == "mean"]


def _power(draw: Draws, rng: np.random.Generator) -> float:
    """Return how far shuffled groups differ in a replicate, over how far they do in the data."""
    spec, at = draw.spec, RowScores(draw)
    finest = max((own.term for own in _components(spec)), key=lambda k: spec.group_effects[k].size)
    ends = np.cumsum(spec.rows.repeats)
    count = int(min(ends[-1], _MOST_ROWS))
    copies = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
    moves = np.outer(_SHIFTS, np.equal(at.names, "mean"))
    observed, rows = at.moved(spec.rows, moves, "y"), spec.rows.take(copies)
    capable = at.capable(observed[:, 0])[copies, None]
    y = spec.likelihood.by_row.draw(rng, draw.inputs(rows))[0]
    simulated = at.moved(replace(rows, data={**rows.data, "y": y}), moves, "y")
    shuffles = min(-(-_SHUFFLED_GROUPS // spec.group_effects[finest].size), _MOST_SHUFFLES)

    def likelihood_ratio(values: np.ndarray) -> float:
        with np.errstate(invalid="ignore"):
            gains = np.nan_to_num((values - values[:, :1]) * capable)
        groups = (summing(rng.permutation(rows.codes[finest])).T for _ in range(shuffles))
        return sum((members @ gains).max(axis=1).sum() for members in groups)

    return min(1.0, likelihood_ratio(simulated) / max(likelihood_ratio(observed[copies]), 1e-300))


def _inflated(own: Draws, tempered: Draws) -> list[str]:
    """Return the sds that tempering lowers."""
    lowered = (
        component.variable("sd")
        for component in _components(own.spec)
        if np.median(component.draws(tempered.values, "sd"))
        < _INFLATED * np.median(component.draws(own.values, "sd"))
    )
    return list(dict.fromkeys(lowered))


def temper(draws: Draws, settings: SamplerSettings) -> Tempered | None:
    """Sample the tempered posterior, or return None if no sd was inflated."""
    spec, rng = draws.spec, np.random.default_rng([settings.seed, 6])
    if not _components(spec) or (power := _power(draws.take([-1]), rng)) > _MOST_POWER:
        return None
    # Inflated effects hide some of the misfit, so the power falls as they shrink.
    for _ in range(_MOST_ROUNDS):
        target = Target.build(replace(spec, power=power))
        coordinates = fit_coordinates(target, settings.options.get("cores"))
        point = rng.standard_normal((1, 1, len(coordinates.centre)))
        point[..., : len(coordinates.shifts)] = 0
        typical = Draws.of(spec, target.report(coordinates.positions(point))[0])
        power, last = _power(typical, rng), power
        if power > _SETTLED * last:
            break
    if not _inflated(draws, typical):
        return None
    settings.say(f"The misfit inflates a group sd. Sampling again, with rows weighted {power:.2g}.")
    groups, diagnostics = sample(replace(spec, power=power), settings)
    if not groups["posterior"].attrs["complete"]:
        raise KeyboardInterrupt
    tempered, doubt = Draws.of(spec, groups["posterior"]), ""
    if diagnostics.divergences or diagnostics.r_hat > MOST_RHAT:
        doubt = (
            f"That run had an R-hat of {diagnostics.r_hat:.3f} and {diagnostics.divergences} "
            "divergences, so use more draws, or a family that fits better."
        )
    inflated = _inflated(draws, tempered)
    return Tempered(tempered, power, inflated, doubt) if inflated else None
