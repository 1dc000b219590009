"""Choosing a linear model's penalty by the likelihood of held-out labels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._utils.execution import progress
from ..._utils.typing import FloatArray, IntArray, RowFunction
from ..held_out import HeldOutFit, fit_sharpness
from .loss import LinearLoss, LinearProblem
from .solver import ROUGH, START, START_ALPHA, LinearSolver, Precision

_ALPHAS = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)  # in units of the mean sample weight
_N_FOLDS = 5
_CLEARLY_WORSE = 2  # in the held-out loss, which is a sum over rows


class Validation(NamedTuple):
    groups: IntArray  # (n,): a random number for each row's group
    columns: RowFunction  # from rows to their labels' columns of T


class PenaltyTrial(NamedTuple):
    position: int  # among the penalties, strongest first
    alpha: float
    held_out: HeldOutFit
    logits: FloatArray  # (n_held_out, K)
    parameters: list[FloatArray]  # (d + 1, K) for each fold


class PenaltySearch:
    """Fits one loss without each fold in turn. Each fit starts from that of the last penalty."""

    def __init__(self, solver: LinearSolver, loss: LinearLoss, validation: Validation) -> None:
        self.solver = solver
        self.loss = loss
        self.columns = validation.columns
        folds = validation.groups[solver.selection_rows] % _N_FOLDS
        # With a fold's rows together, a fit skips the blocks that it leaves out.
        by_fold = np.argsort(folds, kind="stable")
        self.rows, self.folds = solver.selection_rows[by_fold], folds[by_fold]
        self.weights = solver.sample_weight[self.rows]
        # The more rows there are, the fewer folds it takes to tell the penalties apart.
        self.n_held_out_folds = _N_FOLDS if len(folds) < 2000 else 3 if len(folds) < 12_000 else 1

    def first_trial(self, start_loss: LinearLoss | None = None) -> PenaltyTrial:
        """Try a strong penalty. A loss that is not convex starts from a convex one's solution."""
        position = _ALPHAS.index(START_ALPHA)
        starts = [self.solver.zeros(self.loss)] * self.n_held_out_folds
        if start_loss is not None:
            problem = self.solver.problem(self.rows, start_loss)
            starts = self._fit_folds(problem, position, starts, START)
        return self.trial(position, starts)

    def trial(self, position: int, starts: list[FloatArray]) -> PenaltyTrial:
        parameters = self._fit_folds(self._problem, position, starts, ROUGH)
        logits = np.vstack(
            [self._problem.logits(one, self.folds == fold) for fold, one in enumerate(parameters)]
        )
        held_out = self.judge(logits, self.columns)
        return PenaltyTrial(position, self._alpha(position), held_out, logits, parameters)

    def best_trial(self, first: PenaltyTrial) -> PenaltyTrial:
        """Weaken the penalty from that of ``first``, and if that does not help, strengthen it."""
        best = self._best_along(first, range(first.position + 1, len(_ALPHAS)))
        if best is first:
            best = self._best_along(first, range(first.position - 1, -1, -1))
        return best

    def judge(self, logits: FloatArray, columns: RowFunction) -> HeldOutFit:
        """Score the logits of a trial through the labels' columns of T."""
        held_out = slice(len(logits))
        weights = self.weights[held_out] / self.weights.mean()
        return fit_sharpness(logits, columns(self.rows[held_out]), weights)

    def _best_along(self, first: PenaltyTrial, positions: range) -> PenaltyTrial:
        best = last = first
        for position in progress(positions, "Penalty"):
            last = self.trial(position, last.parameters)
            if last.held_out.loss < best.held_out.loss:
                best = last
            if last.held_out.loss > best.held_out.loss + _CLEARLY_WORSE:
                break
        return best

    @cached_property
    def _problem(self) -> LinearProblem:
        return self.solver.problem(self.rows, self.loss)

    def _alpha(self, position: int) -> float:
        return float(self.weights.mean() * _ALPHAS[position])

    def _fit_folds(
        self, problem: LinearProblem, position: int, starts: list[FloatArray], precision: Precision
    ) -> list[FloatArray]:
        alpha = self._alpha(position)
        return [
            self.solver.solve(
                problem, self.weights * (self.folds != fold), alpha, start, precision
            )[0]
            for fold, start in enumerate(starts)
        ]


def choose_penalty(
    solver: LinearSolver, loss: LinearLoss, validation: Validation, start_loss: LinearLoss | None
) -> PenaltyTrial:
    search = PenaltySearch(solver, loss, validation)
    return search.best_trial(search.first_trial(start_loss))
