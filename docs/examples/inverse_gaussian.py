"""A family of your own: the inverse Gaussian, with mean mu and variance phi mu^3."""

import numpy as np
import pytensor.tensor as pt

import zeromass as zm
from zeromass.distributions.elementwise import log_normal_cdf


class InverseGaussian(zm.families.Family):
    name = "inverse_gaussian"
    dispersion_name = "phi"

    def log_density(self, y, parameters):
        deviance = pt.sqr(y * pt.exp(-parameters.location) - 1) / y
        normaliser = parameters.log_dispersion + pt.log(2 * np.pi * y**3)
        return -(deviance * pt.exp(-parameters.log_dispersion) + normaliser) / 2

    def log_survival(self, y, parameters):
        mu, phi = pt.exp(parameters.location), pt.exp(parameters.log_dispersion)
        first = log_normal_cdf((1 - y / mu) / pt.sqrt(phi * y))
        second = 2 / (phi * mu) + log_normal_cdf((-1 - y / mu) / pt.sqrt(phi * y))
        return first + pt.log(-pt.expm1(second - first))

    def variance(self, parameters):
        return pt.exp(parameters.log_dispersion + 3 * parameters.location)

    def draw_positive(self, rng, parameters):
        return rng.wald(np.exp(parameters.location), np.exp(-parameters.log_dispersion))

    def dispersion_unit(self, log_y, log_exposure, extra):
        return -log_y  # phi has units of 1 / y, which keeps the default prior unit-free.
