"""Whether the draws can be trusted, in plain words."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import chdtri, expit

from zeromass.design.recording import hides_small_values
from zeromass.errors import FitWarning, PriorWarning, in_words, listing
from zeromass.inference.cautions import cautions
from zeromass.inference.convergence import convergence
from zeromass.inference.summary import SAMPLE_DIMS
from zeromass.priors.distributions import WIDTH
from zeromass.specification.specification import Specification
from zeromass.zeros import Hurdle

MOST_RHAT, STUCK_RHAT = 1.01, 1.3
LEAST_ESS = 400
# The chance that sound chains put one effect past those limits, which a whole set is held to.
_FALSE_ALARM = 0.01
_LITTLE_NARROWED = 0.4


@dataclass(frozen=True)
class Diagnostics:
    """The worst convergence statistics over all parameters, and what they mean.

    Attributes
    ----------
    r_hat, ess_bulk, ess_tail, divergences
        The largest R-hat and the smallest effective sample sizes, of all parameters and all
        effects, and the number of divergent draws.
    maxdepth_hits
        The number of draws whose trajectory was stopped by the maximum tree depth.
    pareto_k
        The tail shape of the weights of a Laplace fit's proposals, or None if NUTS was used.
    problems
        A sentence for each reason not to trust the fit.
    undetermined
        A sentence for each amount or probability of a structural zero that is mostly its prior.
    notes
        A sentence for each thing worth knowing that is no such reason.
    """

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    maxdepth_hits: int
    problems: tuple[str, ...]
    undetermined: tuple[str, ...]
    notes: tuple[str, ...]
    longer_would_help: bool = field(repr=False)
    pareto_k: float | None = None

    @property
    def method(self) -> str:
        """What made the draws: ``"nuts"`` or ``"laplace"``."""
        return "nuts" if self.pareto_k is None else "laplace"

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        figures = (
            f"R-hat {self.r_hat:.3f}, bulk ESS {self.ess_bulk:,.0f}, tail ESS {self.ess_tail:,.0f}"
        )
        if self.pareto_k is None:
            figures += f". NUTS had {self.divergences} divergences."
        else:
            figures += f". Proposals from Laplace's approximation had Pareto k {self.pareto_k:.2f}."
        head = "Sampling looks sound:" if self.ok else "Don't trust this fit yet:"
        lines = self.problems + self.undetermined + self.notes
        return "\n- ".join([f"{head} {figures}", *lines])


def warn_of(diagnostics: Diagnostics) -> None:
    """Raise the warnings that a user's fit ends with."""
    if not diagnostics.ok:
        warnings.warn(str(diagnostics), FitWarning, stacklevel=3)
    for message in diagnostics.undetermined:
        warnings.warn(message, PriorWarning, stacklevel=3)


def _label(name: str, entries: xr.DataArray, at: tuple[Any, ...]) -> str:
    """Name one entry of a variable, as the summary does."""
    labels = ", ".join(str(entries[dim][k].item()) for dim, k in zip(entries.dims, at, strict=True))
    return f"{name}[{labels}]" if labels else name


@dataclass(frozen=True)
class _Mixing:
    """Each parameter's statistics, and the limits that it is held to."""

    posterior: xr.Dataset
    r_hat: np.ndarray
    bulk: np.ndarray
    tail: np.ndarray
    allowance: np.ndarray

    @classmethod
    def of(cls, posterior: xr.Dataset) -> _Mixing:
        arrays = [v.to_numpy().reshape(*v.shape[:2], -1) for v in posterior.values()]
        r_hat, bulk, tail = np.hstack([convergence(values) for values in arrays])
        named = [str(name).endswith("_effect") for name in posterior]
        is_effect = np.repeat(named, [values.shape[2] for values in arrays])
        # By chance alone, the variance between the half chains is a multiple of a chi-squared.
        # The worst of many effects is allowed what it exceeds as rarely as one exceeds the limits.
        freedom, count = 2 * posterior.sizes["chain"] - 1, max(1, is_effect.sum())
        worst = chdtri(freedom, _FALSE_ALARM / count) / chdtri(freedom, _FALSE_ALARM)
        return cls(posterior, r_hat, bulk, tail, np.where(is_effect, worst, 1))

    def _name(self, number: int) -> str:
        sizes = np.array([variable[0, 0].size for variable in self.posterior.values()])
        which = np.searchsorted(sizes.cumsum(), number, side="right")
        name = list(self.posterior)[which]
        entries = self.posterior[name].isel(chain=0, draw=0, drop=True)
        at = np.unravel_index(number - sizes[:which].sum(), entries.shape)
        return _label(str(name), entries, at)

    def disagreement(self) -> Iterator[str]:
        """Yield a sentence if an R-hat is too high."""
        most = 1 + (MOST_RHAT - 1) * self.allowance
        if not np.all(self.r_hat <= most):
            at = int(np.where(self.r_hat <= most, 0, self.r_hat).argmax())
            yield (
                f"The chains disagree about {self._name(at)} (R-hat {self.r_hat[at]:.3f}, above "
                f"{most[at]:.4g}), so the estimates would change from run to run. Use more draws; "
                "if that doesn't help, the data may not determine it, so simplify the model or "
                "set a tighter prior."
            )

    def scarcity(self) -> Iterator[str]:
        """Yield a sentence if an effective sample size is too low."""
        ess, least = np.minimum(self.bulk, self.tail), LEAST_ESS / self.allowance
        if not np.all(ess >= least):
            at = int(np.where(ess >= least, np.inf, ess).argmin())
            yield (
                f"The draws of {self._name(at)} are worth only {ess[at]:.0f} independent ones "
                f"(effective sample size below {least[at]:.0f}), so its estimate and interval are "
                "noisy. Use more draws."
            )


def diagnose(spec: Specification, posterior: xr.Dataset, statistics: xr.Dataset) -> Diagnostics:
    """Assess the draws."""
    facts, mixing = statistics.attrs, _Mixing.of(posterior)
    pareto_k = float(facts["pareto_k"]) if facts.get("method") == "laplace" else None
    unmixed = [*mixing.disagreement(), *mixing.scarcity()]
    problems, notes = [], [facts["fallback"]] if "fallback" in facts else []
    if not posterior.attrs["complete"]:
        problems.append("Sampling was interrupted, so the draws are incomplete.")
    if "missed_mode" in facts:
        problems.append(facts["missed_mode"])
    problems += unmixed
    r_hat, bulk, tail = map(float, (mixing.r_hat.max(), mixing.bulk.min(), mixing.tail.min()))
    if not unmixed and (r_hat > MOST_RHAT or min(bulk, tail) < LEAST_ESS):
        notes.append(
            f"Those are the worst of {len(mixing.r_hat):,} parameters, and within what chance "
            "gives among so many effects."
        )
    divergences, hits = (
        int(np.sum(statistics.get(k, 0))) for k in ("diverging", "maxdepth_reached")
    )
    if divergences:
        remedy = "Raise target_accept towards 1, set" if facts["target_accept"] < 0.99 else "Set"
        problems.append(
            f"{divergences} draws diverged: the sampler could not enter part of the posterior, so "
            f"the estimates may be biased. {remedy} tighter priors or simplify the model."
        )
    elif facts.get("smaller_step"):
        notes.append(
            "Divergences called for a smaller step, so it ran with "
            f"target_accept={facts['target_accept']}."
        )
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if hits:
        notes.append(
            f"{hits:,} of {count:,} draws hit the maximum tree depth. That slows mixing and biases "
            "nothing. If the effective sample sizes are low, raise maxdepth."
        )
    if (thinning := facts.get("thinning", 1)) > 1:
        notes.append(
            f"The chains mixed slowly, so they ran {thinning} times as long and were thinned."
        )
    problems += _against_bounds(spec, posterior)
    notes += cautions(spec, posterior)
    # Thinning can't help a run with too few draws, nor chains that are stuck far apart.
    slow = count >= 5 * LEAST_ESS and bool(unmixed) and r_hat < STUCK_RHAT
    sentences = tuple(problems), tuple(_undetermined(spec, posterior)), tuple(notes)
    return Diagnostics(r_hat, bulk, tail, divergences, hits, *sentences, slow, pareto_k)


def describe_missed_mode(posterior: xr.Dataset, centres: xr.Dataset, share: float) -> str:
    """Say where two modes differ most. They are the two draws of ``centres``."""
    names = [name for name in posterior if not str(name).endswith("_effect")]
    both, gaps = centres.isel(chain=0, drop=True), []
    for name in names:
        sds = posterior[name].std(SAMPLE_DIMS)
        for at in np.ndindex(sds.shape):
            here, there = both[name].to_numpy()[(slice(None), *at)]
            text = f"{_label(str(name), sds, at)} is {there:.3g} and not {here:.3g}"
            gaps.append((abs(there - here) / float(sds[at]), text))
    largest = in_words([text for _, text in sorted(gaps, reverse=True)[:3]])
    return (
        f"The posterior has a second mode, with about {share:.0%} of the probability, and the "
        f"chains don't move between the two. There {largest}. The data allow both explanations, "
        "so choose with a tighter prior or a simpler model, or fit under each and report both."
    )


def _against_bounds(spec: Specification, posterior: xr.Dataset) -> Iterator[str]:
    for name in spec.likelihood.estimated:
        slot = spec.priors[name]
        for end in slot.prior.within(slot.bounds):
            if abs(float(posterior[name].mean()) - end) < 1.3 * float(posterior[name].std()):
                yield (
                    f"{name} lies against its bound of {end:g}, so the bound sets its estimate. "
                    "The data may call for another family, or for a wider prior."
                )


def _undetermined(spec: Specification, posterior: xr.Dataset) -> Iterator[str]:
    """Yield a sentence for each amount or source of zeros that the data hardly narrow."""
    if spec.uninformed is not None:
        positions = spec.uninformed.positions
        rows = f"rows {listing(spec.frame.index[positions], 3)}" if len(spec.frame) else "some rows"
        yield (
            f"No positive value informs the amount in {rows}, which are all zero. Their mean "
            "if positive is its prior, near the typical positive, so don't report it as an "
            "estimate. Their probability of a zero is estimated as usual."
        )
    for mechanism, name in ((m, k) for m in spec.likelihood.mechanisms for k in m.formulas()):
        part = spec.design.parts[name]
        observed = isinstance(mechanism, Hurdle) and not hides_small_values(
            spec.design.roles.recording
        )
        # A few long series say little of their first state, and it hardly matters to them.
        passing = name == "state" and spec.design.roles.state_time
        if observed or passing or not part.scaling.intercepts.any():
            continue
        typical = spec.rows.repeats @ spec.rows.parts[name].matrix / spec.rows.repeats.sum()
        logits = posterior[f"{name}_coef"].to_numpy() @ typical
        prior = spec.coefficient_slots(name)[part.scaling.intercepts.argmax()].prior
        sigma = prior.parameters.get("sigma", WIDTH)
        # A one-sided limit leaves about 0.4 of a wide prior. A tight one must be all but unmoved.
        if logits.std() > min(_LITTLE_NARROWED * max(sigma, WIDTH), 0.7 * sigma):
            lower, upper = expit(np.quantile(logits, [0.055, 0.945]))
            yield (
                f"The probability of a structural zero ({name}_coef; typically {lower:.2g} to "
                f"{upper:.2g}) is mostly its prior: the data give at most a limit, as they can't "
                "tell such zeros from the family's own. Don't report it as an estimate. Compare "
                "with the model without it."
            )
