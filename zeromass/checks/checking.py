"""Hand a model's replicates to the checks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zeromass.checks.dependence import Dependence
from zeromass.checks.discrepancies import Sums, discrepancies
from zeromass.checks.lags import find_lag
from zeromass.checks.neighbours import Neighbours, in_sequence, in_space, in_time, read_time
from zeromass.checks.request import read_request
from zeromass.checks.result import Check
from zeromass.checks.spells import Spells
from zeromass.checks.statistics import Statistics
from zeromass.checks.trends import Trends, axes_of
from zeromass.checks.verdict import Subject
from zeromass.design.rows import blocks
from zeromass.errors import check_probability
from zeromass.inference.posterior import Draws
from zeromass.inference.settings import as_seed, check_limited, check_room
from zeromass.latent import Field
from zeromass.parallel import in_threads
from zeromass.prediction.predictive import Predictive, as_new_groups
from zeromass.specification.description import title
from zeromass.specification.pymc_model import draw_prior
from zeromass.specification.specification import Specification

# Replicates are as many as the draws, unless that would simulate more values than this.
_BUDGET = 40_000_000
_FEWEST_REPLICATES, _MOST_PRIOR_DRAWS = 100, 100_000
# The same for statistics of residuals, which cost more for each value.
_RESIDUAL_BUDGET, _RESIDUAL_REPLICATES = 5_000_000, (100, 1000)
# Under a lagged response, a row is set against so many earlier ones of its group.
_EARLIER_IN_GROUP = 10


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
    """Return each row's mean without its own effects and state, which have seen y."""
    rows, typical = draws.spec.rows, draws.mean()
    own = *rows.codes, *(term.name for term in draws.spec.sequential)
    return typical.evaluate("mean", typical.inputs(rows, without=own))[0]


def check_prior(spec: Specification, draws: int, seed: Any, **request: Any) -> Check:
    """Set the data against replicates from the priors."""
    spec.require_rows()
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
    check_probability("prob", prob)
    spec, copies = draws.spec, draws.spec.copies()
    frame = fitted_rows = spec.frame.iloc[spec.rows.position]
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
    neighbours, lag = ({}, None) if prior else _neighbours(spec, fitted_rows, request, time, space)
    # A lagged response carries its group's fitted effects, which redrawn ones would not match.
    conditional = conditional or lag is not None
    fitted = "known groups' states and effects as fitted"
    how = fitted if conditional else "with group states and effects redrawn"
    how *= bool(spec.design.groupings)
    subject = Subject(title(spec), request.group, how, prior, len(draws), spec, neighbours, lag)
    cells, groups = [own.take(copies) for own in request.by], None if lag else request.groups
    request = replace(request, by=cells, groups=groups and groups.take(copies))
    if spec.design.roles.sampling_weights:
        request = replace(request, weights=spec.rows.weights[copies])
    if (process := spec.likelihood.process) and process.whole_steps:
        request = replace(request, spells=Spells(process.periods(spec.rows.take(copies))))
    draws = draws.thin(max(_FEWEST_REPLICATES, _BUDGET // len(copies)))
    residuals = None
    if not prior:
        trends = Trends(axes_of(spec, fitted_rows, fitted_means(draws)), spec)
        wanted: list[Sums] = [trends]
        wanted += [Dependence(own.take(copies), amounts) for own in neighbours.values()]
        count = np.clip(_RESIDUAL_BUDGET // (len(copies) + trends.width), *_RESIDUAL_REPLICATES)
        some = draws.thin(int(count)).sized_for(len(copies))
        residuals = discrepancies(some, wanted, seed, "Summing residuals" * progress)
    simulated = replicates(draws, conditional, seed, "Simulating" * progress)
    return Check(spec.rows.y[copies], simulated, request, subject, prob, residuals)


def _neighbours(
    spec: Specification, frame: pd.DataFrame, request: Statistics, time: Any, space: Any
) -> tuple[dict[str, Neighbours], str | None]:
    """Return the neighbours to check, and any lagged response that the groups' check must heed."""
    name, times = read_time(spec, frame, time) or ("", None)
    steps = None if times is None else in_time(spec, frame, name, times, time is not None)
    own = (term.coordinates for term in spec.processes if isinstance(term, Field))
    space = next(own, None) if space is None else space
    found, groups, lag = [steps, in_space(frame, space)], request.groups, None
    if groups is not None and (lag := find_lag(spec, frame, groups.codes, times, steps)):
        pairs = in_sequence(groups.codes, lag.order, _EARLIER_IN_GROUP)
        found.append(Neighbours("group", (str(groups.column),), *pairs))
    return {own.within: own for own in found if own}, lag.column if lag else None
