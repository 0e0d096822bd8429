"""The covariance that the model claims for its coefficients, and the one that the scores show.

Group effects are taken out of each column as far as their prior allows, so that a coefficient's
score is that of the likelihood with them integrated out.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.stats import norm, t

from zeromass.design.groups import lies_within
from zeromass.design.rows import blocks, summing
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.columns import Coefficients, Effects
from zeromass.inference.robust.scores import RowScores
from zeromass.inference.robust.states import Transitions
from zeromass.parallel import in_threads

# Past this, one step of Newton's method far overstates how much leaving a unit out would move.
_MOST_LEVERAGE = 0.75
_MOST_DRAWS, _ROW_BUDGET, _BLOCK_VALUES = 8, 100_000, 200_000


class Sandwich:
    """Scores and observed information near a posterior.

    Without group effects they are taken at its mean. With them they are taken at a few draws,
    where residuals have the model's own distribution, and are not shrunk by the fit.

    Parameters
    ----------
    power
        To which the likelihood was raised for the draws of the family's parameters.
    """

    def __init__(self, draws: Draws, power: float = 1.0) -> None:
        self.spec = spec = draws.spec
        self.inputs = [*RowScores(draws).names, *spec.design.roles.state_parts]
        process = spec.likelihood.process
        self._periods = None if process is None else process.periods(spec.rows)
        self.coefficients, self.effects = Coefficients(draws, self.inputs), Effects(draws)
        self._owner = self.coefficients.owner
        if sum(piece.term is not None for piece in self.coefficients.pieces) < len(spec.latent):
            count = int(np.clip(_ROW_BUDGET // len(spec.rows), 2, _MOST_DRAWS))
            self._at = list(map(RowScores, draws.singly(count)))
        else:
            self._at = [RowScores(draws.mean())]
        self._powers = np.array([power if name in spec.parameters else 1.0 for name in self.inputs])
        *found, self._states = zip(*(self._derivatives(one) for one in self._at), strict=True)
        self._scores, information, self._capable = map(np.array, found)
        self._weights = spec.rows.weights[:, None]
        self._scores *= self._powers * self._weights
        self._information = information.mean(axis=0) * np.minimum.outer(self._powers, self._powers)
        self._information *= self._weights[:, None]

    def _derivatives(self, at: RowScores) -> tuple[Any, ...]:
        """Return rows' scores and information, their chance of being capable, and ``Transitions``.

        A state's information stands in the first row of its period.
        """
        log_likelihood, scores, information = at.derivatives()
        rows, periods, own = self.spec.rows, self._periods, scores.shape[1]
        if periods is None:
            return scores, information * rows.repeats[:, None, None], np.ones(len(rows)), None
        states, extra = Transitions.of(at.draw, periods, log_likelihood), len(self.inputs) - own
        capable = 1 - states.incapable[periods.of_row]
        information *= (rows.repeats * capable)[:, None, None]
        information = np.pad(information, [(0, 0), (0, extra), (0, extra)])
        information[periods.first_row, own:, own:] = states.information
        return np.pad(scores, [(0, 0), (0, extra)]), information, capable, states

    def _in_first_rows(self, values: np.ndarray) -> np.ndarray:
        """Return values by (period, state's part) as scores by (row, input)."""
        assert self._periods is not None
        scores = np.zeros(self._scores.shape[1:])
        scores[self._periods.first_row, -values.shape[1] :] = values
        return scores * self._weights

    @cached_property
    def _effect_matrices(self) -> dict[int, sparse.csr_array]:
        parts = {component.part for component in self.effects.spans}
        return {k: self.effects.matrix(name) for k, name in enumerate(self.inputs) if name in parts}

    def _curvature(self, k: int) -> np.ndarray:
        return np.maximum(self._information[:, k, k], 0)

    @cached_property
    def shifts(self) -> np.ndarray:
        """How far each group effect falls as each coefficient rises."""
        shifts = np.zeros((len(self.effects), len(self._owner)))
        prior = self.effects.whitening.T @ self.effects.whitening
        for k, matrix in self._effect_matrices.items():
            weighted = (matrix * self._curvature(k)[:, None]).tocsr()
            mixed = self._sum(lambda x, at, z=weighted: z[at].T @ x, reduced=False)
            own = np.r_[*(at for c, at in self.effects.spans.items() if c.part == self.inputs[k])]
            # A factorisation fills in where groupings are crossed, and nearly right is enough.
            information = (matrix.T @ weighted + prior).tocsr()[own][:, own]
            jacobi = sparse.diags_array(1 / information.diagonal())
            for entry in np.flatnonzero(self._owner == k):
                solved = cg(information, mixed[own, entry], rtol=1e-8, maxiter=200, M=jacobi)
                shifts[own, entry] = solved[0]
        return shifts

    def _columns(self, at: Any, reduced: bool = True) -> np.ndarray:
        columns = self.coefficients.matrix(self.spec.rows.take(at))
        for matrix in self._effect_matrices.values() if reduced else ():
            columns -= matrix[at] @ self.shifts
        return columns

    def _map(self, function: Callable[..., Any], reduced: bool = True) -> Any:
        """Apply a function to each block of rows' columns, and their place."""
        _ = reduced and self.shifts  # Once, before the threads need it.
        cuts = blocks(len(self.spec.rows), len(self._owner), _BLOCK_VALUES)
        return in_threads(lambda at: function(self._columns(at, reduced), at), cuts)

    def _sum(self, function: Callable[..., np.ndarray], reduced: bool = True) -> np.ndarray:
        return sum(self._map(function, reduced), np.zeros(1))

    @cached_property
    def _of_rows(self) -> np.ndarray:
        """The information that the rows would have if their states were known."""

        def of_block(x: np.ndarray, at: slice) -> np.ndarray:
            weighted = (x * h[:, self._owner] for h in self._information[at].transpose(1, 0, 2))
            return np.vstack([x[:, self._owner == k].T @ own for k, own in enumerate(weighted)])

        return self._sum(of_block)

    @cached_property
    def missing_information(self) -> np.ndarray:
        """What is lost of that, as they are not (Louis 1982)."""
        if (periods := self._periods) is None:
            return 0 * self._of_rows
        scores = self._scores.mean(axis=0) / self._powers**0.5 * self.spec.rows.repeats[:, None]
        root = np.sqrt(self._weights)  # Information takes a weight once, and not its square.
        states = Transitions(*(np.mean(own, axis=0) for own in zip(*self._states, strict=True)))

        def widen(values: np.ndarray) -> np.ndarray:
            return self._sums(self._in_first_rows(values) / root, periods.of_row)

        return states.missing_information(periods, self._sums(scores / root, periods.of_row), widen)

    def _sums(self, scores: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Add up the rows' scores in the coefficients, by (unit, coefficient)."""
        sums = np.zeros((unit.max() + 1, len(self._owner)))

        def of_block(x: np.ndarray, at: slice) -> tuple[np.ndarray, np.ndarray]:
            own, local = np.unique(unit[at], return_inverse=True)
            return own, summing(local).T @ (x * scores[at][:, self._owner])

        for own, values in self._map(of_block):
            sums[own] += values
        return sums

    @cached_property
    def _of_effects(self) -> np.ndarray:
        """The effects' prior, as further rows: their columns. Their scores are standard normal."""
        return self.effects.whitening @ self.shifts

    @cached_property
    def prior(self) -> np.ndarray:
        """The priors' precision. That of a user's is what the draws have beyond the rest."""
        own, to_raw = self.coefficients, self.coefficients.to_raw
        prior = np.diag(np.concatenate([piece.prior_sds for piece in own.pieces]) ** -2.0)
        claimed = np.vecdot(to_raw @ self._invert(prior), to_raw)
        drawn = np.maximum(own.raw.var(axis=0), 1e-12 * claimed)
        extra = (1 / drawn - 1 / claimed) * (own.has_other_prior & (drawn < 0.8 * claimed))
        return prior + to_raw.T @ (extra[:, None] * to_raw)

    def _invert(self, prior: np.ndarray) -> np.ndarray:
        information = self._of_rows - self.missing_information
        information += self._of_effects.T @ self._of_effects
        root = np.linalg.inv(np.linalg.cholesky(prior))
        values, vectors = np.linalg.eigh(root @ information @ root.T)
        axes = root.T @ vectors  # A mixture's likelihood may curve the wrong way.
        return (axes / (1 + np.abs(values))) @ axes.T

    @cached_property
    def claimed(self) -> np.ndarray:
        """The model's covariance, given the sds of its effects."""
        return self._invert(self.prior)

    @cached_property
    def _of_state(self) -> np.ndarray:
        """Which entries are a state's, whose scores belong to no row."""
        return self._owner >= len(self._at[0].names)

    @cached_property
    def expected_of_rows(self) -> np.ndarray:
        """The part of ``claimed`` that comes from the rows' own scores."""
        rows = self._of_rows * np.outer(~self._of_state, ~self._of_state)
        return self.claimed @ rows @ self.claimed

    def of_rows(self, jackknife: bool) -> np.ndarray:
        """Return the same from the data: the sum of the squares of each row's influence."""
        repeats, claimed = self.spec.rows.repeats, self.claimed

        def of_block(x: np.ndarray, at: slice) -> np.ndarray:
            total = np.zeros_like(claimed)
            for scores, capable in zip(self._scores[:, at], self._capable[:, at], strict=True):
                own = x * scores[:, self._owner]
                influence, weights = own @ claimed, repeats[at] * capable
                if jackknife:
                    bends = self._bends(x, at, influence) / repeats[at]
                    weights = weights * _jackknife(bends, np.vecdot(own, influence))
                total += influence.T @ (influence * weights[:, None])
            return total

        return self._sum(of_block) / len(self._at)

    def _bends(self, x: np.ndarray, at: slice, moves: np.ndarray) -> np.ndarray:
        """Return each row's information along a move of its own."""
        by_input = (x * moves) @ np.equal.outer(self._owner, range(len(self.inputs))).astype(float)
        return np.einsum("ia,iab,ib->i", by_input, self._information[at], by_input)

    def simulated_moments(self, rng: np.random.Generator) -> np.ndarray:
        """Return the sums of the second and fourth powers of the influences under the model."""
        drawn = self._at[0].simulated(rng)
        scores = np.zeros((*drawn.chance.shape, len(self.inputs)))
        scores[..., : drawn.scores.shape[2]] = drawn.scores
        weights = drawn.chance * (self.spec.rows.repeats * self._capable.mean(axis=0))[drawn.row]
        claimed = self.claimed

        def of_block(at: slice) -> np.ndarray:
            x = self._columns(drawn.row[at] if len(drawn.row) > len(self.spec.rows) else at)
            squares = np.square((x * scores[:, at][..., self._owner]) @ claimed)
            return np.array([np.tensordot(weights[:, at], v, 2) for v in (squares, squares**2)])

        cuts = blocks(len(drawn.row), len(self._owner), _BLOCK_VALUES)
        return sum(in_threads(of_block, cuts), np.zeros(1))

    def of_clusters(self, cluster: np.ndarray, jackknife: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return influences by (draw, cluster, coefficient), and their expected sum of squares."""
        rows, claimed, count = self.spec.rows, self.claimed, cluster.max() + 1
        inside = np.full(len(self.effects), -1)
        for component, span in self.effects.spans.items():
            codes = rows.codes.get(component.term)
            if codes is not None and lies_within(codes, cluster).all():
                inside[span.start + codes] = cluster
        own = np.flatnonzero(inside >= 0)
        columns, to_clusters = self._of_effects[own], summing(inside[own], count).T
        influences = []
        for k, at in enumerate(self._at):
            scores = self._scores[k] * (rows.repeats * self._capable[k])[:, None]
            if self._periods is not None:
                scores += self._in_first_rows(self._states[k].scores)
            sums = self._sums(scores, cluster)
            sums += to_clusters @ (columns * self.effects.normals(at.draw)[own, None])
            influence = sums @ claimed
            if jackknife:
                by_row = self._map(lambda x, at, a=influence: self._bends(x, at, a[cluster[at]]))
                bends = np.bincount(cluster, np.concatenate(list(by_row)))
                bends += to_clusters @ np.vecdot(columns, influence[inside[own]]) ** 2
                influence *= np.sqrt(_jackknife(bends, np.vecdot(sums, influence)))[:, None]
                influence *= t.isf(0.025, count - 1) / norm.isf(0.025)
            influences.append(influence)
        information = self._of_rows - self.missing_information + columns.T @ columns
        return np.array(influences), claimed @ information @ claimed

    def effect_factors(self, excess: float) -> np.ndarray:
        """Return how much wider each group effect should be, given the coefficients.

        A group that happened to have no large value shows too little variance, so that of the
        mean's scores is at least ``excess`` times the model's.
        """
        prior = (self.effects.whitening**2).sum(axis=0)
        shown, claimed = prior.copy(), prior.copy()
        for k, matrix in self._effect_matrices.items():
            squares = (self._scores[..., k] ** 2 * self._capable).mean(axis=0)
            information = self._curvature(k) @ matrix**2
            least = information * (excess if self.inputs[k] == "mean" else 1)
            shown += np.maximum((squares * self.spec.rows.repeats) @ matrix**2, least)
            claimed += information
        return np.sqrt(np.minimum(shown / claimed, claimed / prior))


def _jackknife(bends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the factor on a squared influence, as the fit has followed the unit itself (HC3)."""
    leverage = np.clip(bends / np.maximum(lengths, np.finfo(float).tiny), 0, _MOST_LEVERAGE)
    return (1 - leverage) ** -2
