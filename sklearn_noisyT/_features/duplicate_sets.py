"""All sets of equal and nearly equal rows, whatever their labels, for a person to look at."""

from typing import NamedTuple

import numpy as np

from .._labels import NO_LABEL
from .._utils.arrays import to_dense, to_host
from .._utils.typing import BoolArray, IntArray, Matrix
from .duplicates import linked_groups
from .near_copies import NEAR_COPY_RANKS, ClosePairs, close_pairs
from .projection import Projection, fit_random_projection

# How two rows match. Audits store these values.
EXACT, NEAR, BY_CHANCE = 0, 1, 2

# A near-duplicate lies within this share of the distance to a later neighbour. By judgement: with a
# half, sentences that only share a pattern count too, at a cosine of their embeddings below 0.8.
MAX_SHARE = 1 / 3
# With few columns, chance puts rows close too. Such pairs are listed, and marked, as long as chance
# explains at most this share of them. By judgement: most of the list is then worth a look.
MAX_CHANCE_SHARE = 0.2
# The rows that show the usual distances, if not all are searched. A bound on cost.
_N_TYPICAL = 500
_N_COMPONENTS = 128
_MIN_ROWS = 10
_FLAT = 1e-4  # of the usual deviation. By judgement: rounding errors, and no measurement.


class Links(NamedTuple):
    """Pairs of rows, enough to connect each set. Equal rows come first."""

    pairs: IntArray  # (p, 2), the earlier row first
    matches: IntArray  # (p,)

    def sets(self, n_rows: int) -> IntArray:
        """Return a number for each row, which it shares with its duplicates."""
        return linked_groups(self.pairs[:, 0], self.pairs[:, 1], n_rows)


def find_duplicates(
    X: "Matrix | None",
    row_keys: IntArray,
    copies: IntArray,
    labels: IntArray,
    suspects: BoolArray | None = None,
) -> Links:
    """Link equal rows, and those that are far closer than chance would put them.

    Equal rows share a key. Unless they also share a number in ``copies``, they may be equal by
    chance, as rows of a few categories are. With ``suspects``, only those rows seek near ones.
    """
    # A labelled row stands for its equals, so that every other label differs from one that exists.
    order = np.argsort(labels == NO_LABEL, kind="stable")
    _, firsts, numbers = np.unique(row_keys[order], return_index=True, return_inverse=True)
    stands_for = np.empty_like(order)
    stands_for[order] = order[firsts][numbers]
    repeats = np.flatnonzero(stands_for != np.arange(len(order)))
    equal = np.column_stack([stands_for[repeats], repeats])
    matches = np.where(copies[equal[:, 0]] == copies[repeats], EXACT, BY_CHANCE)

    is_sought = np.ones(len(order), dtype=bool)
    if suspects is not None:
        is_sought = np.bincount(stands_for, suspects, len(order)) > 0
    if X is None or len(firsts) < _MIN_ROWS or not is_sought.any():
        return Links(np.sort(equal), matches)

    found = _close_pairs(X, np.sort(order[firsts]), is_sought, int(labels.max()) + 1)
    near, likely = (
        np.unique(np.sort(pairs.T), axis=0) for pairs in (found.unlikely, _excess(found))
    )
    # A doubtful link must not cast doubt on a set that is certain.
    doubtful = likely[~np.isin(likely, [*near.flat, *equal[matches == EXACT].flat]).any(axis=1)]
    matches = np.r_[matches, np.repeat([NEAR, BY_CHANCE], [len(near), len(doubtful)])]
    return Links(np.vstack([np.sort(equal), near, doubtful]), matches)


def _excess(found: ClosePairs) -> IntArray:
    """Return the most pairs of which chance explains only a few, as Benjamini and Hochberg do."""
    order = np.argsort(found.n_by_chance, kind="stable")
    is_enough = found.n_by_chance[order] <= MAX_CHANCE_SHARE * np.arange(1, len(order) + 1)
    return found.rows[:, order[: np.flatnonzero(is_enough).max(initial=-1) + 1]]


def _standardizing(X: Matrix, rows: IntArray, rng: np.random.Generator) -> Projection:
    """A column that is nearly always the same is not magnified, or a speck in it would count."""
    projection = fit_random_projection(X, rows, _N_COMPONENTS, rng)
    if (scale := projection["scale"]) is not None:
        sample = to_host(to_dense(X[rows[:_N_TYPICAL]])) / projection["magnitude"]
        usual, (low, high) = np.median(scale), np.quantile(sample, [0.1, 0.9], axis=0)
        projection["scale"] = np.where(high - low < _FLAT * usual, np.maximum(scale, usual), scale)
    return projection


def _close_pairs(X: Matrix, rows: IntArray, is_sought: BoolArray, n_classes: int) -> ClosePairs:
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows)
    is_asked = is_sought[rows] | (np.arange(len(rows)) < _N_TYPICAL)
    n_typical = len(rows) if is_asked.all() else _N_TYPICAL
    rows = rows[np.argsort(~is_asked, kind="stable")]

    # The neighbours that set the scale must be of the row's own class, or a small class would pass
    # for a set of duplicates.
    k = int(np.clip(len(rows) // max(n_classes, 1) - 1, 4, NEAR_COPY_RANKS[1]))
    projection = _standardizing(X, rows, rng)
    ranks, n_asked = (k // 2, k), int(is_asked.sum())
    return close_pairs(X, rows, projection, rng, ranks, MAX_SHARE, n_asked, n_typical)
