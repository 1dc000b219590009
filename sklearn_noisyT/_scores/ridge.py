"""Ridge regression on the targets, with leave-one-out predictions in closed form.

scikit-learn's ``RidgeCV`` would decompose the features again for each set of targets, and can't
leave a row out of another row's prediction.
"""

from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from .._features.space import FeatureSpace, Samples
from .._utils.algebra import squared_norms
from .._utils.arrays import group_sums, place_like, to_host
from .._utils.blocks import device_blocks, map_blocks, sum_blocks
from .._utils.typing import Array, FloatArray, IntArray
from .base import ClassScorer, Queries, ScorerInputs
from .targets import Targets, hard_targets, log_score

# The ridge penalties that are tried, as the arguments of logspace, in units of the mean eigenvalue.
# By judgement: four a decade, from nearly no shrinkage to nearly all.
RIDGE_PENALTY_GRID = (-4, 2.5, 27)
# The most degrees of freedom of the ridge, as a share of the rows. By judgement: nearer to
# interpolation, leaving one row out is all rounding error.
RIDGE_MAX_FREEDOM = 0.8
# Added to the ridge score before the logarithm, so that it can't rule a class out. Checked by the
# benchmark defaults.py.
RIDGE_FLOOR = 0.05
# Among many classes, the ridge score is divided by its class's size over the mean size, plus this.
# Set on generated data, with long-tailed classes.
RIDGE_MIN_RELATIVE_SIZE = 0.1


class RidgeScorer(ClassScorer):
    """Ridge regression with an unpenalised intercept.

    Let X be the (n, d) centred features of the reference rows, and ``X'X = V diag(s) V'``. In the
    whitened features ``Z = X V diag(s + alpha)^(-1/2)``, the coefficients for (n, K) targets Y are
    just ``B = Z'Y``, and the hat matrix is ``H[i, j] = z_i . z_j + 1 / n``. By the Sherman-Morrison
    formula, the centred prediction for a query q without reference row r is::

        (z_q + w z_r) B - w (y_r - mean(Y)),   where w = H[q, r] / (1 - H[r, r])

    For q = r, ``z_q + w z_r`` is ``z_r / (1 - H[r, r])``. The score is centred by the mean without
    r as well, which takes ``1 / (n - 1)`` from the last w. With useless features, that term would
    be all of the score, and would give r's label away. So a query's inputs are some features, a
    factor on them, and a weight, none of which depends on the targets.
    """

    features: Array | None = None  # Z, which a stored scorer does without

    def fit(
        self, reference: Samples, unlabeled: Samples | None, rng: np.random.Generator
    ) -> ScorerInputs:
        features = reference.features()
        n_rows, n_classes = len(features), reference.order.n_classes
        labels = place_like(reference.order.labels, features)
        blocks = device_blocks(*features.shape)
        self.mean = sum_blocks(lambda block: features[block].sum(axis=0), blocks) / n_rows

        # In place, here and below: the features are the largest array of a fit.
        def center(block: slice) -> FloatArray:
            features[block] -= self.mean
            return to_host(features[block].T @ features[block]).astype(float)

        eigenvalues, eigenvectors = np.linalg.eigh(sum_blocks(center, blocks))
        eigenvalues = np.maximum(eigenvalues, 0)
        label_sums = to_host(group_sums(features, labels, n_classes)) @ eigenvectors
        self.alpha = choose_alpha(eigenvalues, label_sums, np.bincount(reference.order.labels))
        self.whitening = place_like(eigenvectors / np.sqrt(eigenvalues + self.alpha), features)

        def whiten(block: slice) -> Array:
            features[block] = features[block] @ self.whitening
            return squared_norms(features[block])

        self.features, self.n_rows = features, n_rows
        own_product = array_namespace(features).concat(map_blocks(whiten, blocks))
        self.label_targets = hard_targets(labels, n_classes)
        self.label_coef = self.fit_targets(self.label_targets)
        factor = 1 / (1 - own_product - 1 / n_rows)
        weight = self._centered_weight(own_product, own_product)
        return {"ridge_features": features, "ridge_factor": factor, "ridge_weight": weight}

    def _centered_weight(self, product: Array, own_product: Array) -> Array:
        """Return ``w - 1 / (n - 1)``, from ``z_q . z_r`` and ``z_r . z_r``.

        The plain difference would leave a rounding error, which also gives r's label away.
        """
        leverage = own_product + 1 / self.n_rows
        return (product + own_product / (self.n_rows - 1)) / (1 - leverage)

    def prepare_queries(self, samples: Samples) -> ScorerInputs:
        features = samples.features()
        left_out = place_like(samples.order.left_out, features)

        def prepare(block: slice) -> Array:
            features[block], weight = self._leave_out(features[block], left_out[block])
            return weight

        xp = array_namespace(features)
        weight = xp.concat(map_blocks(prepare, device_blocks(*features.shape)))
        factor = xp.ones_like(weight)
        return {"ridge_features": features, "ridge_factor": factor, "ridge_weight": weight}

    def _leave_out(self, features: Array, left_out: Array) -> tuple[Array, Array]:
        """Return the (n, d) ``z_q + w z_r`` and the (n,) weight, which is 0 if there is no r."""
        z_q = (features - self.mean) @ self.whitening
        has_r = left_out >= 0
        # Without the fit's features, the row that is left out equals the query.
        z_r = z_q * has_r[:, None] if self.features is None else self.features[left_out]
        weight = self._centered_weight((z_q * z_r).sum(axis=1), squared_norms(z_r))
        z_r *= ((weight + 1 / (self.n_rows - 1)) * has_r)[:, None]
        z_q += z_r
        return z_q, weight * has_r

    def fit_targets(self, targets: Targets) -> Array:
        """Return B', of shape (K, d). Rows with one code share a target, so are summed first."""
        assert self.features is not None
        return targets.table.T @ group_sums(self.features, targets.codes[:-1], len(targets.table))

    def score(self, targets: Targets, coef: Array | None, queries: Queries) -> list[Array]:
        assert coef is not None
        return ridge_scores(_predict(targets, coef, queries), targets, queries)

    def predict_labels(self, queries: Queries) -> Array:
        return _predict(self.label_targets, self.label_coef, queries)

    def get_state(self) -> dict[str, Any]:
        return {
            "mean": to_host(self.mean),
            "whitening": to_host(self.whitening),
            "label_coef": to_host(self.label_coef),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], space: FeatureSpace, labels: IntArray) -> Self:
        scorer = cls()
        scorer.mean, scorer.whitening = state["mean"], state["whitening"]
        scorer.n_rows, scorer.label_coef = len(labels), state["label_coef"]
        scorer.label_targets = hard_targets(labels, len(scorer.label_coef))
        return scorer


def _predict(targets: Targets, coef: Array, queries: Queries) -> Array:
    """Return the (n, m) centred leave-one-out predictions.

    Masked rows have a centred target of 0, and dividing by the training share makes up for them.
    """
    inputs, candidates = queries.inputs, queries.candidates
    fitted = candidates.select(inputs["ridge_features"] @ coef.T) * inputs["ridge_factor"][:, None]
    left_out_target = candidates.take_rows(targets.table, targets.codes[queries.left_out])
    left_out_target = left_out_target - candidates.take(targets.table_mean)
    return (fitted - left_out_target * inputs["ridge_weight"][:, None]) / targets.training_share


def ridge_scores(prediction: Array, targets: Targets, queries: Queries) -> list[Array]:
    """Return the centred prediction, and unless the targets are hard, the log of the whole one."""
    class_shares = queries.candidates.take(targets.class_shares)
    linear_score = prediction
    if queries.candidates.indices is not None:
        # The prediction grows with a class's size. Its logarithm turns that into a bias, but not
        # among many classes, where most predictions are below the floor.
        relative_size = targets.n_classes * class_shares.clip(0)
        linear_score = prediction / (relative_size + RIDGE_MIN_RELATIVE_SIZE)
    if targets.is_hard:
        return [linear_score]
    return [linear_score, log_score(prediction + class_shares, RIDGE_FLOOR)]


def choose_alpha(eigenvalues: FloatArray, label_sums: FloatArray, label_counts: IntArray) -> float:
    """Return the penalty with the least generalised cross-validation error on one-hot labels::

        GCV(alpha) ∝ |Y - H Y|^2 / (1 - trace(H) / n)^2

    ``eigenvalues`` is the (d,) s, and ``label_sums`` the (K, d) ``Y'X V``.
    """
    n_rows = label_counts.sum()
    alphas = np.logspace(*RIDGE_PENALTY_GRID)[:, None] * (eigenvalues.mean() or 1.0)
    shifted = eigenvalues + alphas
    total_squares = n_rows - label_counts @ label_counts / n_rows
    explained_squares = ((label_sums**2).sum(axis=0) * (shifted + alphas) / shifted**2).sum(axis=1)
    freedom = (1 + (eigenvalues / shifted).sum(axis=1)) / n_rows
    errors = (total_squares - explained_squares) / np.maximum(1 - freedom, 1e-9) ** 2
    # The strongest penalty is always allowed.
    errors[:-1][freedom[:-1] > RIDGE_MAX_FREEDOM] = np.inf
    return float(alphas[np.argmin(errors), 0])
