"""Draw fields and series at all the rows' new places and times together.

A row's own summary needs only its own distribution. Sums and averages need the correlations too,
and can't hold every draw at every place. So they take a few draws at a time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zeromass.design.rows import Rows, blocks
from zeromass.inference.posterior import Draws
from zeromass.latent import Process
from zeromass.latent.sequential.process import Beyond
from zeromass.parallel import in_threads
from zeromass.specification.specification import Specification

_BLOCK_VALUES, _MOST_HELD, _FEWEST_DRAWS = 4_000_000, 40_000_000, 100


class Joint(NamedTuple):
    """Some of each set of draws with effects for every row, a seed for them, and the rows."""

    sets: list[Draws]
    seed: int
    rows: list[Rows]


def count_new(spec: Specification, rows: Rows) -> int:
    """Return how often a row lies beyond a process's fitted points."""
    return sum(int(np.sum(term.read(rows) < 0)) for term in spec.processes)


def jointly(
    sets: Sequence[Draws], seed: int, rows: Sequence[Rows], label: str | None = None
) -> Iterable[Joint]:
    """Return the draws in turn, or all as they are if no row has a new point."""
    beyond, width = dict[Process, Beyond](), 0
    for term in sets[0].spec.processes:
        if len(points := term.new_points(*rows)[0]):
            points = points[term.arrange(term.points, points)]
            beyond[term], width = term.beyond(points, joint=True), width + len(points)
            rows = list(map(term.followed_by(points).recode, rows))
    if not beyond:
        return [Joint(list(sets), seed, list(rows))]

    def extend(draws: Draws, start: int) -> Draws:
        rng, values = np.random.default_rng([seed, 7, start]), dict(draws.values)
        for term, own in beyond.items():
            name = term.variable("effect")
            values[name] = np.hstack([values[name], own.draw(draws.values, rng)])
        return replace(draws, values=values)

    def of_chunk(chunk: slice) -> Joint:
        own_seed = int(np.random.default_rng([seed, 8, chunk.start]).integers(2**31))
        return Joint([extend(own.take(chunk), chunk.start) for own in sets], own_seed, list(rows))

    size = max(_BLOCK_VALUES, _FEWEST_DRAWS * width)
    return in_threads(of_chunk, blocks(len(sets[0]), width, size), label)


def with_new_points(draws: Draws, rows: Rows) -> tuple[Draws, Rows]:
    """Return as many draws as can be held with effects for every row, and those rows."""
    if not (count := count_new(draws.spec, rows)):
        return draws, rows
    chunks = list(jointly([draws.thin(max(_FEWEST_DRAWS, _MOST_HELD // count))], 0, [rows]))
    values = {k: np.concatenate([own.sets[0].values[k] for own in chunks]) for k in draws.values}
    return replace(draws, values=values), chunks[0].rows[0]
