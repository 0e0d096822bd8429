"""Decide whether to widen a posterior, and move its draws to the sandwich's covariance."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from zeromass.errors import ModelError
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.agreement import Agreement
from zeromass.inference.robust.misfit import clusters_vary_too_much, rows_vary_too_much
from zeromass.inference.robust.result import estimates, keep_means
from zeromass.inference.robust.sandwich import Sandwich
from zeromass.inference.robust.tempering import shuffled_power, temper
from zeromass.inference.settings import SamplerSettings
from zeromass.priors.distributions import POSITIVE
from zeromass.specification.specification import Specification

# The sum over fewer groups than this is noisy, and so is used only if it shows dependence.
_MANY_GROUPS = 30
_TOTAL_DRAWS, _TOTAL_ROWS = 200, 20_000


@dataclass(frozen=True)
class Widening:
    """The arguments ``robust`` and ``cluster``, with each row's level of each grouping."""

    robust: bool | str
    cluster: str | None
    groupings: dict[str, np.ndarray]

    @classmethod
    def check(cls, spec: Specification, robust: Any, cluster: Any) -> "Widening":
        """Refuse bad arguments, before any sampling."""
        if not (
            isinstance(robust, bool | np.bool_) or (isinstance(robust, str) and robust == "auto")
        ):
            raise ModelError(f'robust= takes "auto", True or False, not {robust!r}.')
        own = spec.own_group
        groupings = {own: spec.rows.codes[own]} if own and np.ptp(spec.rows.codes[own]) else {}
        if cluster is not None:
            if not robust:
                raise ModelError("cluster= widens intervals, which robust=False forbids. Drop one.")
            labels, groupings[cluster] = spec.grouping("cluster", cluster)
            if len(labels) < 2:
                raise ModelError(
                    f"cluster={cluster!r} has one level, so no two clusters can be compared. Name "
                    "a finer grouping."
                )
        return cls(robust if robust == "auto" else bool(robust), cluster, groupings)

    def apply(
        self, spec: Specification, posterior: xr.Dataset, settings: SamplerSettings
    ) -> xr.Dataset | None:
        """Return the group ``robust_posterior``, or None if the posterior stands as it is."""
        draws = Draws.of(spec, posterior)
        if not (self.robust and posterior.attrs["complete"] and len(draws) > 1):
            return None
        sandwich, facts = Sandwich(draws), {}
        if not sandwich.coefficients.pieces:
            return None
        rng = np.random.default_rng([settings.seed, 5])
        agreement = Agreement.if_too_low(draws, rng)
        by_row = rows_vary_too_much(sandwich, rng) or agreement is not None
        alike = [
            k for k, codes in self.groupings.items() if clusters_vary_too_much(sandwich, codes)
        ]
        reasons = [f"the rows vary more than the {spec.likelihood.family.name} family allows"]
        reasons = reasons * by_row
        reasons += [f"rows of one {name!r} are more alike than the model allows" for name in alike]
        if not reasons and self.robust == "auto" and self.cluster is None:
            return None
        power = shuffled_power(draws.take(slice(-1, None)), rng) if by_row else 1.0
        base, tempered = draws, temper(draws, power, agreement, settings)
        if tempered:
            base = replace(draws, values=draws.values | tempered.values)
            sandwich = Sandwich(base, tempered.power)
            facts = {"inflated": ", ".join(tempered.inflated), "doubt": tempered.doubt}
            facts["estimated_again"] = json.dumps(list(tempered.values))
        summed = {
            name: codes
            for name, codes in self.groupings.items()
            if name in (*alike, self.cluster) or codes.max() + 1 >= _MANY_GROUPS
        }
        values = _widened(sandwich, base, list(summed.values()), 1.0 if tempered else 1 / power)
        if tempered:
            _keep_total(draws, values, list(tempered.values))
        asked = "robust=True" if self.cluster is None else "cluster="
        facts |= {"reason": ", and ".join(reasons) or f"{asked} asks for it"}
        shaped = {name: values[str(name)].reshape(v.shape) for name, v in posterior.items()}
        wide = posterior.copy(deep=False, data=shaped)
        wide.attrs = facts | {"clusters": " and ".join(map(repr, summed))}
        return wide


def _at_least(
    matrix: np.ndarray, floor: np.ndarray, sign: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return a covariance raised to another in every direction, and the map of draws to it.

    With a sign of -1 it is lowered.
    """
    root = np.linalg.cholesky(floor)
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ matrix @ inverse.T)
    stretched = root @ axes * np.sqrt(np.clip(ratios, *((1, np.inf) if sign > 0 else (0, 1))))
    return stretched @ stretched.T, stretched @ axes.T @ inverse


def _widened(
    sandwich: Sandwich, draws: Draws, clusters: list[np.ndarray], excess: float
) -> dict[str, np.ndarray]:
    """Return the draws moved linearly (Shaby 2014), with their means where they were."""
    claimed, own = sandwich.claimed, sandwich.coefficients
    wide = _at_least(claimed + sandwich.of_rows(True) - sandwich.expected_of_rows, claimed)[0]
    for codes in clusters:
        influences, expected = sandwich.of_clusters(codes, jackknife=True)
        wide = _at_least(claimed + (influences.mT @ influences).mean(axis=0) - expected, wide)[0]
    # However little the data are worth, they leave no more doubt than the prior had.
    wide = _at_least(wide, np.linalg.inv(sandwich.prior), -1)[0]
    before = np.linalg.solve(own.to_raw, (own.raw - own.raw.mean(axis=0)).T).T
    after = before @ _at_least(wide, claimed)[1].T
    spec, values = draws.spec, dict(draws.values)
    ends = np.cumsum([len(piece.to_raw) for piece in own.pieces])[:-1]
    for piece, move in zip(
        own.pieces, np.split((after - before) @ own.to_raw.T, ends, 1), strict=True
    ):
        old = values[piece.variable]
        values[piece.variable] = new = old + move.reshape(old.shape)
        slots = [spec.priors[piece.input]] if old.ndim == 1 else spec.coefficient_slots(piece.input)
        for k, slot in enumerate([] if piece.term else slots):
            if slot.variable == piece.variable:
                column, bounds = new.reshape(len(new), -1)[:, k], slot.prior.within(slot.bounds)
                column[:] = keep_means(
                    np.clip(column, *bounds), old.reshape(len(old), -1)[:, k], bounds
                )
    if "dispersion" in spec.design.parts and (name := spec.constant_name("dispersion")):
        change = (values["dispersion_coef"] - draws.values["dispersion_coef"])[:, 0]
        moved = values[name] * np.exp(spec.parameters["dispersion"].sign * change)
        values[name] = keep_means(moved, values[name], POSITIVE)
    factors = sandwich.effect_factors(excess)
    for component, span in sandwich.effects.spans.items():
        if values[name := component.variable("effect")] is draws.values[name]:
            values[name] = values[name].copy()
        effects, shifts = component.draws(values, "effect"), sandwich.shifts[span].T
        effects += (factors[span] - 1) * (effects - effects.mean(axis=0))
        effects += np.hstack([before, after]) @ np.vstack([factors[span] * shifts, -shifts])
    return values


def _keep_total(own: Draws, values: dict[str, np.ndarray], again: list[str]) -> None:
    """Move the mean's level, so that the fitted total stays as the model's own draws had it."""
    spec = own.spec
    rows = spec.rows.take(np.unique(np.linspace(0, len(spec.rows) - 1, _TOTAL_ROWS).astype(int)))
    both = own, estimates(own, replace(own, values=values), again)
    thinned = (draws.thin(_TOTAL_DRAWS) for draws in both)
    totals = [(some.evaluate("mean", some.inputs(rows)) @ rows.repeats).mean() for some in thinned]
    if "mean_coef" in values:
        values["mean_coef"] += (
            np.log(totals[0] / totals[1]) * spec.design.parts["mean"].scaling.intercepts
        )
