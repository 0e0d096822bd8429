"""The Bernoulli family."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_sigmoid
from zeromass.errors import ModelError, refuse_rows
from zeromass.families.base import Family, Parameters


@dataclass(frozen=True)
class Bernoulli(Family):
    """Presence or absence. ``mean_coef`` is the logit of a 1."""

    name = "bernoulli"
    has_zeros = True
    discrete = True
    has_amounts = False
    bounded = True
    absorbs_row_effects = True

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return pt.switch(pt.eq(y, 1), log_sigmoid(parameters.location), -np.inf)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return pt.switch(y < 1, log_sigmoid(parameters.location), -np.inf)

    def mean_above(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return pt.exp(self.log_survival(y, parameters))

    def log_mean(self, parameters: Parameters) -> TensorVariable:
        return log_sigmoid(parameters.location)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return log_sigmoid(-parameters.location)

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return log_sigmoid(parameters.location)

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(log_sigmoid(parameters.location) + log_sigmoid(-parameters.location))

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        return np.ones(len(parameters.location))

    def expose(self, parameters: Parameters, log_exposure: TensorVariable) -> Parameters:
        raise ModelError(
            "exposure= multiplies a number of events, and the bernoulli family has none. Drop it, "
            "and write offset(log(...)) in the formula to shift the logit. If you have the counts, "
            'use family="poisson"; for amounts, zm.Hurdle(link="poisson") takes an exposure.'
        )

    def typical_location(self, log_mean: float) -> float:
        return 0.0

    def check_data(self, y: pd.Series, observed: Mapping[str, pd.Series]) -> None:
        problem = f"The bernoulli family needs 0 or 1, but the response {y.name!r} is neither"
        remedy = "For presence or absence, write I(y > 0) as the response."
        refuse_rows(y, (y != 0) & (y != 1), problem, remedy)
