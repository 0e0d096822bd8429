"""Hand a model's replicates to the checks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zeromass.checks.cells import Cells
from zeromass.checks.request import read_request
from zeromass.checks.result import Check
from zeromass.checks.verdict import Subject
from zeromass.design.rows import blocks
from zeromass.inference.posterior import Draws
from zeromass.inference.settings import as_seed, check_limited, check_room
from zeromass.parallel import in_threads
from zeromass.prediction.predictive import Predictive, as_new_groups
from zeromass.specification.description import title
from zeromass.specification.pymc_model import draw_prior
from zeromass.specification.specification import Specification
from zeromass.zeros import Hurdle

# Replicates are as many as the draws, unless that would simulate more values than this.
_BUDGET = 40_000_000
_FEWEST_REPLICATES, _MOST_PRIOR_DRAWS = 400, 100_000


def replicates(
    draws: Draws, conditional: bool, seed: int, label: str | None = None
) -> Iterable[np.ndarray]:
    """Return whole simulated data sets, a few draws at a time."""
    rows = draws.spec.rows.take(draws.spec.copies())
    rows, draws = rows if conditional else as_new_groups(draws, rows), draws.sized_for(len(rows))

    def simulate(chunk: slice) -> np.ndarray:
        return Predictive(draws.take(chunk), [seed, 1, chunk.start], in_pieces=False).simulate(rows)

    return in_threads(simulate, blocks(len(draws), len(rows), 300_000), label)


def fitted_means(draws: Draws) -> np.ndarray:
    """Return each row's mean without its group's own effects and state, which have seen y."""
    rows, typical = draws.spec.rows, draws.mean()
    return typical.evaluate("mean", typical.inputs(rows, without=rows.codes))[0]


def check_prior(spec: Specification, draws: int, seed: Any, **request: Any) -> Check:
    """Set the data against replicates from the priors."""
    check_limited("draws", draws, _MOST_PRIOR_DRAWS)
    check_room(spec, draws)
    prior = Draws.of(spec, draw_prior(spec, draws, seed := as_seed(seed)))
    return check_draws(prior, seed, prior=True, **request)


def check_draws(
    draws: Draws,
    seed: int,
    group: Any = None,
    by: Any = None,
    statistics: Any = None,
    conditional: bool = False,
    prob: float = 0.89,
    progress: bool = True,
    prior: bool = False,
    time: Any = None,
    space: Any = None,
) -> Check:
    """Set the data against replicates from posterior or prior draws."""
    spec, copies = draws.spec, draws.spec.copies()
    frame = spec.frame.iloc[spec.rows.position]
    derived = {"fitted": lambda: fitted_means(draws)}
    if spec.design.roles.exposure is not None:
        derived["exposure"] = lambda: np.exp(spec.rows.data["log_exposure"])
    listed = by if isinstance(by, list | tuple) else [by]
    asked = {item for item in listed if isinstance(item, str) and item not in frame.columns}
    for name in derived.keys() & asked:
        frame = frame.assign(**{name: derived[name]()})
    if np.size(group) == len(copies) > len(frame):  # Given for every repeat.
        group = np.asarray(group)[np.unique(copies, return_index=True)[1]]
    group, amounts = spec.own_group if group is None else group, spec.likelihood.family.has_amounts
    request = read_request(frame, group, by, statistics, amounts)
    fitted = "known groups' states and effects as fitted"
    how = fitted if conditional else "with group states and effects redrawn"
    has = _features(spec, request.groups)
    how, exposure = how * bool(spec.design.groupings), spec.design.roles.exposure
    subject = Subject(title(spec), request.group, how, has, prior, len(draws), exposure)
    cells, groups = [own.take(copies) for own in request.by], request.groups
    request = replace(request, by=cells, groups=groups and groups.take(copies))
    draws = draws.thin(max(_FEWEST_REPLICATES, _BUDGET // len(copies)))
    simulated = replicates(draws, conditional, seed, "Simulating" * progress)
    return Check(spec.rows.y[copies], simulated, request, subject, prob)


def _features(spec: Specification, checked: Cells | None) -> frozenset[str]:
    """Return what the model already has, so that the verdict doesn't suggest it."""
    likelihood, parts, state = spec.likelihood, spec.design.parts, spec.likelihood.process
    own = [] if checked is None else pd.factorize(checked.codes)[0]
    same = {k for k, v in spec.rows.codes.items() if np.array_equal(pd.factorize(v)[0], own)}
    hurdle = any(isinstance(mechanism, Hurdle) for mechanism in likelihood.mechanisms)
    features = {
        "hurdle": hurdle,
        "inflation": "zero" in parts,
        "state": state is not None and state.group in same,
        "propensity": "zero" in parts and bool(same & set(parts["zero"].varying_labels)),
        "intercept": bool(same & set(parts["mean"].varying_labels)),
        "counts": likelihood.family.discrete,
        "dispersion": "dispersion" in parts,
    }
    return frozenset(name for name, present in features.items() if present)
