"""Decide whether to widen a posterior, and say why."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from zeromass.errors import ModelError
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.agreement import Agreement
from zeromass.inference.robust.misfit import clusters_vary_too_much, rows_vary_too_much
from zeromass.inference.robust.moving import keep_total, widened
from zeromass.inference.robust.sandwich import Sandwich
from zeromass.inference.robust.tempering import shuffled_power, temper
from zeromass.inference.settings import SamplerSettings
from zeromass.specification.specification import MANY_CLUSTERS, Specification


@dataclass(frozen=True)
class Widening:
    """The arguments ``robust`` and ``cluster``, with each row's level of each grouping."""

    robust: bool | str
    cluster: str | None
    groupings: dict[str, np.ndarray]

    @classmethod
    def check(cls, spec: Specification, robust: Any, cluster: Any) -> Widening:
        """Refuse bad arguments, before any sampling."""
        is_auto = isinstance(robust, str) and robust == "auto"
        if not (is_auto or isinstance(robust, bool | np.bool_)):
            raise ModelError(f'robust= takes "auto", True or False, not {robust!r}.')
        own = spec.own_group
        groupings = {own: spec.rows.codes[own]} if own and np.ptp(spec.rows.codes[own]) else {}
        if spec.design.roles.sampling_weights and not robust:
            raise ModelError(
                "A weighted likelihood's own intervals mean nothing, so sampling_weights= needs "
                "design-based ones. Drop robust=False."
            )
        if cluster is not None:
            if not robust:
                raise ModelError("cluster= widens intervals, which robust=False forbids. Drop one.")
            labels, groupings[cluster] = spec.grouping("cluster", cluster)
            if len(labels) < 2:
                raise ModelError(
                    f"cluster={cluster!r} has one level, so no two clusters can be compared. Name "
                    "a finer grouping."
                )
        return cls(robust, cluster, groupings)

    def apply(
        self, spec: Specification, posterior: xr.Dataset, settings: SamplerSettings
    ) -> xr.Dataset | None:
        """Return the group ``robust_posterior``, or None if the posterior stands as it is."""
        draws, rng = Draws.of(spec, posterior), np.random.default_rng([settings.seed, 5])
        if not (self.robust and posterior.attrs["complete"] and len(draws) > 1):
            return None
        if not (sandwich := Sandwich(draws)).coefficients.pieces:
            return None
        is_weighted = spec.design.roles.sampling_weights is not None
        agreement = None if is_weighted else Agreement.if_too_low(draws, rng)
        by_row = not is_weighted and (agreement is not None or rows_vary_too_much(sandwich, rng))
        alike = [k for k, own in self.groupings.items() if clusters_vary_too_much(sandwich, own)]
        reasons = by_row * [
            f"the rows vary more than the {spec.likelihood.family.name} family allows"
        ]
        reasons += [f"rows of one {name!r} are more alike than the model allows" for name in alike]
        reasons = ["the rows have sampling weights"] if is_weighted else reasons
        alike += [k for k in self.groupings if is_weighted and k == spec.design.roles.state_group]
        if not reasons and self.robust == "auto" and self.cluster is None:
            return None
        asked = "robust=True" if self.cluster is None else "cluster="
        facts = {"reason": ", and ".join(reasons) or f"{asked} asks for it"}
        many = (name for name, codes in self.groupings.items() if codes.max() + 1 >= MANY_CLUSTERS)
        summed = dict.fromkeys(filter(None, [self.cluster, *alike, *many]))
        facts["clusters"] = " and ".join(map(repr, summed))
        clusters = [self.groupings[name] for name in summed]
        power = shuffled_power(draws.singly(1)[0], rng) if by_row else 1.0
        if (tempered := temper(draws, power, agreement, settings)) is None:
            values = widened(sandwich, clusters, 1 / power)
        else:
            again = replace(draws, values=draws.values | tempered.values)
            values = widened(Sandwich(again, tempered.power), clusters, 1.0)
            keep_total(draws, values, list(tempered.values))
            facts |= {"inflated": ", ".join(tempered.inflated), "doubt": tempered.doubt}
            facts["estimated_again"] = json.dumps(list(tempered.values))
        shaped = {name: values[str(name)].reshape(own.shape) for name, own in posterior.items()}
        wide = posterior.copy(deep=False, data=shaped)
        wide.attrs = facts
        return wide
