"""Score each row of a held-out fold alone, as a row that the refit has never heard of."""

from dataclasses import replace

import numpy as np
import pandas as pd

from zeromass.comparison.new_scores import log_scores
from zeromass.comparison.refits import refit
from zeromass.comparison.units import Units
from zeromass.design.groups import lies_within
from zeromass.design.rows import Rows
from zeromass.inference.settings import SamplerSettings
from zeromass.latent import Process
from zeromass.specification.specification import Specification


def holds_several_values(spec: Specification, units: Units) -> bool:
    """Say whether a unit has two or more of a field's, series' or areal term's values to itself."""
    for term in spec.sequential:
        value = term.read(spec.rows)
        first = np.unique(value, return_index=True)[1]
        inside = first[lies_within(value, units.of_row)[first]]
        if np.bincount(units.of_row[inside], minlength=1).max() > 1:
            return True
    return False


def _split(spec: Specification, held: np.ndarray) -> tuple[Specification, Rows]:
    """Return the model of the other rows, with only their groups and points, and the held ones."""
    design, rows = spec.design, spec.rows
    kept, codes, groupings, parts = rows.take(~held), {}, {}, {}
    for name, own in design.groupings.items():
        present = np.bincount(kept.codes[name], minlength=len(own)) > 0
        groupings[name] = replace(own, keys=own.keys[present], labels=own.labels[present])
        codes[name] = np.argsort(np.argsort(~present, kind="stable"))[rows.codes[name]]
    rows = replace(rows, codes=codes)
    for name, part in design.parts.items():
        latent = [term.only_at(kept) if isinstance(term, Process) else term for term in part.latent]
        parts[name] = replace(part, latent=tuple(latent))
    spec = replace(spec, design=replace(design, parts=parts, groupings=groupings))
    for term in spec.processes:
        rows = term.recode(rows)
    return replace(spec, rows=rows.take(~held)), rows.take(held)


def pointwise_scores(
    spec: Specification, units: Units, fold: np.ndarray, seed: int, settings: SamplerSettings
) -> tuple[np.ndarray, str]:
    """Fit without some units. Return the sums of their rows' scores, and any reason for doubt."""
    held = np.isin(units.of_row, fold)
    training, rows = _split(spec, held)
    draws, problems = refit(training, replace(settings, seed=seed))
    scores = log_scores(draws, rows, pd.Index(rows.position), seed, progress=False)
    scores *= rows.repeats * rows.weights
    return np.bincount(np.searchsorted(fold, units.of_row[held]), scores), (*problems, "")[0]
