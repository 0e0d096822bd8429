"""A latent term, a group process and a family that the package knows nothing of."""

from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt

import zeromass as zm
from zeromass.design.matrices import Basis
from zeromass.latent import LatentTerm
from zeromass.priors.resolution import PriorSlot
from zeromass.zeros import GroupProcess


class Series(LatentTerm):
    """An AR(1) over whole numbers: a sparse basis, a parameter of its own, and forecasts."""

    function = "series"

    def __init__(self, call, part, frame, weights):
        super().__init__(call, part, frame, weights)
        self.time, values = call.vector(frame)
        self.first, self.size = values.min(), int(np.ptp(values)) + 1

    def encode(self, frame):
        return (self.time.encode(frame)[:, None] - self.first).astype(int)

    def basis(self, rows, component):
        step = self.columns(rows)
        return Basis(1.0 * (step < self.size), np.minimum(step, self.size - 1))

    def parameter_priors(self):
        return [PriorSlot(self.variable("rho"), None, zm.priors.Beta(2, 2), bounds=(0, 1))]

    def correlate(self, z, parameters):
        rho, step = parameters[self.variable("rho")], np.arange(self.size)
        lag = np.subtract.outer(step, step)
        shocks = z * pt.switch(step > 0, pt.sqrt(1 - rho**2), 1)
        return ((lag >= 0) * (rho**step)[np.abs(lag)] * shocks).sum(axis=1)

    def new_effects(self, values, rows, normals):
        ahead = np.maximum(self.columns(rows)[:, 0] - self.size + 1, 0)
        rho, sd, effect = (values[self.variable(name)] for name in ("rho", "sd", "effect"))
        path = [effect[:, -1]]
        for z in normals(np.arange(ahead.max() + 1), 1)[0].T[1:]:
            path.append(rho * path[-1] + sd * np.sqrt(1 - rho**2) * z)
        return {self.part: np.transpose(path)[:, ahead] * (ahead > 0)}


@dataclass(frozen=True)
class Switching(GroupProcess):
    """A two-state chain in continuous time, with log rates of leaving and of entering the zeros."""

    group: str = field(kw_only=True)
    time: str = field(kw_only=True)
    leave: str = "~ 1"
    enter: str = "~ 1"

    def formulas(self):
        return {"state": self.formula, "leave": self.leave, "enter": self.enter}

    def _after(self, inputs, start, time):
        leave, enter = pt.exp(inputs["leave"]), pt.exp(inputs["enter"])
        kept = pt.exp(-(leave + enter) * time)
        chance = kept * start + (1 - kept) * enter / (leave + enter)
        return pt.log(chance) - pt.log1p(-chance)

    def initial(self, inputs):
        return self._after(inputs, 1 / (1 + pt.exp(-inputs["state"])), inputs["time"])

    def transition(self, inputs):
        return tuple(self._after(inputs, start, inputs["elapsed"]) for start in (1.0, 0.0))


@dataclass(frozen=True)
class BetaPrime(zm.families.Family):
    """Two shapes: one for the small amounts, and one, above 2, for the tail."""

    name = "beta_prime"
    dispersion_name = "shape"
    dispersion_sign = -1

    tail: str | None = None

    def extra_parameters(self):
        prior = zm.priors.LogNormal(2, 1)
        return [zm.families.Parameter("tail", (2, np.inf), prior, formula=self.tail)]

    @staticmethod
    def natural(parameters, exp):
        a, b = exp(-parameters.log_dispersion), parameters.extra["tail"]
        return a, b, exp(parameters.location) * (b - 1) / a

    def log_density(self, y, parameters):
        a, b, scale = self.natural(parameters, pt.exp)
        normaliser = pt.gammaln(a + b) - pt.gammaln(a) - pt.gammaln(b)
        return normaliser + a * pt.log(y / scale) - (a + b) * pt.log1p(y / scale) - pt.log(y)

    def log_survival(self, y, parameters):
        a, b, scale = self.natural(parameters, pt.exp)
        return pt.log(pt.betainc(b, a, scale / (scale + y)))

    def variance(self, parameters):
        a, b, _ = self.natural(parameters, pt.exp)
        return pt.exp(2 * parameters.location) * (a + b - 1) / (a * (b - 2))

    def draw_positive(self, rng, parameters):
        a, b, scale = self.natural(parameters, np.exp)
        return scale * rng.gamma(a) / rng.gamma(b)
