"""Estimate again the group sds that a misfit has inflated.

Where rows vary more than the family allows, groups differ by chance more than it expects, and
their sd takes that up. The likelihood is then raised to the power at which shuffled groups differ
no more than they would under the model. That is too little for small groups, whose sd is also
held where the agreement of their rows puts it.
"""

from dataclasses import dataclass, replace

import numpy as np

from zeromass.compiler.target import Target
from zeromass.design.rows import Rows, summing
from zeromass.inference.diagnostics import MOST_RHAT
from zeromass.inference.modes import first_coordinates
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.agreement import Agreement
from zeromass.inference.robust.scores import RowScores
from zeromass.inference.sampling import sample
from zeromass.inference.settings import SamplerSettings
from zeromass.latent.components import Component
from zeromass.priors import LogNormal
from zeromass.specification.specification import Specification

# A power above the first changes little. An sd is inflated if under the second of it is left.
_MOST_POWER, _INFLATED = 0.9, 0.85
_MOST_ROUNDS, _SETTLED = 5, 0.9
_SHUFFLED_GROUPS, _MOST_SHUFFLES = 1000, 50
# Shifts of the log mean. The nearest to a group's best loses 3% of its likelihood ratio.
_SHIFTS = np.append(0, np.outer([-1, 1], 3 / 1.8 ** np.arange(11)))


@dataclass(frozen=True)
class Tempered:
    """The family's variables under a power of the likelihood, and the sds that this lowers."""

    values: dict[str, np.ndarray]
    power: float
    inflated: list[str]
    doubt: str


def _components(spec: Specification) -> list[Component]:
    terms = spec.group_effects.values()
    return [own for term in terms for own in term.components if own.part == "mean"]


def _median_sd(draws: Draws, component: Component) -> float:
    return float(np.median(component.draws(draws.values, "sd")))


def shuffled_power(draw: Draws, rng: np.random.Generator) -> float:
    """Return how far shuffled groups differ in a replicate, over how far they do in the data."""
    if not _components(draw.spec):
        return 1.0
    terms, at = draw.spec.group_effects, RowScores(draw)
    finest = max((terms[own.term] for own in _components(draw.spec)), key=lambda term: term.size)
    observed, simulated, capable = at.with_replicate(rng)
    shuffles = min(-(-_SHUFFLED_GROUPS // finest.size), _MOST_SHUFFLES)

    def likelihood_ratio(rows: Rows) -> float:
        gains = at.with_mean_moved(rows, _SHIFTS) * capable[:, None]
        groups = (summing(rng.permutation(rows.codes[finest.name])).T for _ in range(shuffles))
        return sum((members @ gains).max(axis=1).sum() for members in groups)

    return min(1.0, likelihood_ratio(simulated) / max(likelihood_ratio(observed), 1e-300))


def _inflated(own: Draws, other: Draws) -> list[str]:
    """Return the sds that are lower in other draws."""
    lower = (
        c for c in _components(own.spec) if _median_sd(other, c) < _INFLATED * _median_sd(own, c)
    )
    return list(dict.fromkeys(component.variable("sd") for component in lower))


def _holding(spec: Specification, component: Component, sd: float) -> Specification:
    """Return the model with a prior on one sd that its groups move by about 1%."""
    slot, size = component.sd_slot(spec.priors), spec.group_effects[component.term].size
    prior = LogNormal(np.log(sd), 0.1 / np.sqrt(size))
    held = replace(slot, variable=component.variable("sd"), prior=prior, given=True)
    others = {name: other for name, other in spec.priors.items() if other is not slot}
    return replace(spec, priors=others | {held.name: held})


def temper(
    draws: Draws, power: float, agreement: Agreement | None, settings: SamplerSettings
) -> Tempered | None:
    """Sample again, starting from the draws' own power, or return None if no sd was inflated."""
    spec, rng = draws.spec, np.random.default_rng([settings.seed, 6])
    if agreement and agreement.sds(0) < _INFLATED * _median_sd(draws, agreement.component):
        spec = _holding(spec, agreement.component, float(agreement.sds(0)))
    elif power > _MOST_POWER:
        return None
    # Inflated effects hide some of the misfit, so the power falls as they shrink.
    for _ in range(_MOST_ROUNDS):
        target = Target.build(replace(spec, power=power))
        coordinates = first_coordinates(target, settings.options.get("cores"))
        point = rng.standard_normal((1, 1, len(coordinates.centre)))
        point[..., : len(coordinates.shifts)] = 0
        typical = Draws.of(spec, target.report(coordinates.positions(point))[0])
        power, last = shuffled_power(typical, rng), power
        if power > _SETTLED * last:
            break
    if not _inflated(draws, typical):
        return None
    settings.say(f"The misfit inflates a group sd. Sampling again, with rows weighted {power:.2g}.")
    groups, diagnostics = sample(replace(spec, power=power), settings)
    if not groups["posterior"].attrs["complete"]:
        raise KeyboardInterrupt
    tempered, doubt = Draws.of(spec, groups["posterior"]), ""
    if not (inflated := _inflated(draws, tempered)):
        return None
    if diagnostics.divergences or diagnostics.r_hat > MOST_RHAT:
        doubt = (
            f"That run had an R-hat of {diagnostics.r_hat:.3f} and {diagnostics.divergences} "
            "divergences, so use more draws, or a family that fits better."
        )
    if agreement and spec is not draws.spec:
        held = agreement.component.draws(tempered.values, "sd")
        held[:] = agreement.sds(rng.standard_normal(len(held)))
    # Whether a row is zero can't vary too much, so the mechanisms keep their own draws.
    kept = [f"{part}_" for own in spec.likelihood.mechanisms for part in own.formulas()]
    values = {k: v for k, v in tempered.values.items() if not k.startswith(tuple(kept))}
    return Tempered(values, power, inflated, doubt)
