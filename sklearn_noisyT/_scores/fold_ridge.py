"""Ridge regression without each row's whole fold, for rows that come in groups."""

from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from .._features.order import N_FOLDS, fold_numbers
from .._features.space import FeatureSpace, Samples
from .._utils.arrays import group_sums, place_like, to_host
from .._utils.typing import Array, FloatArray, IntArray
from .base import ClassScorer, Queries, ScorerInputs
from .ridge import RIDGE_PENALTY_GRID, ridge_scores
from .targets import Targets, hard_targets


class FoldRidgeScorer(ClassScorer):
    """One ridge regression for each fold, on the reference rows outside it.

    With those rows' features X, their mean m and their targets Y, the centred prediction for a
    query q is ``(q - m) B``, where::

        B = ((X - m)'(X - m) + alpha I)^-1 (X - m)' Y

    The penalty has the least squared error on the folds' one-hot labels. Leaving out single rows
    would reward a penalty under which a group's rows predict one another.
    """

    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        self.features, n_classes = reference.features(), reference.order.n_classes
        labels = place_like(reference.order.labels, self.features)
        self.label_targets = hard_targets(labels, n_classes)
        folds = [self.features[fold::N_FOLDS] for fold in range(N_FOLDS)]
        self.n_others = len(labels) - np.array([len(fold) for fold in folds])
        sums = np.array([to_host(fold.sum(axis=0)) for fold in folds], dtype=float)
        self.means = (sums.sum(axis=0) - sums) / self.n_others[:, None]

        products = np.array([to_host(fold.T @ fold) for fold in folds], dtype=float)
        outer = self.means[:, :, None] * self.means[:, None]
        scatter = products.sum(axis=0) - products - self.n_others[:, None, None] * outer
        eigenvalues, eigenvectors = np.linalg.eigh(scatter)
        eigenvalues = np.maximum(eigenvalues, 0)[:, None]

        # The error is |Y|^2 - 2 trace(B' X'Y) + trace(B' X'X B), over each fold's own rows.
        own, others = self._cross_products(self.label_targets)
        alphas = np.logspace(*RIDGE_PENALTY_GRID) * (eigenvalues.mean() or 1.0)
        errors = []
        for alpha in alphas:
            coef = (others @ eigenvectors / (eigenvalues + alpha)) @ eigenvectors.swapaxes(1, 2)
            errors.append((coef * (coef @ products - 2 * own)).sum())
        self.alpha = float(alphas[np.argmin(errors)])
        shrunk = eigenvectors / (eigenvalues + self.alpha)
        self.inverses = shrunk @ eigenvectors.swapaxes(1, 2)
        self.label_coef = self.fit_targets(self.label_targets)
        return {"ridge_features": self.features}

    def _cross_products(self, targets: Targets) -> tuple[FloatArray, FloatArray]:
        """Return ``Y'X`` in each fold, and ``Y'(X - m)`` outside it. Both are (N_FOLDS, K, d)."""
        codes, table = targets.codes[:-1], to_host(targets.table).astype(float)
        folds = [slice(fold, None, N_FOLDS) for fold in range(N_FOLDS)]
        by_code = [group_sums(self.features[fold], codes[fold], len(table)) for fold in folds]
        own = table.T @ np.array(list(map(to_host, by_code)))
        counts = [np.bincount(to_host(codes[fold]), minlength=len(table)) for fold in folds]
        totals = (np.sum(counts, axis=0) - counts) @ table
        return own, own.sum(axis=0) - own - totals[:, :, None] * self.means[:, None]

    def prepare_queries(self, samples: Samples) -> ScorerInputs:
        return {"ridge_features": samples.features()}

    def fit_targets(self, targets: Targets) -> Array:
        """Return each fold's B', with ``-m B`` as a last column: (N_FOLDS, K, d + 1)."""
        coef = self._cross_products(targets)[1] @ self.inverses
        intercept = -coef @ self.means[:, :, None]
        return place_like(np.concatenate([coef, intercept], axis=2), self.features)

    def score(self, targets: Targets, coef: Array | None, queries: Queries) -> list[Array]:
        assert coef is not None
        return ridge_scores(_predict(coef, queries), targets, queries)

    def predict_labels(self, queries: Queries) -> Array:
        return _predict(self.label_coef, queries)

    def get_state(self) -> dict[str, Any]:
        return {"label_coef": to_host(self.label_coef)}

    @classmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        scorer = cls()
        scorer.label_coef = state["label_coef"]
        return scorer


def _predict(coef: Array, queries: Queries) -> Array:
    """Return the (n, m) centred predictions, each by the model without the row's fold."""
    features, folds = queries.inputs["ridge_features"], fold_numbers(queries.left_out)
    prediction = array_namespace(features).zeros_like(features[:, :1])
    for fold in range(N_FOLDS):
        by_fold = queries.candidates.select(features @ coef[fold, :, :-1].T + coef[fold, :, -1])
        prediction = prediction + by_fold * (folds == fold)[:, None]
    return prediction
