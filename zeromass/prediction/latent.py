"""The posterior of what the likelihood sums out: structural zeros and event counts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import expit

from zeromass.design.rows import blocks
from zeromass.errors import ModelError, check_choice
from zeromass.families.base import CompoundFamily, Parameters
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import explain_withheld, summarise
from zeromass.parallel import in_threads
from zeromass.prediction.prediction import why_wild
from zeromass.prediction.predictive import Predictive
from zeromass.zeros.likelihood import Inputs, Likelihood

_EVENT_BUDGET = 10_000_000


def _structural_if_zero(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    outcome = likelihood.outcome(inputs)
    share = pt.exp(pt.log(outcome.prob_structural()) - outcome.log_recorded_zero())
    return pt.switch(outcome.prob_structural() > 0, pt.minimum(share, 1), 0)


def structural(draws: Draws, level: str | None, prob: float) -> pd.DataFrame:
    """Summarise each group's or row's probability of being structurally zero, given the data."""
    spec, state = draws.spec, draws.spec.likelihood.state
    if not spec.likelihood.mechanisms:
        raise ModelError(
            "This model has no structural zeros: all come from the family. Fit one with zeros=, "
            "such as zm.Inflated() or zm.GroupState(group=...)."
        )
    levels = ("row",) if state is None else ("group", "row")
    check_choice("level", level := level or levels[0], levels)
    draws = draws.sized_for(len(spec.rows))
    logits = None if state is None else Predictive(draws, 0).state_logits
    if state is not None and logits is not None and level == "group":
        pieces = ((block, expit(logits[:, block])) for block in blocks(logits.shape[1], len(draws)))
        return summarise(pieces, spec.design.groupings[state.group].labels, prob)

    def by_row() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield np.flatnonzero(spec.rows.y > 0), np.zeros((2, 1))
        zeros = np.flatnonzero(spec.rows.y == 0)
        for block in blocks(len(zeros), len(draws)):
            rows = spec.rows.take(zeros[block])
            own = draws.evaluate(_structural_if_zero, draws.inputs(rows), spec.likelihood.by_row)
            shared = (
                0 if state is None or logits is None else expit(logits[:, rows.codes[state.group]])
            )
            yield zeros[block], shared + (1 - shared) * own

    return summarise(by_row(), spec.index, prob)


def _event_parameters(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    assert isinstance(likelihood.family, CompoundFamily)
    parameters = likelihood.outcome(inputs).parameters
    log_rate = likelihood.family.log_event_rate(parameters)
    return [log_rate, parameters.location, parameters.log_dispersion]


def events(draws: Draws, prob: float, seed: int) -> pd.DataFrame:
    """Summarise each row's event count given its y, and its event rate and mean event size."""
    spec, family = draws.spec, draws.spec.likelihood.family
    if not isinstance(family, CompoundFamily):
        raise ModelError(f'The {family.name} family has no latent events. Use family="tweedie".')
    if spec.design.roles.recording:
        raise ModelError(
            "events() needs exact amounts. Fit without detection_limit= and resolution=."
        )
    draws = draws.thin(max(1000, _EVENT_BUDGET // int(np.count_nonzero(spec.rows.y))))
    draws = draws.sized_for(len(spec.rows))

    def of_block(block: slice) -> pd.DataFrame:
        rng = np.random.default_rng([seed, block.start])
        inputs, index = draws.inputs(spec.rows.take(block)), spec.index[block]
        log_rate, location, log_dispersion = draws.evaluate(_event_parameters, inputs)
        counts = np.broadcast_to(inputs.get("events", 0.0), log_rate.shape).copy()
        if "events" not in inputs:
            positive = np.broadcast_to(inputs["y"] > 0, counts.shape)
            y, *extra = (
                np.broadcast_to(inputs[k], counts.shape)[positive]
                for k in ("y", *spec.likelihood.extra_names)
            )
            named = dict(zip(spec.likelihood.extra_names, extra, strict=True))
            parameters = Parameters(location[positive], log_dispersion[positive], named)
            counts[positive] = family.draw_events(rng, y, parameters)
        table = summarise([(slice(None), counts)], index, prob)
        for name, values in (("rate", np.exp(log_rate)), ("size", np.exp(location - log_rate))):
            summary = summarise([(slice(None), values)], index, prob, withhold=True)
            table[[name, f"{name}_lower", f"{name}_upper"]] = summary[
                ["mean", "lower", "upper"]
            ].to_numpy()
        return table.assign(median=table.pop("median"))

    table = pd.concat(in_threads(of_block, blocks(len(spec.rows), len(draws))))
    means = table["rate"] + table["size"]
    explain_withheld(table.assign(mean=means, sd=means), why_wild(spec, spec.rows))
    return table
