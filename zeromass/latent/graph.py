"""The distribution of the latent terms, as PyMC variables.

All their sds, correlations and effects share three flat vectors, and index arrays say how they
combine. So the graph is the same for any number and shape of terms with independent effects.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.matrices import block_diag
from zeromass.distributions.ops import Address
from zeromass.latent.base import LatentTerm
from zeromass.latent.components import Component
from zeromass.latent.sequential.conditionals import Conditionals
from zeromass.latent.sequential.ops import Sweep
from zeromass.latent.sequential.term import Sequential
from zeromass.priors.distributions import HalfGeneralizedNormal, HalfNormal, Prior, create_together
from zeromass.priors.resolution import PriorSlot
from zeromass.priors.variables import Variables

_START_SD = 0.5


def _standardised(prior: Prior, scale: float) -> Prior:
    """Return the default prior of an sd times its column's scale, in one class for all of them."""
    if isinstance(prior, HalfNormal):
        prior = HalfGeneralizedNormal(np.sqrt(2) * prior.parameters["sigma"], 2)
    return HalfGeneralizedNormal(prior.parameters["scale"] * scale, prior.parameters["power"])


class LatentGraph:
    """Adds the terms to the current PyMC model, non-centred.

    ``level`` gives the average over the rows of a part's fixed terms.

    Attributes
    ----------
    z, values
        The standard normals, which are the last free variable, and the effects in the data's units.
    terms, spans, free_sds
        For each component, its term, its place in those vectors, and the ``variable[index] **
        power`` to which its sd is in proportion.
    free_correlations
        For the first component of each block of two, the ``variable[index]`` that sets theirs.
    conditionals, along_axes
        Those of each sequential term, and its parameters as a sweep takes them.
    recentring
        What the log density of z gains once those conditionals are centred.
    """

    def __init__(
        self,
        terms: Sequence[LatentTerm],
        priors: Mapping[str, PriorSlot],
        variables: Variables,
        level: Callable[[str], TensorVariable],
    ) -> None:
        self._priors, self._variables, self._data = priors, variables, variables.data
        self._blocks = [block for term in terms for block in term.blocks]
        self.terms = {component: term for term in terms for component in term.components}
        ends = np.cumsum([0, *(term.hidden + term.size for term in self.terms.values())]).tolist()
        self.spans = {own: range(ends[k], ends[k + 1]) for k, own in enumerate(self.terms)}
        self.size = ends[-1]
        self.free_sds: dict[Component, tuple[TensorVariable, int, float]] = {}
        self.free_correlations: dict[Component, tuple[TensorVariable, int]] = {}
        loadings = self._loadings(self._standard_sds())
        widths = np.array([len(block.components) for block in self._blocks])
        entries = np.cumsum(widths**2) - widths**2
        lone = {b.components[0]: k for b, k in zip(self._blocks, entries, strict=True)}
        slots = [priors[slot.name] for term in terms for slot in term.parameter_priors()]
        parameters = {slot.name: variables.scalar(slot, slot.start) for slot in slots}
        self.z = z = pm.Normal("standard_effects", self._data(np.zeros(self.size)), 1)
        variables.starts[z] = np.zeros(self.size), 1.0
        self.conditionals: dict[Component, Conditionals] = {}
        self.along_axes: dict[Component, TensorVariable] = {}
        self.recentring: TensorVariable | float = 0.0
        for component, span in self.spans.items():
            first, last = (self._data(np.int64(end)) for end in (span.start, span.stop))
            independent = self.z[first:last]
            correlated = self.terms[component].correlate(independent, parameters)
            if isinstance(term := self.terms[component], Sequential):
                own = [parameters[name] for name in term.parameters.values()] or [1.0]
                sd = loadings[self._data(lone[component])]
                correlated = self._sweep(term, independent, pt.stack([*own, sd, level(term.part)]))
            z = z if correlated is independent else z[first:last].set(correlated)

        # effect[component, level] = sum over others of loading[component, other] * z[other, level]
        pairs = [pair for block in self._blocks for pair in product(block.components, repeat=2)]
        entry = np.repeat(np.arange(len(pairs)), [len(self.spans[a]) for a, _ in pairs])
        target, source = (np.concatenate([self.spans[pair[k]] for pair in pairs]) for k in (0, 1))
        if len(pairs) == len(self.terms):
            self.values = loadings[self._data(entry)] * z
        else:
            products = loadings[self._data(entry)] * z[self._data(source)]
            self.values = pt.zeros_like(z)[self._data(target)].inc(products)
        self._report(terms, loadings, parameters)

    def _sweep(self, term: Sequential, z: TensorVariable, along: TensorVariable) -> TensorVariable:
        (own,) = term.components
        self.conditionals[own], self.along_axes[own] = term.conditionals(), along
        found = Sweep()(Address(self.conditionals[own])(), along, z)
        self.recentring += found[-1]
        return found[: z.shape[0]]

    def effects(self, component: Component) -> slice:
        """Return where in ``values`` the effects are that rows read."""
        span = self.spans[component]
        return slice(span.start + self.terms[component].hidden, span.stop)

    def _standard_sds(self) -> TensorVariable:
        """Return each component's sd, for its standardised column."""
        slots = [component.sd_slot(self._priors) for component in self.terms]
        given = np.array([slot.given for slot in slots])
        scales = np.concatenate([np.diag(block.scaling(self._priors)) for block in self._blocks])
        free = []
        if not given.all():
            pairs = zip(slots, scales, strict=True)
            defaults = [_standardised(slot.prior, scale) for slot, scale in pairs if not slot.given]
            shared = create_together("standardised_sd", defaults, self._data)
            self._variables.starts[shared] = np.full((~given).sum(), _START_SD), 1.0
            free.append(shared)
        for k, (slot, component) in enumerate(zip(slots, self.terms, strict=True)):
            if not slot.given:
                self.free_sds[component] = shared, (~given[:k]).sum(), 1
                continue
            power = 0.5 if slot.variable == component.variable("var") else 1.0
            start = (_START_SD / scales[k]) ** (1 / power)
            variable = self._variables.scalar(slot, start, start)
            self.free_sds[component] = variable, 0, power
            free.append((variable**power * self._data(scales[k]))[None])
        joined, order = pt.concatenate(free), np.argsort(np.argsort(given, kind="stable"))
        return joined[self._data(order)] if given.any() else joined

    def _loadings(self, sds: TensorVariable) -> TensorVariable:
        """Return each block's matrix from standard normals to raw effects, by rows, end to end."""
        widths = [len(block.components) for block in self._blocks]
        to_raw = [np.linalg.inv(block.scaling(self._priors)) for block in self._blocks]
        if max(widths) == 1:
            return self._data(np.ravel(to_raw)) * sds
        # LKJ by its vine: partial correlations are independent Betas on (-1, 1), and give the
        # Cholesky factor as L[i, j] = r[i, j] * prod(sqrt(1 - r[i, l]^2) for l < j).
        cells = [(b, i, j) for b, k in enumerate(widths) for i in range(k) for j in range(k)]
        below = [cell for cell in cells if cell[2] < cell[1]]
        lkj = [self._priors[self._blocks[b].correlation_name].prior for b, _, _ in below]
        shapes = np.array([(widths[b] - 2 - j) / 2 for b, _, j in below])
        shapes += [prior.parameters["eta"] for prior in lkj]
        halves = pm.Beta("partial_correlations", self._data(shapes), self._data(shapes))
        self._variables.starts[halves] = np.full(len(below), 0.5), 1.0
        for index, (b, _, _) in enumerate(below):
            if widths[b] == 2:
                self.free_correlations[self._blocks[b].components[0]] = halves, index
        partial = 2 * halves - 1
        own = np.array([[cell == other for other in below] for cell in cells], float)
        before = np.array([[c[:2] == o[:2] and o[2] < c[2] for o in below] for c in cells], float)
        diagonal = np.array([i == j for _, i, j in cells], float)
        remaining = pt.exp(self._data(before / 2) @ pt.log(4 * halves * (1 - halves)))
        factors = (self._data(own) @ partial + self._data(diagonal)) * remaining
        row = np.repeat(np.arange(sum(widths)), np.repeat(widths, widths))
        mixing = block_diag(*(np.kron(matrix, np.eye(len(matrix))) for matrix in to_raw))
        return self._data(mixing) @ (sds[self._data(row)] * factors)

    def _report(
        self, terms: Sequence[LatentTerm], loadings: TensorVariable, parameters: Mapping
    ) -> None:
        sds, at = dict[Component, TensorVariable](), 0
        correlations: dict[str, dict[str, TensorVariable]] = {}
        for block in self._blocks:
            width = len(block.components)
            rows = [loadings[at + k * width : at + (k + 1) * width] for k in range(width)]
            at += width * width
            spreads = [pt.sqrt(pt.sqr(row).sum()) for row in rows]
            sds |= dict(zip(block.components, spreads, strict=True))
            for label, (a, b) in block.pairs.items():
                value = (rows[a] * rows[b]).sum() / (spreads[a] * spreads[b])
                correlations.setdefault(block.correlation_name, {})[label] = value
        effects = {key: self.values[span.start : span.stop] for key, span in self.spans.items()}
        for term in terms:
            term.report(self._variables, sds, effects, parameters)
        for name, pairs in correlations.items():
            self._variables.report(name, pt.stack([*pairs.values()]), **{f"{name}_pair": pairs})
