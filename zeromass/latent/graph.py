"""Group effects and smooths as PyMC variables.

Every block's sds, correlations and effects share three flat vectors, and index arrays say
how they combine. So the graph is the same for any number and shape of blocks.
"""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.effects import EffectBlock, Member, variable_name
from zeromass.design.matrices import block_diag
from zeromass.priors.distributions import HalfGeneralizedNormal, HalfNormal, Prior, create_together

if TYPE_CHECKING:
    from zeromass.specification.parameters import ParameterGraph

_START_SD = 0.5


@dataclass(frozen=True)
class Segment:
    """The standard normal variables of one member, and the free variable that scales them.

    ``power`` is the power of that variable that is the sd.
    """

    size: int
    is_smooth: bool
    variable: TensorVariable
    index: int
    power: float


def _standardised(prior: Prior, scale: float) -> Prior:
    """Return the default prior of an sd times its column's scale, in one class for all of them."""
    if isinstance(prior, HalfNormal):
        prior = HalfGeneralizedNormal(np.sqrt(2) * prior.parameters["sigma"], 2)
    return HalfGeneralizedNormal(prior.parameters["scale"] * scale, prior.parameters["power"])


class EffectGraph:
    """Adds the effects to the current PyMC model, non-centred.

    Attributes
    ----------
    values
        Every effect, in the data's units: each member's levels in turn.
    first
        Where each member begins in that vector.
    """

    def __init__(self, graph: "ParameterGraph") -> None:
        self._graph, self._data = graph, graph.data
        self._blocks = graph.spec.design.blocks
        self._members = [member for block in self._blocks for member in block.members]
        sizes = [block.size for block in self._blocks for _ in block.members]
        self.first = dict(zip(self._members, np.cumsum([0, *sizes]), strict=False))
        self.size = sum(sizes)
        self.segments: list[Segment] = []
        loadings = self._loadings(self._standard_sds())
        scores = pm.Normal("scores", self._data(np.zeros(self.size)), 1)
        graph.starts[scores] = np.zeros(self.size), 1.0

        # effect[member, level] = sum over others of loading[member, other] * score[other, level]
        entries: list[tuple[Any, ...]] = [
            (b, *pair) for b in self._blocks for pair in product(b.members, repeat=2)
        ]
        entry = np.repeat(np.arange(len(entries)), [block.size for block, _, _ in entries])
        target, source = (
            np.concatenate([self.first[item[k]] + np.arange(item[0].size) for item in entries])
            for k in (1, 2)
        )
        if len(entries) == len(self._members):
            self.values = loadings[self._data(entry)] * scores
        else:
            products = loadings[self._data(entry)] * scores[self._data(source)]
            self.values = pt.zeros_like(scores)[self._data(target)].inc(products)
        self._report(loadings)

    def _standard_sds(self) -> TensorVariable:
        """Return each member's sd, for its standardised column."""
        graph, spec = self._graph, self._graph.spec
        slots = [spec.sd_slot(member) for member in self._members]
        given = np.array([slot.given for slot in slots])
        scales = np.concatenate([np.diag(spec.effect_scaling(block)) for block in self._blocks])
        free = []
        if not given.all():
            pairs = zip(slots, scales, strict=True)
            defaults = [_standardised(slot.prior, scale) for slot, scale in pairs if not slot.given]
            shared = create_together("standardised_sd", defaults, self._data)
            graph.starts[shared] = np.full((~given).sum(), _START_SD), 1.0
            free.append(shared)
        owners = [block for block in self._blocks for _ in block.members]
        for k, (slot, block) in enumerate(zip(slots, owners, strict=True)):
            if not slot.given:
                self.segments.append(
                    Segment(block.size, block.is_smooth, shared, (~given[:k]).sum(), 1)
                )
                continue
            power = 0.5 if slot.variable.endswith("_var") else 1.0
            start = (_START_SD / scales[k]) ** (1 / power)
            variable = graph.scalar(slot, start, start)
            self.segments.append(Segment(block.size, block.is_smooth, variable, 0, power))
            free.append((variable**power * self._data(scales[k]))[None])
        joined = pt.concatenate(free)
        return (
            joined[self._data(np.argsort(np.argsort(given, kind="stable")))]
            if given.any()
            else joined
        )

    def _loadings(self, sds: TensorVariable) -> TensorVariable:
        """Return each block's matrix from scores to raw effects, by rows, end to end."""
        spec, widths = self._graph.spec, [len(block.members) for block in self._blocks]
        to_raw = [np.linalg.inv(spec.effect_scaling(block)) for block in self._blocks]
        if max(widths) == 1:
            return self._data(np.ravel(to_raw)) * sds
        # LKJ by its vine: partial correlations are independent Betas on (-1, 1), and give the
        # Cholesky factor as L[i, j] = r[i, j] * prod(sqrt(1 - r[i, l]^2) for l < j).
        cells = [(b, i, j) for b, k in enumerate(widths) for i in range(k) for j in range(k)]
        below = [cell for cell in cells if cell[2] < cell[1]]
        shapes = np.array(
            [
                spec.priors[self._blocks[b].correlation_name].prior.parameters["eta"]
                + (widths[b] - 2 - j) / 2
                for b, _, j in below
            ]
        )
        halves = pm.Beta("partial_correlations", self._data(shapes), self._data(shapes))
        self._graph.starts[halves] = np.full(len(below), 0.5), 1.0
        partial = 2 * halves - 1
        own = np.array([[cell == other for other in below] for cell in cells], float)
        before = np.array([[c[:2] == o[:2] and o[2] < c[2] for o in below] for c in cells], float)
        diagonal = np.array([i == j for _, i, j in cells], float)
        remaining = pt.exp(self._data(before / 2) @ pt.log(4 * halves * (1 - halves)))
        factors = (self._data(own) @ partial + self._data(diagonal)) * remaining
        row = np.repeat(np.arange(sum(widths)), np.repeat(widths, widths))
        mixing = block_diag(*(np.kron(matrix, np.eye(len(matrix))) for matrix in to_raw))
        return self._data(mixing) @ (sds[self._data(row)] * factors)

    def _report(self, loadings: TensorVariable) -> None:
        graph, design, at = self._graph, self._graph.spec.design, 0
        sds: dict[Member, TensorVariable] = {}
        correlations: dict[str, dict[str, TensorVariable]] = {}
        for block in self._blocks:
            width = len(block.members)
            rows = [loadings[at + k * width : at + (k + 1) * width] for k in range(width)]
            at += width * width
            spreads = [pt.sqrt(pt.sqr(row).sum()) for row in rows]
            sds |= dict(zip(block.members, spreads, strict=True))
            for label, (a, b) in block.pairs.items():
                value = (rows[a] * rows[b]).sum() / (spreads[a] * spreads[b])
                correlations.setdefault(block.correlation_name, {})[label] = value
        by_stem: dict[str, list[tuple[Member, EffectBlock]]] = {}
        for block in self._blocks:
            for member in block.members:
                by_stem.setdefault(member.stem, []).append((member, block))
        for stem, owned in by_stem.items():
            members, block = sorted((m for m, _ in owned), key=lambda m: m.column), owned[0][1]
            effects = [self.values[self.first[member] :][: block.size] for member in members]
            if block.is_smooth:
                graph.coords[f"{stem}_basis"] = list(range(block.size))
                graph.reported[f"{stem}_sd"] = sds[members[0]], ()
                graph.reported[f"{stem}_effect"] = effects[0], (f"{stem}_basis",)
                continue
            level, term = variable_name(block.group), f"{stem}_term"
            level += "_" * (level in graph.reported)  # A grouping may be called p or shape.
            graph.coords[level] = design.groupings[block.group].labels.tolist()
            graph.coords[term] = [member.label for member in members]
            graph.reported[f"{stem}_sd"] = pt.stack([sds[member] for member in members]), (term,)
            graph.reported[f"{stem}_effect"] = pt.stack(effects, axis=1), (level, term)
        for name, pairs in correlations.items():
            graph.coords[f"{name}_pair"] = list(pairs)
            graph.reported[name] = pt.stack(list(pairs.values())), (f"{name}_pair",)
