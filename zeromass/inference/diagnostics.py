"""Whether the draws can be trusted, in plain words."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import arviz_stats as azs
import numpy as np
import xarray as xr
from scipy.special import expit

from zeromass.errors import FitWarning, PriorWarning, in_words, listing
from zeromass.inference.summary import SAMPLE_DIMS
from zeromass.priors.distributions import WIDTH
from zeromass.specification.specification import Specification
from zeromass.zeros import Hurdle

MOST_RHAT = 1.01
LEAST_ESS = 400
_EFFECTS_CHECKED = 3
_LITTLE_NARROWED = 0.4


@dataclass(frozen=True)
class Diagnostics:
    """The worst convergence statistics over all parameters, and what they mean.

    Attributes
    ----------
    r_hat, ess_bulk, ess_tail, divergences
        The largest R-hat, the smallest effective sample sizes, and the divergent draws. A
        Laplace fit has no chains: its R-hat is NaN, and both sizes are those of its weights.
    pareto_k
        The tail shape of a Laplace fit's importance weights, or None if NUTS was used.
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
    problems: tuple[str, ...]
    undetermined: tuple[str, ...]
    notes: tuple[str, ...]
    longer_would_help: bool = field(repr=False)
    pareto_k: float | None = None

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        figures = (
            f"R-hat {self.r_hat:.3f}, bulk ESS {self.ess_bulk:,.0f}, tail ESS "
            f"{self.ess_tail:,.0f}, {self.divergences} divergences."
        )
        if self.pareto_k is not None:
            figures = (
                f"Laplace's approximation, corrected by importance sampling, with Pareto k "
                f"{self.pareto_k:.2f} and ESS {self.ess_bulk:,.0f}."
            )
        head = "Sampling looks sound:" if self.ok else "Don't trust this fit yet:"
        lines = self.problems + self.undetermined + self.notes
        return "\n- ".join([f"{head} {figures}", *lines])


def warn_of(diagnostics: Diagnostics) -> None:
    """Raise the warnings that a user's fit ends with."""
    if not diagnostics.ok:
        warnings.warn(str(diagnostics), FitWarning, stacklevel=3)
    for message in diagnostics.undetermined:
        warnings.warn(message, PriorWarning, stacklevel=3)


def _label(name: str, entry: xr.DataArray) -> str:
    """Name one entry of a variable, as the summary does."""
    labels = ", ".join(str(coordinate.item()) for coordinate in entry.coords.values())
    return f"{name}[{labels}]" if labels else name


def _worst(statistic: xr.Dataset, sign: int) -> tuple[float, str]:
    """Return the largest value times ``sign`` (NaN first), and its parameter's name."""
    candidates = []
    for name, values in statistic.items():
        badness = np.nan_to_num(sign * values.to_numpy(), nan=np.inf)
        at = values[np.unravel_index(badness.argmax(), values.shape)]
        candidates.append((badness.max(), float(at), _label(str(name), at)))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _screened(posterior: xr.Dataset) -> xr.Dataset:
    """Keep, of each set of group effects, those whose chains agree least.

    ArviZ's statistics take milliseconds for each parameter, and there may be thousands.
    """
    kept = {}
    for name, variable in posterior.items():
        chains, draws = variable.shape[:2]
        if not str(name).endswith("_effect") or draws < 8:
            kept[name] = variable
            continue
        values = variable.to_numpy()[:, : draws - draws % 4].reshape(4 * chains, draws // 4, -1)
        means = values.mean(axis=1)
        squares = np.einsum("abc,abc->ac", values, values) / (draws // 4)
        variances = squares - means**2
        # Stretches of the chains can disagree about an effect's centre, or about its spread.
        drifts = means.var(axis=0), np.sqrt(np.abs(variances)).var(axis=0)
        worst = (np.argsort(drift / variances.mean(axis=0))[-_EFFECTS_CHECKED:] for drift in drifts)
        for flat in np.union1d(*worst):
            one = variable[(..., *np.unravel_index(flat, variable.shape[2:]))]
            labels = ", ".join(str(one[dim].item()) for dim in variable.dims[2:])
            kept[f"{name}[{labels}]"] = one.reset_coords(drop=True)
    return xr.Dataset(kept)


def diagnose(spec: Specification, posterior: xr.Dataset, statistics: xr.Dataset) -> Diagnostics:
    """Assess the draws."""
    if statistics.attrs.get("method") == "laplace":
        return _of_weights(spec, posterior, statistics.attrs)
    problems, notes = [], [statistics.attrs["fallback"]] if "fallback" in statistics.attrs else []
    if not posterior.attrs["complete"]:
        problems.append("Sampling was interrupted, so the draws are incomplete.")
    if "missed_mode" in statistics.attrs:
        problems.append(statistics.attrs["missed_mode"])
    halves = posterior = _screened(posterior)
    if posterior.sizes["chain"] == 1:  # R-hat needs two chains; a lone one gives its halves.
        half = posterior.sizes["draw"] // 2
        pieces = [posterior.isel(draw=slice(at, at + half)).drop_vars("draw") for at in (0, half)]
        halves = xr.concat(pieces, "chain").assign_coords(chain=[0, 1])
    with np.errstate(all="ignore"):
        r_hat, unmixed = _worst(azs.rhat(halves, sample_dims=SAMPLE_DIMS), 1)
        sizes = (azs.ess(posterior, sample_dims=SAMPLE_DIMS, method=k) for k in ("bulk", "tail"))
        bulk, tail = (_worst(size, -1) for size in sizes)
    if not r_hat <= MOST_RHAT:
        problems.append(
            f"The chains disagree about {unmixed} (R-hat {r_hat:.3f}, above {MOST_RHAT}), so the "
            "estimates would change from run to run. Use more draws; if that doesn't help, the "
            "data may not determine it, so simplify the model or set a tighter prior."
        )
    ess, sparse = min(bulk, tail)
    if not ess >= LEAST_ESS:
        problems.append(_too_few(sparse, ess))
    divergences, accept = int(statistics["diverging"].sum()), statistics.attrs["target_accept"]
    if divergences:
        remedy = "Raise target_accept towards 1, set" if accept < 0.99 else "Set"
        problems.append(
            f"{divergences} draws diverged: the sampler could not enter part of the posterior, so "
            f"the estimates may be biased. {remedy} tighter priors or simplify the model."
        )
    elif statistics.attrs["smaller_step"]:
        notes.append(
            f"Divergences called for a smaller step, so it ran with target_accept={accept}."
        )
    if (thinning := statistics.attrs["thinning"]) > 1:
        notes.append(
            f"The chains mixed slowly, so they ran {thinning} times as long and were thinned."
        )
    problems += _against_bounds(spec, posterior)
    # Thinning can't help a run with too few draws, nor chains that are stuck far apart.
    enough = posterior.sizes["chain"] * posterior.sizes["draw"] >= 5 * LEAST_ESS
    slow = enough and (r_hat > MOST_RHAT or ess < LEAST_ESS) and r_hat < 1.3
    sentences = tuple(problems), tuple(_undetermined(spec, posterior)), tuple(notes)
    return Diagnostics(r_hat, bulk[0], tail[0], divergences, *sentences, slow)


def describe_missed_mode(posterior: xr.Dataset, centres: xr.Dataset, share: float) -> str:
    """Say where two modes differ most. They are the two draws of ``centres``."""
    names = [name for name in posterior if not str(name).endswith("_effect")]
    both, gaps = centres.isel(chain=0, drop=True), []
    for name in names:
        sds = posterior[name].std(SAMPLE_DIMS)
        for at in np.ndindex(sds.shape):
            here, there = both[name].to_numpy()[(slice(None), *at)]
            text = f"{_label(str(name), sds[at])} is {there:.3g} and not {here:.3g}"
            gaps.append((abs(there - here) / float(sds[at]), text))
    largest = in_words([text for _, text in sorted(gaps, reverse=True)[:3]])
    return (
        f"The posterior has a second mode, with about {share:.0%} of the probability, and the "
        f"chains don't move between the two. There {largest}. The data allow both explanations, "
        "so choose with a tighter prior or a simpler model, or fit under each and report both."
    )


def _of_weights(spec: Specification, posterior: xr.Dataset, facts: dict[str, Any]) -> Diagnostics:
    ess = float(facts["importance_ess"])
    problems = [_too_few("every parameter", ess)] * (ess < LEAST_ESS)
    problems += _against_bounds(spec, posterior)
    undetermined, k = tuple(_undetermined(spec, posterior)), float(facts["pareto_k"])
    return Diagnostics(np.nan, ess, ess, 0, tuple(problems), undetermined, (), False, k)


def _too_few(name: str, ess: float) -> str:
    return (
        f"The draws of {name} are worth only {ess:.0f} independent ones (effective sample "
        f"size below {LEAST_ESS}), so its estimate and interval are noisy. Use more draws."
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
    if spec.uninformed is not None and len(spec.frame):  # A refit has no frame.
        rows = listing(spec.frame.index[spec.uninformed.positions], 3)
        yield (
            f"No positive value informs the amount in rows {rows}, which are all zero. Their mean "
            "if positive is its prior, near the typical positive, so don't report it as an "
            "estimate. Their probability of a zero is estimated as usual."
        )
    for mechanism in spec.likelihood.mechanisms:
        name, part = mechanism.part, spec.design.parts[mechanism.part]
        observed = isinstance(mechanism, Hurdle) and not spec.design.roles.recording
        if observed or not part.scaling.intercepts.any():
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
