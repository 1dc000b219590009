"""Near-copies that share a label, such as augmented images or paraphrases."""

import math
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from .._labels import NO_LABEL
from .._utils.algebra import squared_norms
from .._utils.arrays import place_like, to_host
from .._utils.blocks import device_blocks, map_blocks
from .._utils.execution import no_progress
from .._utils.typing import BoolArray, FloatArray, IntArray, Matrix
from .duplicates import COPY_AGREEMENT, linked_groups
from .projection import Projection, fit_random_projection, project
from .search import NeighborIndex

# A near-copy lies within this share of the distance to the first of these neighbours, so a set of
# them must be smaller than that. The second gives the data's dimension. By judgement: the nearest
# rows of embeddings are seldom under half as far as the twentieth.
NEAR_COPY_MAX_SHARE = 0.5
NEAR_COPY_RANKS = (20, 40)
# The pairs that a whole set without near-copies may be expected to have. Set by judgement.
CHANCE_PAIRS = 0.1
# Near-copies are sought if a sample suggests that this share of the rows has one. Fewer could hide
# no more than that share of the noise. Of n rows the sample has this many times sqrt(n), and so
# about 11 such rows. A bound on cost.
MIN_NEAR_COPY_SHARE = 0.05
SAMPLE_FACTOR = 15
# A label that would be left with fewer sets than this has tight classes, and no near-copies. Set by
# judgement.
MIN_SETS_PER_LABEL = 20
_N_COMPONENTS = 64
_N_LINKS = 4  # the nearest rows that may be linked to each; more join a set through those


class ClosePairs(NamedTuple):
    """A pair is listed from each of its rows that finds the other close."""

    rows: IntArray  # (2, p)
    n_by_chance: FloatArray  # (p,): how many pairs of the whole set chance would put as close

    @property
    def unlikely(self) -> IntArray:
        return self.rows[:, self.n_by_chance < CHANCE_PAIRS]


def with_near_copies(acts: IntArray, X: Matrix, labels: IntArray, is_tied: BoolArray) -> IntArray:
    """Join the acts of labelling of rows that are far closer than chance, if their labels agree.

    ``acts`` numbers the rows from 0, and one row of each number is compared. Near-copies that were
    each labelled afresh disagree more often, and are left to check one another.
    """
    rng = np.random.default_rng(0)
    rows = np.unique(acts, return_index=True)[1]
    rows = rng.permutation(rows[~is_tied[rows]])
    if len(rows) < 2 * NEAR_COPY_RANKS[1]:
        return acts
    sample = rows[: int(SAMPLE_FACTOR * math.sqrt(len(rows)))]
    projection = fit_random_projection(X, sample, _N_COMPONENTS, rng)
    with no_progress():
        n_found = len(np.unique(close_pairs(X, sample, projection, rng).unlikely))
    # A row's near-copy is in the sample only as often as any row is.
    if n_found * len(rows) < MIN_NEAR_COPY_SHARE * len(sample) ** 2:
        return acts

    starts, ends = acts[close_pairs(X, rows, projection, rng).unlikely]
    sets = linked_groups(starts, ends, acts.max() + 1)[acts]
    labeled = rows[labels[rows] != NO_LABEL]
    set_of_pair, label_of_pair = np.unique([sets[labeled], labels[labeled]], axis=1)
    n_labels = np.bincount(set_of_pair, minlength=sets.max() + 1)
    is_tested = np.bincount(sets[labeled], minlength=len(n_labels)) > 1
    if not is_tested.any() or np.mean(n_labels[is_tested] == 1) < COPY_AGREEMENT:
        return acts

    has_few_sets = np.bincount(label_of_pair) < MIN_SETS_PER_LABEL
    stays_apart = np.isin(sets, set_of_pair[has_few_sets[label_of_pair]])
    return np.unique(np.where(stays_apart, len(acts) + acts, sets), return_inverse=True)[1]


def close_pairs(
    X: Matrix,
    rows: IntArray,
    projection: Projection,
    rng: np.random.Generator,
    ranks: tuple[int, int] = NEAR_COPY_RANKS,
    max_share: float = NEAR_COPY_MAX_SHARE,
    n_queries: int | None = None,
    n_typical: int | None = None,
) -> ClosePairs:
    """Return the pairs among some rows of X that lie within ``max_share`` of ``near``.

    ``near`` and ``far`` are a row's distances to its neighbours of two ranks, j and k. In d
    dimensions, chance gives n rows about ``n j (r / near)^d`` pairs within r, where::

        d = log(k / j) / median(log(far / near))

    Only the first ``n_queries`` rows seek a partner, and of those the first ``n_typical`` must be a
    random sample. By default, both are all.
    """
    points = project(X, projection, rows, "Near-copies")
    queries = points if n_queries in (None, len(rows)) else points[:n_queries]
    index = NeighborIndex.build(points, ranks[1], "euclidean", "auto", rng, len(queries))
    columns = [*range(_N_LINKS), *(rank - 1 for rank in ranks)]
    neighbors = index.query(queries, np.arange(len(queries)))
    neighbors = neighbors[:, place_like(np.array(columns), neighbors)]

    def measure(block: slice) -> FloatArray:
        squares = [squared_norms(queries[block] - points[c]) for c in neighbors[block].T]
        return to_host(array_namespace(points).column_stack(squares))

    distances = np.sqrt(np.vstack(map_blocks(measure, device_blocks(*queries.shape))))
    near, far = distances[:, _N_LINKS:].T
    usual = np.minimum(near, np.median(near[:n_typical]))
    starts, links = np.nonzero(distances[:, :_N_LINKS] < max_share * usual[:, None])
    shares = (distances[starts, links] / usual[starts]).astype(float)

    dimension = np.inf
    if len(typical := np.flatnonzero(((far > near) & (near > 0))[:n_typical])):
        dimension = np.log(ranks[1] / ranks[0]) / np.median(np.log(far[typical] / near[typical]))
    pairs = rows[np.array([starts, to_host(neighbors)[starts, links]])]
    return ClosePairs(pairs, len(rows) * ranks[0] * shares**dimension)
