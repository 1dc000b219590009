"""The scores of each cell, made without its own label.

The projection, the neighbours and the ridge's factorisation are those of one label a row, and are
made once for all tags.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from ..._features.order import N_FOLDS, SampleOrder, fold_numbers
from ..._features.outliers import FoundNeighbors
from ..._features.space import FeatureSpace, Rows, Samples
from ..._labels import NO_LABEL
from ..._labels.candidates import CandidateClasses
from ..._labels.matrices import PROBABILITY_FLOOR
from ..._scores.base import ClassScorer, Queries, ScorerInputs
from ..._scores.fold_ridge import FoldRidgeScorer
from ..._scores.neighbors import N_NEAR_NEIGHBORS
from ..._scores.ridge import RidgeScorer
from ..._scores.targets import Targets
from ..._utils.arrays import place_like, to_host
from ..._utils.blocks import device_blocks, map_blocks
from ..._utils.typing import Array, FloatArray, IntArray
from ..stored_model import StoredModel, restore_space, store_space

# This share of a tag's own frequency is added to a predicted one before the logarithm. Nearby
# values do as well.
SHARE_FLOOR = 0.2
# The ridge penalty on the other tags' standardised residuals: so many rows, and this share of all.
# Nearby values do as well.
OTHER_TAGS_PENALTY = (20, 0.1)
# The prior means of the scores' weights, in the order of ``TagScores.of_tag``. By judgement: a
# prediction over its variance is about a log odds ratio.
OWN_WEIGHTS, GIVEN_WEIGHT, OTHER_TAGS_WEIGHTS = (1.0, 0.0, 0.1, 0.1), 0.5, (0.5, 0.0)


class StoredTagScorer(TypedDict):
    """It is stored in pickles, so its keys stay."""

    space: StoredModel
    cells: IntArray  # (n_reference, L)
    ridge: dict[str, Any]
    ridge_coef: FloatArray
    other_tags_coef: FloatArray


def tag_shares(cells: IntArray) -> FloatArray:
    """Return the (L,) smoothed shares of the known cells that have each tag."""
    shares = ((cells == 1).sum(axis=0) + 0.5) / ((cells != NO_LABEL).sum(axis=0) + 1)
    return shares.astype(np.float32)


@dataclass(frozen=True)
class TagScores:
    """The predictions for some rows. They are (n, L), and stored by tag."""

    shares: FloatArray  # (L,): of the reference rows that were given each tag
    cells: IntArray  # the rows' own
    ridge: FloatArray  # less the shares, as are the next three
    near: FloatArray
    far: FloatArray
    other_tags: FloatArray  # what the row's other cells add to the ridge
    n_given: IntArray  # (n,): the row's tags
    given_probas: tuple[FloatArray, ...]

    @property
    def usual_weights(self) -> list[float]:
        return [*OWN_WEIGHTS, *[GIVEN_WEIGHT] * len(self.given_probas), *OTHER_TAGS_WEIGHTS]

    def of_tag(self, tag: int) -> FloatArray:
        """Return one tag's (n_scores, n) scores. The last two read the row's other cells."""
        share = self.shares[tag]
        variance = share * (1 - share)

        def log_odds(excess: FloatArray) -> FloatArray:
            present = np.maximum(1 + excess / share, 0) + SHARE_FLOOR
            absent = np.maximum(1 - excess / (1 - share), 0) + SHARE_FLOOR
            return np.log(present / absent)

        given = (
            p[:, tag].clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR) for p in self.given_probas
        )
        has_no_other = self.n_given == (self.cells[:, tag] == 1)
        scores = [
            self.ridge[:, tag] / variance,
            *(log_odds(excess[:, tag]) for excess in (self.ridge, self.near, self.far)),
            *(logit(proba) - logit(share) for proba in given),
            self.other_tags[:, tag] / variance,
            has_no_other,
        ]
        return np.array(scores, dtype=np.float32)


class _Predictions(NamedTuple):
    ridge: FloatArray
    near: FloatArray
    far: FloatArray


@dataclass
class TagScorer:
    """Learns from the reference rows, and scores a row without one of them."""

    space: FeatureSpace
    cells: IntArray  # (n_reference, L)
    ridge: ClassScorer
    ridge_coef: Array | None = None
    other_tags_coef: FloatArray | None = None  # (N_FOLDS, L, L)

    @cached_property
    def shares(self) -> FloatArray:
        return tag_shares(self.cells)

    @classmethod
    def fit(
        cls,
        rows: Rows,
        order: SampleOrder,
        cells: IntArray,
        metric: str,
        algorithm: str,
        rng: np.random.Generator,
    ) -> tuple[Self, TagScores, FoundNeighbors]:
        """Return the reference rows' scores and neighbours too. ``cells`` follows X."""
        space, samples = FeatureSpace.fit(rows, order, metric, algorithm, rng)
        ridge = FoldRidgeScorer() if order.by_fold else RidgeScorer()
        inputs = ridge.fit(samples, None, rng)
        scorer = cls(space, np.asfortranarray(cells[samples.order.indices]), ridge)
        targets = scorer._targets(samples.points)
        scorer.ridge_coef = ridge.fit_targets(targets)
        predictions = scorer._predict(samples, inputs, targets)
        del targets
        scorer.other_tags_coef = _regress_on_other_tags(
            scorer._residuals(scorer.cells, predictions.ridge)
        )
        scores = scorer._scores(samples, scorer.cells, predictions)
        return scorer, scores, FoundNeighbors.keep(space, samples.neighbors)

    def score(self, rows: Rows, order: SampleOrder, cells: IntArray) -> TagScores:
        """Score rows that are not in the reference set. ``cells`` is in the order of X."""
        samples = self.space.transform(rows, order)
        inputs, targets = self.ridge.prepare_queries(samples), self._targets(samples.points)
        own_cells = np.asfortranarray(cells[order.indices])
        return self._scores(samples, own_cells, self._predict(samples, inputs, targets))

    def _targets(self, on_device: Array) -> Targets:
        """Each reference row has a code of its own. An unknown cell's centred target is 0."""
        n_rows, shares = len(self.cells), self.shares
        table = np.zeros((n_rows + 1, len(shares)), dtype=np.float32)
        np.subtract(self.cells, shares, out=table[:-1], where=self.cells != NO_LABEL)
        arrays = np.arange(n_rows + 1), table, shares, table[:-1].mean(axis=0)
        codes, placed_table, placed_shares, mean = (place_like(a, on_device) for a in arrays)
        return Targets(codes, placed_table, placed_shares, mean, training_share=1, is_hard=True)

    def _predict(self, samples: Samples, inputs: ScorerInputs, targets: Targets) -> _Predictions:
        order, n_tags = samples.order, self.cells.shape[1]
        labels, left_out = (place_like(a, samples.points) for a in (order.labels, order.left_out))
        queries = Queries(inputs, labels, left_out, CandidateClasses(n_tags))
        neighbors, table = to_host(samples.neighbors), to_host(targets.table)
        found = _Predictions(*(np.empty((len(order), n_tags), "f4", "F") for _ in range(3)))

        def predict(block: slice) -> None:
            (ridge,) = self.ridge.score(targets, self.ridge_coef, queries[block])
            found.ridge[block] = to_host(ridge)
            found.near[block] = _mean_over(neighbors[block, :N_NEAR_NEIGHBORS], table)
            found.far[block] = _mean_over(neighbors[block], table)

        map_blocks(predict, device_blocks(len(order), max(n_tags, 256)), "Scores")
        return found

    def _residuals(self, cells: IntArray, ridge: FloatArray) -> FloatArray:
        residuals = cells - self.shares
        residuals -= ridge
        residuals *= cells != NO_LABEL
        return residuals

    def _scores(self, samples: Samples, cells: IntArray, found: _Predictions) -> TagScores:
        assert self.other_tags_coef is not None
        other_tags = self._residuals(cells, found.ridge)
        coef, folds = self.other_tags_coef, fold_numbers(samples.order.left_out)

        def predict(fold: int) -> None:
            other_tags[folds == fold] = other_tags[folds == fold] @ coef[fold]

        map_blocks(predict, range(N_FOLDS))
        given = tuple(proba[samples.order.indices] for proba in samples.class_probas)
        n_given = (cells == 1).sum(axis=1)
        return TagScores(self.shares, cells, *found, other_tags, n_given, given)

    def get_state(self, labels: IntArray) -> StoredTagScorer:
        """``labels`` are those that the reference rows' order has."""
        assert self.other_tags_coef is not None
        return StoredTagScorer(
            space=store_space(self.space, labels),
            cells=self.cells,
            ridge=self.ridge.get_state(),
            ridge_coef=to_host(self.ridge_coef),
            other_tags_coef=self.other_tags_coef,
        )

    @classmethod
    def from_state(cls, state: StoredTagScorer, n_queries: int) -> Self:
        stored = state["space"]
        space = restore_space(stored, n_queries)
        kind = FoldRidgeScorer if stored["by_fold"] else RidgeScorer
        ridge = kind.from_state(state["ridge"], space, stored["labels"].astype(np.int64))
        return cls(space, state["cells"], ridge, state["ridge_coef"], state["other_tags_coef"])


def _mean_over(neighbors: IntArray, table: FloatArray) -> FloatArray:
    """Return the mean of ``table[neighbors[i]]`` for each row i, as one sparse product."""
    n_rows, k = neighbors.shape
    weights = np.full(neighbors.size, 1 / k, dtype=np.float32)
    parts = weights, neighbors.ravel(), np.arange(n_rows + 1) * k
    return sp.csr_array(parts, shape=(n_rows, len(table))) @ table


def _regress_on_other_tags(residuals: FloatArray) -> FloatArray:
    """Return, without each fold, the (L, L) ridge coefficients of each tag on all the others.

    For the standardised (n, L) residuals R, one inverse gives all L regressions::

        P = (R'R + penalty I)^-1,   coef = I - P / diag(P)
    """
    n_rows, n_tags = residuals.shape
    scale = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / n_rows + 1e-12)

    def product(fold: int) -> FloatArray:
        part = residuals[fold::N_FOLDS] / scale
        return part.T @ part

    products = map_blocks(product, range(N_FOLDS))
    penalty = OTHER_TAGS_PENALTY[0] + OTHER_TAGS_PENALTY[1] * n_rows
    total = sum(products, start=np.eye(n_tags) * penalty)

    def solve(fold: int) -> FloatArray:
        inverse = np.linalg.inv(total - products[fold])
        coef = np.eye(n_tags) - inverse / np.diag(inverse)
        return (coef * scale / scale[:, None]).astype(np.float32)

    return np.array(map_blocks(solve, range(N_FOLDS)))
