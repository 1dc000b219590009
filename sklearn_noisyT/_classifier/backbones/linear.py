"""The linear backbone, which needs neither a training loop nor torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._features.search import work_device
from ..._model.diagnostics import is_clearly_greater
from ..._model.row_noise import RowNoise
from ..._training.linear.loss import LinearLoss
from ..._training.linear.penalty import PenaltySearch, PenaltyTrial, Validation, choose_penalty
from ..._training.linear.solver import (
    MAX_STEPS,
    LinearSolution,
    LinearSolver,
    linear_logits,
    linear_proba,
    solver_memory,
)
from ..._utils.algebra import softmax
from ..._utils.devices import check_device
from ..._utils.execution import execution_context
from ..._utils.memory import require_memory
from ..._utils.messages import warn_caller
from ..._utils.typing import FloatArray, IntArray, Matrix
from .base import FITS_WORSE, Backbone, FitTask


@dataclass
class LinearBackbone(Backbone):
    state_names = ("coef_", "intercept_", "alpha_", "sharpness_", "n_iter_")
    description = "the linear backbone"
    calibrates = True

    correction: str
    alpha: float | None
    sharpness: float | None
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
        shuffled_groups = task.shuffled_groups(noise)
        device = work_device("auto", check_device(self.device, X))
        with execution_context(self.n_jobs, self.verbose, device):
            solution = self._solve(task, noise, shuffled_groups)
        if solution.n_iter >= MAX_STEPS:
            warn_caller("The linear backbone did not converge. Raise alpha.", ConvergenceWarning)
        self.coef_ = solution.coef
        self.intercept_ = solution.intercept
        self.alpha_ = solution.alpha
        self.sharpness_ = solution.sharpness
        self.n_iter_ = solution.n_iter
        return noise

    def _solve(self, task: FitTask, noise: RowNoise, shuffled_groups: IntArray) -> LinearSolution:
        solver = LinearSolver(task.X, task.sample_weight, task.rng)
        validation = Validation(shuffled_groups, noise.columns)
        if self.correction in ("none", "backward"):
            # Both are convex. With no correction, T is the identity.
            loss = LinearLoss(task.n_classes, soft_labels=noise.unmixed_labels())
            return self._fit_loss(solver, loss, validation)

        start_loss = LinearLoss(task.n_classes, soft_labels=noise.soft_labels)
        loss = _forward_loss(noise, task.soft_label_weight)
        if task.is_cautious and self.alpha is None:
            return self._fit_or_back_off(solver, loss, noise, validation, start_loss)
        forward = self._fit_loss(solver, loss, validation, start_loss)
        if self.correction == "forward":
            return forward
        return self._fit_loss(solver, _reweighted_loss(task.X, noise, forward), validation)

    def _fit_loss(
        self,
        solver: LinearSolver,
        loss: LinearLoss,
        validation: Validation,
        start_loss: LinearLoss | None = None,
    ) -> LinearSolution:
        if self.alpha is None:
            return self._finish(solver, loss, choose_penalty(solver, loss, validation, start_loss))
        start = None if start_loss is None else solver.start(start_loss)
        return solver.fit(loss, self.alpha, self.sharpness or 1.0, start)

    def _finish(
        self, solver: LinearSolver, loss: LinearLoss, trial: PenaltyTrial
    ) -> LinearSolution:
        sharpness = self.sharpness or trial.held_out.sharpness
        solution = solver.fit(loss, trial.alpha, sharpness, trial.parameters[0])
        offsets = 0 if self.sharpness else trial.held_out.offsets
        return replace(solution, intercept=solution.intercept + offsets)

    def _fit_or_back_off(
        self,
        solver: LinearSolver,
        loss: LinearLoss,
        noise: RowNoise,
        validation: Validation,
        start_loss: LinearLoss,
    ) -> LinearSolution:
        """Fit the corrected loss, unless the plain one explains held-out labels clearly better."""
        no_noise = RowNoise.none(noise.n_classes, noise.labels)
        plain_loss = LinearLoss(noise.n_classes, soft_labels=no_noise.soft_labels)
        plain_validation = validation._replace(columns=no_noise.columns)
        if reason := noise.reason_to_back_off:
            self.backed_off = reason
            return self._fit_loss(solver, plain_loss, plain_validation)

        corrected = choose_penalty(solver, loss, validation, start_loss)
        search = PenaltySearch(solver, plain_loss, plain_validation)
        corrected_losses = corrected.held_out.row_losses
        # Its probabilities are only as sharp as the proven noise warrants.
        corrected = corrected._replace(
            held_out=search.judge(corrected.logits, noise.proven_columns)
        )
        plain = search.trial(corrected.position, corrected.parameters)
        # A plain model that is clearly behind at the same penalty is not worth a search.
        if not is_clearly_greater(plain.held_out.row_losses, corrected_losses):
            plain = search.best_trial(plain)
        del search  # whose copy of the features would stay in memory during the last fit

        if is_clearly_greater(corrected_losses, plain.held_out.row_losses):
            self.backed_off = FITS_WORSE
            return self._finish(solver, plain_loss, plain)
        return self._finish(solver, loss, corrected)

    def proba_function(
        self, X: Matrix, n_classes: int, has_tags: bool
    ) -> Callable[[slice], FloatArray]:
        def proba(block: slice) -> FloatArray:
            with execution_context(self.n_jobs):
                return linear_proba(X[block], self.coef_, self.intercept_, has_tags)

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
