"""A model's likelihood with its group effects integrated out, studied without the sampler.

Where a posterior and a maximum-likelihood fit differ, these show why: a profile shows the
likelihood's shape, and importance sampling gives the posterior a second time.
"""

import numpy as np
from scipy import optimize, special, stats

import zeromass as zm
from benchmarks.records import plain_name
from zeromass.comparison.units import Units
from zeromass.inference.posterior import Draws
from zeromass.priors.distributions import WIDTH


class Marginal:
    """The coefficients, p, and the logs of intercept sds, as one vector."""

    def __init__(self, fit: zm.Fit) -> None:
        self.spec, self.draws = fit._spec, fit._draws
        posterior, self.columns, self.names = fit.idata["posterior"], {}, []
        for name, values in posterior.data_vars.items():
            if name == "p" or name.endswith(("_coef", "_sd")):
                labels = (
                    [f"[{label}]" for label in values[values.dims[-1]].values]
                    if name != "p"
                    else [""]
                )
                self.columns[name] = slice(len(self.names), len(self.names) + len(labels))
                self.names += [
                    plain_name("log " * name.endswith("_sd") + name + label) for label in labels
                ]
        pieces = [self.draws.values[name].reshape(len(self.draws), -1) for name in self.columns]
        self.sample = np.hstack(
            [
                np.log(v) if k.endswith("_sd") else v
                for k, v in zip(self.columns, pieces, strict=True)
            ]
        )
        self.plan = Units.of(self.spec, self.spec.own_group).plan(self.draws, refitted=True)

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each point."""
        values = {
            k: np.broadcast_to(v[:1], (len(points), *v.shape[1:]))
            for k, v in self.draws.values.items()
        }
        for name, columns in self.columns.items():
            piece = points[:, columns].reshape(values[name].shape)
            values[name] = np.exp(piece) if name.endswith("_sd") else piece
        return sum(
            total
            for _, total, _ in self.plan.scores(
                Draws(self.spec, values), lambda _, of_y, fitted: fitted.sum(axis=1)
            )
        )

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """Return the default priors' log density, up to a constant."""
        spec, total = self.spec, np.zeros(len(points))
        extra = {"p": points[:, self.columns["p"]]} if "p" in self.columns else {}
        for name, part in spec.design.parts.items():
            centre = spec.centres[name]
            if name == "dispersion":
                centre = centre + spec.likelihood.family.dispersion_unit(
                    spec.log_y, spec.log_exposure, extra
                )
            standard = points[:, self.columns[f"{name}_coef"]] @ part.scaling.to_standard.T
            total += stats.norm.logpdf(standard, centre * part.scaling.intercepts, WIDTH).sum(
                axis=1
            )
        for name in (name for name in self.columns if name.endswith("_sd")):
            logs, given = points[:, self.columns[name]], spec.priors[f"{name}[Intercept]"].prior
            law = stats.halfnorm(scale=WIDTH)
            if isinstance(given, zm.priors.HalfGeneralizedNormal):
                law = stats.halfgennorm(given.parameters["power"], scale=given.parameters["scale"])
            total += (law.logpdf(np.exp(logs)) + logs).sum(axis=1)
        return total

    def maximise(self, start: np.ndarray, fixed: int | None = None) -> tuple[np.ndarray, float]:
        """Return the likelihood's maximum and its value, holding one coordinate if asked."""
        free = np.delete(np.arange(len(start)), [] if fixed is None else [fixed])
        precision = np.linalg.inv(np.cov(self.sample.T))[np.ix_(free, free)]
        axes = np.linalg.inv(np.linalg.cholesky(precision)) @ np.eye(len(start))[free]
        probes = 0.05 * np.vstack([np.zeros(len(start)), axes, -axes])

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            values = np.nan_to_num(self.log_likelihood(start + step @ axes + probes), nan=-1e12)
            return -values[0], (values[1 + len(free) :] - values[1 : 1 + len(free)]) / 0.1

        best = optimize.minimize(
            loss,
            np.zeros(len(free)),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": 0.02, "maxfun": 40, "ftol": 0},
        )
        return start + best.x @ axes, -best.fun

    def importance_sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return points from a wide t distribution, and their weights under the posterior."""
        proposal = stats.multivariate_t(
            self.sample.mean(axis=0), np.cov(self.sample.T), df=8, seed=0
        )
        points = proposal.rvs(count)
        logs = np.concatenate(
            [self.log_likelihood(chunk) for chunk in np.array_split(points, 1 + count // 2000)]
        )
        return points, special.softmax(
            np.nan_to_num(logs, nan=-np.inf) + self.log_prior(points) - proposal.logpdf(points)
        )
