"""Scores from probabilities that stay the same whatever the targets: given ones, or a model's."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from .._features.order import N_FOLDS, fold_numbers
from .._features.space import FeatureSpace, Samples
from .._labels.matrices import PROBABILITY_FLOOR
from .._utils.arrays import place_like
from .._utils.blocks import map_blocks, read_columns, row_blocks
from .._utils.execution import on_host
from .._utils.threads import one_openmp_thread
from .._utils.typing import Array, FloatArray, IntArray
from .base import VOTE_FLOOR, ClassScorer, Queries, ScorerInputs
from .cross_fitting import FitFunction, FoldModel, fit_fold, predict_out_of_fold
from .targets import Targets, log_score


class ProbabilityScorer(ClassScorer):
    """Two scores from (n, K) probabilities P, made without each row's own label.

    A model of the labels has learnt their noise too, which ``log(P U)`` undoes, where U holds each
    label's target. A model of the true classes, such as a zero-shot one, is best read as ``log P``.
    """

    name: str  # of its input

    @abstractmethod
    def predict_proba(self, samples: Samples) -> FloatArray:
        """Return P, in the samples' order."""

    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        return self.prepare_queries(reference)

    def prepare_queries(self, samples: Samples) -> ScorerInputs:
        return {self.name: place_like(self.predict_proba(samples), samples.points)}

    def score(self, targets: Targets, coef: Array | None, queries: Queries) -> list[Array]:
        proba, select = queries.inputs[self.name], queries.candidates.select
        unmixed = proba @ targets.table[:-1] + targets.class_shares
        return [
            log_score(select(proba), PROBABILITY_FLOOR),
            log_score(select(unmixed), VOTE_FLOOR),
        ]

    def predict_labels(self, queries: Queries) -> Array:
        return queries.inputs[self.name]


class GivenScorer(ProbabilityScorer):
    """Reads one of the arrays of probabilities that came with the rows."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"given_{index}"

    def predict_proba(self, samples: Samples) -> FloatArray:
        return samples.class_probas[self.index][samples.order.indices]

    def get_state(self) -> dict[str, Any]:
        return {"index": self.index}

    @classmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        return cls(state["index"])


class ModelScorer(ProbabilityScorer):
    """Cross-fits a scikit-learn classifier on some columns of X, and its first ``n_rows`` rows."""

    def __init__(
        self, name: str, fit_model: FitFunction | None, columns: IntArray, n_rows: int
    ) -> None:
        self.name = name
        self.fit_model = fit_model
        self.columns = columns
        self.n_rows = n_rows
        self.fold_models: list[FoldModel] = []

    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        fit_model = self.fit_model
        assert fit_model is not None  # as it is in a stored scorer
        order = reference.order.select(slice(self.n_rows))
        X = read_columns(reference.X, order.indices, self.columns)
        folds = fold_numbers(order.left_out)

        def fit(fold: int) -> FoldModel:
            with one_openmp_thread():
                return fit_fold(fit_model, X, order.labels, np.flatnonzero(folds != fold))

        with on_host():
            self.fold_models = map_blocks(fit, range(N_FOLDS), "Class model")
        return self.prepare_queries(reference)

    def predict_proba(self, samples: Samples) -> FloatArray:
        order = samples.order

        def predict(block: slice) -> FloatArray:
            X = read_columns(samples.X, order.indices[block], self.columns)
            folds = fold_numbers(order.left_out[block])
            with one_openmp_thread():
                return predict_out_of_fold(self.fold_models, X, folds, order.n_classes)

        with on_host():
            return np.vstack(map_blocks(predict, row_blocks(len(order), samples.X.shape[1], 2**22)))

    def get_state(self) -> dict[str, Any]:
        return {"name": self.name, "columns": self.columns, "fold_models": self.fold_models}

    @classmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        scorer = cls(state["name"], None, state["columns"], n_rows=0)
        scorer.fold_models = state["fold_models"]
        return scorer
