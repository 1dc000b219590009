"""The mean target of each row's nearest reference rows."""

from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from .._features.order import fold_numbers
from .._features.search import NeighborIndex
from .._features.space import FeatureSpace, Samples
from .._labels.candidates import CandidateClasses
from .._utils.arrays import cast, place_like, to_half, to_host
from .._utils.typing import Array, IntArray
from .base import VOTE_FLOOR, ClassScorer, Queries, ScorerInputs
from .targets import Targets, hard_targets, log_score

# The nearer of the two sets of neighbours that vote, unless the classes are small. Tuned on five of
# the benchmark sets.
N_NEAR_NEIGHBORS = 10
# The inputs: (n, k) indices of reference rows, in which -1 stands for none.
_NEAR, _FAR, _INDIRECT = "neighbors_near", "neighbors_far", "neighbors_indirect"


class NeighborScorer(ClassScorer):
    """A score from a few near neighbours, and one from all that the search found.

    Unlabelled rows give a third: from the near neighbours of a row's nearest rows, which may then
    be labelled or not. So votes also travel along the shape of the unlabelled data.
    """

    def __init__(self, algorithm: str) -> None:
        self.algorithm = algorithm
        self.all_rows: NeighborIndex | None = None

    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        order = reference.order
        class_size = len(order) // order.n_classes
        self.n_near = int(np.clip(class_size // 4, 3, N_NEAR_NEIGHBORS))
        labels = place_like(order.labels, reference.points)
        self.label_targets = hard_targets(labels, order.n_classes)
        if unlabeled is not None:
            xp = array_namespace(reference.points)
            self.all_rows = NeighborIndex.build(
                xp.vstack([reference.points, unlabeled.points]),
                N_NEAR_NEIGHBORS,
                reference.projection["metric"],
                self.algorithm,
                rng,
                n_queries=len(order),
            )
            near = [samples.neighbors[:, : self.n_near] for samples in (reference, unlabeled)]
            self.near_of_all_rows = xp.vstack(near)
        return self.prepare_queries(reference)

    def prepare_queries(self, samples: Samples) -> ScorerInputs:
        inputs = {_NEAR: samples.neighbors[:, : self.n_near], _FAR: samples.neighbors}
        if self.all_rows is not None:
            nearest_rows = self.all_rows.query(samples.points)
            indirect = self.near_of_all_rows[nearest_rows].reshape(len(nearest_rows), -1)
            left_out = place_like(samples.order.left_out, indirect)
            if samples.order.by_fold:
                indirect[fold_numbers(indirect) == fold_numbers(left_out)[:, None]] = -1
            indirect[indirect == left_out[:, None]] = -1
            inputs[_INDIRECT] = indirect
        return inputs

    def score(self, targets: Targets, coef: Array | None, queries: Queries) -> list[Array]:
        return _scores(targets, queries)

    def predict_labels(self, queries: Queries) -> Array:
        return _code_shares(self.label_targets, queries.inputs[_FAR])

    def signal_scores(self, queries: Queries) -> Array:
        return _code_shares(self.label_targets, queries.inputs[_NEAR])

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"n_near": self.n_near, "n_classes": self.label_targets.n_classes}
        if self.all_rows is not None:
            n_reference = len(self.label_targets.codes) - 1
            state["unlabeled_points"] = to_half(self.all_rows.points[n_reference:])
            state["near_of_all_rows"] = to_host(self.near_of_all_rows).astype(np.int32)
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        scorer, index = cls("exact"), space.index
        scorer.n_near = state["n_near"]
        scorer.label_targets = hard_targets(labels, state["n_classes"])
        if "unlabeled_points" in state:
            points = np.vstack([to_host(index.points), state["unlabeled_points"]], dtype=np.float32)
            k, rng = N_NEAR_NEIGHBORS, np.random.default_rng(0)
            scorer.all_rows = NeighborIndex.build(points, k, index.metric, scorer.algorithm, rng)
            scorer.near_of_all_rows = state["near_of_all_rows"]
        return scorer


def _scores(targets: Targets, queries: Queries) -> list[Array]:
    """Return the log of each set of neighbours' mean target. Hard targets use the near alone."""
    names = [_NEAR] if targets.is_hard else [_NEAR, _FAR, _INDIRECT]
    class_shares = queries.candidates.take(targets.class_shares)
    scores = []
    for name in names:
        if name in queries.inputs:
            centered = _mean_target(targets, queries.inputs[name], queries.candidates)
            scores.append(log_score(centered + class_shares, VOTE_FLOOR))
    return scores


def _count_codes(targets: Targets, neighbors: Array) -> Array:
    """Return (n, K + 1): how many of each row's (n, k) neighbours have each code."""
    n_rows, n_codes = len(neighbors), len(targets.table)
    cells = targets.codes[neighbors]
    cells += place_like(np.arange(n_rows)[:, None] * n_codes, cells)
    counts = array_namespace(cells).bincount(cells.ravel(), minlength=n_rows * n_codes)
    return cast(counts, "float32").reshape(n_rows, n_codes)


def _average(sums: Array, n_unmasked: Array, k: int) -> Array:
    return sums / (n_unmasked[:, None] + 1e-3 * k)


def _code_shares(targets: Targets, neighbors: Array) -> Array:
    """Return (n, K): each code's share among the neighbours that are not masked."""
    k = neighbors.shape[1]
    counts = _count_codes(targets, neighbors)
    return _average(counts[:, :-1], k - counts[:, -1], k)


def _mean_target(targets: Targets, neighbors: Array, candidates: CandidateClasses) -> Array:
    """Return (n, m): the mean centred target of the neighbours that are not masked."""
    k = neighbors.shape[1]
    if candidates.indices is None:
        counts = _count_codes(targets, neighbors)
        # Transposed twice, so that the result is stored by column.
        return _average((targets.table.T @ counts.T).T, k - counts[:, -1], k)
    codes = targets.codes[neighbors]
    sums = candidates.take_rows(targets.table, codes[:, 0])
    for column in codes.T[1:]:
        sums += candidates.take_rows(targets.table, column)
    n_unmasked = cast((codes < targets.n_classes).sum(axis=1), "float32")
    return _average(sums, n_unmasked, k)
