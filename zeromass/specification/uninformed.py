"""Default priors for amounts that no positive row informs, as in a level that is all zero.

Under a hurdle such an amount is its prior, and at the usual width its mean is 23 times its median.
So it is centred on the typical positive, and narrowed. That acts only along the directions which
the positive rows can't see, and leaves the posterior of all that they do see as it was.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from zeromass.design.parts import Part
from zeromass.design.rows import Rows
from zeromass.priors.distributions import WIDTH

# The sd of the log of such an amount: within a factor of 3.3 of the typical one, at 89%.
AMOUNT_WIDTH = 0.75
_UNSEEN, _MOST_STEPS = 1e-11, 30


@dataclass(frozen=True)
class Uninformed:
    """The directions of the mean's coefficients that change no positive row's predictor.

    Attributes
    ----------
    raw, standard
        The directions as columns, for raw coefficients and, orthonormal, for standardised ones.
    levels, typical
        Summed over parts, ``levels[part] @ coefficients`` says how far along each direction the
        amounts lie. ``typical`` is its value where they are those of the typical positive.
    narrowing
        The matrix from independent moves of the usual width to moves along the directions.
    positions
        Where the rows whose amounts they move stand in the user's frame.
    """

    raw: np.ndarray
    standard: np.ndarray
    levels: Mapping[str, np.ndarray]
    typical: np.ndarray
    narrowing: np.ndarray
    positions: np.ndarray

    @classmethod
    def find(
        cls, part: Part, rows: Rows, given: np.ndarray, amount_parts: list[str], typical: float
    ) -> Uninformed | None:
        """Return them, if there are any among the coefficients without a ``given`` prior.

        The log amount is the sum of the predictors in ``amount_parts``. Without offsets, that sum
        is ``typical`` for the typical positive.
        """
        scaling, matrix, positive = part.scaling, rows.parts["mean"].matrix, rows.y > 0
        if positive.all() or given.all():
            return None
        unseen = _null_space(scaling.working_gram(matrix[positive], rows.repeats[positive]))
        if not unseen.size:
            return None
        raw = scaling.working_to_raw @ unseen
        raw /= np.linalg.norm(raw * scaling.spreads[:, None], axis=0)
        if given.any():
            _, sizes, turn = np.linalg.svd((raw * scaling.spreads[:, None])[given])
            raw = raw @ turn[np.sum(sizes > 1e-7) :].T
        if not raw.size:
            return None
        standard, triangle = np.linalg.qr((scaling.to_standard @ raw)[~given])
        raw = raw @ np.linalg.inv(triangle)

        zeros = rows.take(~positive)
        moves = zeros.parts["mean"].matrix @ raw
        sizes = np.linalg.norm(moves, axis=1)
        moved = sizes > 1e-6 * sizes.max()
        weighted = moves * zeros.repeats[:, None]
        least_squares = np.linalg.solve(moves.T @ weighted, weighted.T)
        levels = {name: least_squares @ zeros.parts[name].matrix for name in amount_parts}
        centre, narrowing = least_squares.sum(axis=1) * typical, _evening(moves[moved])
        narrowing *= AMOUNT_WIDTH / WIDTH
        return cls(raw, standard, levels, centre, narrowing, zeros.position[moved])


def _evening(moves: np.ndarray) -> np.ndarray:
    """Return a map from standard normals under which the rows that move most have an sd of 1.

    That is the ellipsoid of a D-optimal design. For a factor's levels one step reaches it.
    """
    weights = np.ones(len(moves))
    for step in range(_MOST_STEPS):
        root = np.linalg.inv(np.linalg.cholesky(moves.T @ (moves * weights[:, None]))).T
        variances = np.square(moves @ root).sum(axis=1)
        if step and variances.max() < 1.05:
            break
        weights *= variances
    return root


def _null_space(gram: np.ndarray) -> np.ndarray:
    """Return a basis, by a pivoted Cholesky factor, which is far quicker than eigenvectors."""
    factor, order, rank, _ = linalg.lapack.dpstrf(gram, _UNSEEN * gram.diagonal().max())
    leading = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    return np.vstack([-leading, np.eye(len(gram) - rank)])[np.argsort(order)]
