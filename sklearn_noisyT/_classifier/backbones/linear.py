"""The linear backbone, which needs neither a training loop nor torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._neighbors.search import work_device
from ..._noise_model.row_noise import RowNoise
from ..._training.linear.loss import LinearLoss
from ..._training.linear.prediction import linear_logits, linear_proba
from ..._training.linear.solver import MAX_STEPS, LinearSolution, LinearSolver, solver_memory
from ..._utils.algebra import softmax
from ..._utils.devices import check_device
from ..._utils.execution import execution_context
from ..._utils.memory import require_memory
from ..._utils.messages import warn_caller
from ..._utils.typing import FloatArray, IntArray, Matrix
from .base import Backbone, FitTask


@dataclass
class LinearBackbone(Backbone):
    state_names = ("coef_", "intercept_", "alpha_", "n_iter_")

    correction: str
    alpha: float | None
    device: Any
    n_jobs: int | None
    verbose: int

    def fit(self, task: FitTask) -> RowNoise:
        X = task.X
        require_memory(
            solver_memory(X, task.n_classes),
            f"A linear backbone for {X.shape[1]:,} features and {task.n_classes:,} classes",
            "Use fewer features, as from TruncatedSVD.",
        )
        noise = task.source.estimate(X, task.prefer_local)
        shuffled_groups = task.rng.permutation(task.groups.max() + 1)[task.groups]
        device = work_device("auto", check_device(self.device, X))
        with execution_context(self.n_jobs, self.verbose, device):
            solution = self._solve(task, noise, shuffled_groups)
        if solution.n_iter >= MAX_STEPS:
            warn_caller("The linear backbone did not converge. Raise alpha.", ConvergenceWarning)
        self.coef_ = solution.coef
        self.intercept_ = solution.intercept
        self.alpha_ = solution.alpha
        self.n_iter_ = solution.n_iter
        return noise

    def _solve(self, task: FitTask, noise: RowNoise, shuffled_groups: IntArray) -> LinearSolution:
        solver = LinearSolver(task.X, task.sample_weight, task.rng)
        validation = shuffled_groups, noise.columns
        if self.correction in ("none", "backward"):
            # Both are convex. With no correction, T is the identity.
            loss = LinearLoss(task.n_classes, soft_labels=noise.unmixed_labels())
            return solver.fit(loss, self.alpha, validation=validation)

        start_loss = LinearLoss(task.n_classes, soft_labels=noise.soft_labels)
        loss = _forward_loss(noise, task.soft_label_weight)
        forward = solver.fit(loss, self.alpha, start_loss=start_loss, validation=validation)
        if self.correction == "forward":
            return forward
        loss = _reweighted_loss(task.X, noise, forward)
        return solver.fit(loss, self.alpha, validation=validation)

    def proba_function(self, X: Matrix, n_classes: int) -> Callable[[slice], FloatArray]:
        def proba(block: slice) -> FloatArray:
            with execution_context(self.n_jobs):
                return linear_proba(X[block], self.coef_, self.intercept_)

        return proba


def _forward_loss(noise: RowNoise, soft_label_weight: float) -> LinearLoss:
    if not soft_label_weight or noise.posterior is None:
        return LinearLoss(noise.n_classes, noise.columns, forward_weight=1.0)
    return LinearLoss(
        noise.n_classes,
        noise.columns,
        forward_weight=1 - soft_label_weight,
        soft_labels=lambda rows: soft_label_weight * noise.soft_labels(rows),
    )


def _reweighted_loss(X: Matrix, noise: RowNoise, forward: LinearSolution) -> LinearLoss:
    """Take the importance weights from the forward-corrected model, and hold them fixed."""
    identity = np.eye(noise.n_classes)

    def weighted_labels(rows: IntArray) -> FloatArray:
        proba = softmax(linear_logits(X[rows], forward.coef, forward.intercept))
        return identity[noise.labels[rows]] * noise.importance_weights(proba, rows)[:, None]

    return LinearLoss(noise.n_classes, soft_labels=weighted_labels)
