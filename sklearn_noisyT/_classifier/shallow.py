"""The backbones that need no training loop: a linear model, and scikit-learn's classifiers."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from .._algebra import softmax, to_dense
from .._backend import to_host
from .._checks.warn import warn_caller
from .._linear import MAX_STEPS, LinearSolver, Solution, Targets, linear_logits
from .._parallel import row_blocks
from .._row_noise import RowNoise

_LEAST_POSTERIOR = 0.05


def _importance(proba: np.ndarray, noise: RowNoise, rows: Any) -> np.ndarray:
    """P(true class = label | x) / P(given label = label | x)."""
    own = proba[np.arange(len(proba)), noise.labels[rows]]
    return np.minimum(own / ((proba * noise.columns(rows)).sum(axis=1) + 1e-12), 1000)


def fit_linear(
    solver: LinearSolver,
    noise: RowNoise,
    correction: str,
    anchor: float,
    alpha: float | None,
    folds: np.ndarray,
) -> Solution:
    n_classes, columns = len(noise.T), noise.columns

    def soft(labels: Any) -> Targets:
        return Targets(n_classes, columns, 0, labels)

    if correction in ("none", "backward"):
        # Both are convex.
        solution = solver.fit([soft(noise.unmixed_labels())], alpha, folds, columns)
    else:
        anchored = (lambda rows: anchor * noise.soft_labels(rows)) if anchor else None
        stages = [soft(noise.soft_labels), Targets(n_classes, columns, 1 - anchor, anchored)]
        solution = solver.fit(stages, alpha, folds, columns)
    if correction == "reweight":
        X, first, identity = solver.whole.X, solution, np.eye(n_classes)

        def weighted(rows: np.ndarray) -> np.ndarray:
            proba = softmax(linear_logits(X[rows], first.coef, first.intercept))
            return identity[noise.labels[rows]] * _importance(proba, noise, rows)[:, None]

        solution = solver.fit([soft(weighted)], alpha, folds, columns)
    if solution.n_iter >= MAX_STEPS:
        warn_caller("The linear backbone did not converge. Raise alpha.", ConvergenceWarning)
    return solution


def check_scikit_backbone(backbone: Any, correction: str) -> None:
    if correction == "backward":
        raise ValueError(
            "correction='backward' needs negative weights, so a torch or linear backbone."
        )
    if not (has_fit_parameter(backbone, "sample_weight") and hasattr(backbone, "predict_proba")):
        raise ValueError(
            "A scikit-learn backbone must take sample_weight in fit and have predict_proba, but "
            f"{type(backbone).__name__} does not."
        )


def fit_scikit(
    backbone: Any, X: Any, noise: RowNoise, weights: np.ndarray, correction: str, seed: int
) -> Any:
    """Give each row once for each of its likely true classes, weighted by their posterior."""
    estimator, X = clone(backbone), to_host(X)
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=seed)
    if correction == "none":
        return estimator.fit(X, noise.labels, sample_weight=weights)
    blocks = row_blocks(len(weights), len(noise.T))
    if correction == "reweight":
        factors = [_importance(to_dense(noise.class_proba[rows]), noise, rows) for rows in blocks]
        return estimator.fit(X, noise.labels, sample_weight=weights * np.concatenate(factors))
    parts = []
    for block in blocks:
        posterior = noise.soft_labels(block)
        rows, classes = np.nonzero(
            posterior >= np.minimum(posterior.max(axis=1), _LEAST_POSTERIOR)[:, None]
        )
        parts.append((rows + block.start, classes, posterior[rows, classes]))
    rows, classes, shares = map(np.concatenate, zip(*parts, strict=True))
    return estimator.fit(X[rows], classes, sample_weight=weights[rows] * shares)
