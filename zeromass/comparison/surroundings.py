"""Integrate a unit's latent value together with those around it, which the unit has moved too.

Along any fixed direction the latent values are normal given the rest, and so can be integrated
out over the rows that they touch. The direction is the one in which the unit pulls them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from zeromass.comparison.own_values import OWN_VALUES
from zeromass.comparison.plan import Plan
from zeromass.design.rows import Rows, blocks, number_distinct, summing
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.scores import RowScores
from zeromass.latent import Process
from zeromass.latent.base import Values
from zeromass.parallel import in_threads

# A direction takes in so many more values in each of these rounds.
_ROUNDS, _ADDED = 4, 12
_CURVATURE_DRAWS = 8


@dataclass(frozen=True)
class Surroundings:
    """An ``Integrated`` with a group of copied rows for each unit.

    Attributes
    ----------
    directions
        For each term, by (value, unit).
    moves
        How far a part moves along its direction in each row, by the rows' ``position``.
    """

    directions: dict[Process, sparse.csr_array]
    moves: dict[str, np.ndarray]

    @property
    def parts(self) -> list[str]:
        """Those that move."""
        return list(self.moves)

    def prepare(self, draws: Draws) -> Draws:
        """Add each direction's distance from its mean given the rest, and its sd."""
        sums = dict.fromkeys(self.parts, np.zeros(1))
        for term in self.directions:
            sums[term.part] = sums[term.part] + self._products(term, draws.values)
        values = dict(draws.values)
        for part, own in sums.items():
            precision = np.maximum(own[:, 1], np.finfo(float).tiny)
            values |= {f"{part} gap": own[:, 0] / precision, f"{part} spread": precision**-0.5}
        return replace(draws, values=values)

    def _products(self, term: Process, values: Values) -> np.ndarray:
        """Return the directions times the precision, times the effects and times themselves."""
        conditionals, parameters = term.conditionals(), term.along_axes(values)
        effects, sds = values[term.variable("effect")], values[term.variable("sd")]

        def of_draw(k: int) -> np.ndarray:
            whitening = conditionals.whitening(parameters[k])
            white = whitening @ self.directions[term]
            return (
                np.array([(whitening @ effects[k]) @ white, (white**2).sum(axis=0)]) / sds[k] ** 2
            )

        def of_draws(chunk: slice) -> list[np.ndarray]:
            return list(map(of_draw, range(len(sds))[chunk]))

        return np.concatenate(list(in_threads(of_draws, blocks(len(sds), 1, 50))))

    def gaps(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Spread each group's over its rows."""
        return {part: self._by_row(values, rows, part, "gap") for part in self.parts}

    def loadings(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Give each part a normal, along its direction."""
        pairs = zip(self.parts, np.eye(len(self.parts))[..., None, None], strict=True)
        return {part: unit * self._by_row(values, rows, part, "spread") for part, unit in pairs}

    def _by_row(self, values: Values, rows: Rows, part: str, name: str) -> np.ndarray:
        return values[f"{part} {name}"][:, rows.codes[OWN_VALUES]] * self.moves[part][rows.position]


def _curvatures(draws: Draws, rows: Rows, part: str) -> np.ndarray:
    """Return about each row's information in a part. A state's is taken to be none."""
    draws = replace(draws, spec=replace(draws.spec, rows=rows))
    found = np.zeros(len(rows))
    for at in (own for own in map(RowScores, draws.singly(_CURVATURE_DRAWS)) if part in own.names):
        found += at.derivatives()[2][:, at.names.index(part), at.names.index(part)]
    return np.maximum(found, 0) * rows.repeats / _CURVATURE_DRAWS


def _direction(precision: sparse.csr_array, pulled: np.ndarray) -> sparse.csr_array:
    """Return nearly the precision's solve of some values' indicator, with few nonzero entries."""
    chosen, scales = pulled, precision.diagonal() ** -0.5
    for remaining in reversed(range(_ROUNDS + 1)):
        rows = precision[chosen]
        moves = np.linalg.solve(rows[:, chosen].toarray(), 1.0 * np.isin(chosen, pulled))
        gains = np.abs(moves @ rows) * scales
        gains[chosen] = 0
        more = np.flatnonzero(gains)
        chosen = np.append(chosen, more[np.argsort(-gains[more])[: _ADDED * bool(remaining)]])
    return sparse.csr_array((moves, (0 * chosen, chosen)), (1, len(scales)))


def with_surroundings(plan: Plan, draws: Draws, units: np.ndarray) -> Plan | None:
    """Return a plan for some units of one that has own values, if it can. Others follow them."""
    spec, rows = draws.spec, plan.rows
    if plan.own_values is None or {term.part for term in spec.processes} != {
        *plan.own_values.parts
    }:
        return None
    first = np.unique(plan.unit, return_index=True)[1][units]
    directions, moves = dict[Process, sparse.csr_array](), {}
    for part in plan.own_values.parts:
        terms = [term for term in spec.processes if term.part == part]
        basis = sparse.hstack([summing(term.read(rows), term.size) for term in terms], "csr")
        whitening = sparse.block_diag([term.whitening(draws.values) for term in terms], "csr")
        weighted = basis * _curvatures(draws, rows, part)[:, None]
        precision = sparse.csr_array(whitening.T @ whitening + basis.T @ weighted)
        found = sparse.vstack([_direction(precision, basis[[k]].indices) for k in first]).T.tocsr()
        moves[part], ends = basis @ found, np.cumsum([0, *(term.size for term in terms)])
        directions |= {term: found[ends[k] : ends[k + 1]] for k, term in enumerate(terms)}
    # Finer levels lie within those groups, and must be whole.
    members = summing(plan.partitions[-1])
    source, copy = (members @ (members.T @ sum(map(abs, moves.values())))).nonzero()
    is_held = plan.unit[source] == units[copy]
    copied = rows.take(source)
    copied = replace(
        copied, position=np.arange(len(copy)), codes={**copied.codes, OWN_VALUES: copy}
    )
    finer = [number_distinct([own[source], copy], len(copy))[0] for own in plan.partitions[:-1]]
    own = Surroundings(directions, {part: own[source, copy] for part, own in moves.items()})
    unit = np.unique(np.where(is_held, copy, len(units) + copy), return_inverse=True)[1]
    levels, none = (plan.levels, [*finer, copy], plan.dimensions), np.zeros(unit.max() + 1, bool)
    return Plan(copied, unit, plan.removed[source] * is_held, *levels, none, own_values=own)
