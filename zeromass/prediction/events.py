"""The posterior of the event counts that a compound family sums out."""

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from zeromass.design.rows import blocks
from zeromass.errors import ModelError
from zeromass.families.base import CompoundFamily, Parameters
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import explain_withheld, summarise
from zeromass.parallel import in_threads
from zeromass.prediction.prediction import heavy_tail_causes
from zeromass.zeros.likelihood import Inputs, Likelihood

_EVENT_BUDGET = 10_000_000


def _event_parameters(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    assert isinstance(likelihood.family, CompoundFamily)
    parameters = likelihood.outcome(inputs).parameters
    log_rate = likelihood.family.log_event_rate(parameters)
    return [log_rate, parameters.location, parameters.log_dispersion, *parameters.extra.values()]


def events(draws: Draws, prob: float, seed: int) -> pd.DataFrame:
    """Summarise each row's event count given its y, and its event rate and mean event size."""
    spec, family = draws.spec, draws.spec.likelihood.family
    if not isinstance(family, CompoundFamily):
        raise ModelError(f'The {family.name} family has no latent events. Use family="tweedie".')
    if spec.design.roles.recording:
        raise ModelError("events() needs exact amounts. Fit without its limits and resolution=.")
    draws = draws.thin(max(1000, _EVENT_BUDGET // int(np.count_nonzero(spec.rows.y))))
    draws = draws.sized_for(len(spec.rows))

    def of_block(block: slice) -> pd.DataFrame:
        rng = np.random.default_rng([seed, block.start])
        inputs, index = draws.inputs(spec.rows.take(block)), spec.index[block]
        log_rate, location, log_dispersion, *extra = draws.evaluate(_event_parameters, inputs)
        counts = np.broadcast_to(inputs.get("events", 0.0), log_rate.shape).copy()
        if "events" not in inputs:
            positive = np.broadcast_to(inputs["y"] > 0, counts.shape)
            y = np.broadcast_to(inputs["y"], counts.shape)[positive]
            named = {p.name: v[positive] for p, v in zip(spec.likelihood.extra, extra, strict=True)}
            parameters = Parameters(location[positive], log_dispersion[positive], named)
            counts[positive] = family.draw_events(rng, y, parameters)
        table = summarise([(slice(None), counts)], index, prob)
        for name, values in (("rate", np.exp(log_rate)), ("size", np.exp(location - log_rate))):
            summary = summarise([(slice(None), values)], index, prob, withhold=True)
            columns = {name: "mean", f"{name}_lower": "lower", f"{name}_upper": "upper"}
            table[list(columns)] = summary[list(columns.values())].to_numpy()
        return table.assign(median=table.pop("median"))

    table = pd.concat(in_threads(of_block, blocks(len(spec.rows), len(draws))))
    means = table["rate"] + table["size"]
    explain_withheld(table.assign(mean=means, sd=means), heavy_tail_causes(spec, spec.rows))
    return table
