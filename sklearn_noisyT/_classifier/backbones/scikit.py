"""A scikit-learn classifier as the backbone, corrected through its ``sample_weight``."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from ..._noise_model.row_noise import RowNoise
from ..._utils.algebra import normalize_rows
from ..._utils.arrays import to_dense, to_host, values_per_row
from ..._utils.blocks import row_blocks
from ..._utils.memory import require_memory
from ..._utils.threads import native_threads
from ..._utils.typing import FloatArray, IntArray, Matrix
from ..._utils.validation.parameters import draw_seed
from .base import Backbone, FitTask

_MIN_POSTERIOR = 0.05  # below this, a row is not repeated for a class


@dataclass
class ScikitBackbone(Backbone):
    state_names = ("estimator_", "n_iter_")

    backbone: BaseEstimator
    correction: str
    recipe: str
    n_jobs: int | None

    def check_parameters(self) -> None:
        if self.correction == "backward":
            raise ValueError(
                "correction='backward' needs negative weights, so a torch or linear backbone."
            )
        takes_weights = has_fit_parameter(self.backbone, "sample_weight")
        if not (takes_weights and hasattr(self.backbone, "predict_proba")):
            raise ValueError(
                "A scikit-learn backbone must take sample_weight in fit and have predict_proba, "
                f"but {type(self.backbone).__name__} does not."
            )
        if self.recipe not in ("auto", "once"):
            raise ValueError(f"recipe={self.recipe!r} needs a torch backbone.")

    def fit(self, task: FitTask) -> RowNoise:
        X, n_rows = task.X, len(task.labels)
        # For our copy of X, and a posterior. What the backbone adds is unknown.
        require_memory(
            n_rows * (values_per_row(X) * X.dtype.itemsize + 4 * task.n_classes),
            f"Holding {n_rows:,} rows for a scikit-learn backbone",
            "Use backbone='linear' or 'mlp', which read X in batches.",
        )
        noise = task.source.estimate(X, task.prefer_local)
        if self.correction != "none" and noise.posterior is None:
            noise = _with_posterior(noise, task)

        X, y, weights = to_host(X), task.labels, task.sample_weight
        if self.correction == "reweight":
            weights = weights * _importance_weights(noise)
        elif self.correction == "forward":
            rows, y, shares = _likely_classes(noise)
            X, weights = X[rows], weights[rows] * shares

        estimator, seed = clone(self.backbone), draw_seed(task.rng)
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=seed)
        with native_threads(self.n_jobs):
            self.estimator_ = estimator.fit(X, y, sample_weight=weights)
        self.n_iter_ = 1
        return noise

    def proba_function(self, X: Matrix, n_classes: int) -> Callable[[slice], FloatArray]:
        def proba(block: slice) -> FloatArray:
            # The estimator may lack a class that no row was likely to have.
            values = np.zeros((block.stop - block.start, n_classes))
            with native_threads(self.n_jobs):
                values[:, self.estimator_.classes_] = self.estimator_.predict_proba(
                    to_host(X[block])
                )
            return values

        return proba


def _with_posterior(noise: RowNoise, task: FitTask) -> RowNoise:
    """Add the default estimator's class probabilities to noise that came without any."""
    class_proba = task.estimated_noise.estimate_global(task.X).class_proba
    assert class_proba is not None
    posterior = normalize_rows(to_dense(class_proba) * noise.columns(slice(None)) + 1e-30)
    return replace(noise, class_proba=class_proba, posterior=posterior)


def _importance_weights(noise: RowNoise) -> FloatArray:
    class_proba = noise.class_proba
    assert class_proba is not None
    blocks = row_blocks(len(noise.labels), noise.n_classes)
    return np.concatenate(
        [noise.importance_weights(to_dense(class_proba[block]), block) for block in blocks]
    )


def _likely_classes(noise: RowNoise) -> tuple[IntArray, IntArray, FloatArray]:
    """List each row once for each of its likely true classes: the row, the class, its posterior.

    Training on these is the M step of EM on the forward loss.
    """
    parts = []
    for block in row_blocks(len(noise.labels), noise.n_classes):
        posterior = noise.soft_labels(block)
        threshold = np.minimum(posterior.max(axis=1), _MIN_POSTERIOR)
        rows, classes = np.nonzero(posterior >= threshold[:, None])
        parts.append((rows + block.start, classes, posterior[rows, classes]))
    rows, classes, shares = map(np.concatenate, zip(*parts, strict=True))
    return rows, classes, shares
