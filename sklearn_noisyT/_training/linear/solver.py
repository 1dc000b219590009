"""Minimising a linear loss, and choosing its penalty."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from ..._utils.algebra import softmax
from ..._utils.arrays import is_sparse, to_host, values_per_row
from ..._utils.execution import progress
from ..._utils.typing import FloatArray, IntArray, Matrix, RowFunction
from ..scaling import apply_scaling, fit_scaling
from .loss import CACHE_BYTES, LinearLoss, LinearProblem

MAX_STEPS = 1000
_ROUGH_STEPS = 40
_ALPHAS = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_START_ALPHA = 3
_BIAS_PENALTY = 1e-3
_N_FOLDS = 5
_SELECTION_ROWS = 60_000
_SAMPLE_SIZE = 2**22  # the elements of X from which the scaling is found
_MAX_ROTATED_FEATURES = 2048


@dataclass(frozen=True)
class LinearSolution:
    coef: FloatArray  # (K, d), on the unscaled features
    intercept: FloatArray  # (K,)
    alpha: float
    n_iter: int


class _Trial(NamedTuple):
    held_out_loss: float
    alpha: float
    sharpness: float
    parameters: FloatArray


def _fit_sharpness(
    logits: FloatArray, columns: FloatArray, sample_weight: FloatArray
) -> tuple[float, float]:
    """Return the least forward loss of ``sharpness * logits``, and that sharpness.

    ``log(sharpness)^2`` is added, as a prior. With the sharpness free, a strong penalty is not
    rejected for timid probabilities alone.
    """

    def loss(log_sharpness: float) -> float:
        proba = softmax(logits * np.float32(np.exp(log_sharpness)))
        return log_sharpness**2 - sample_weight @ np.log((proba * columns).sum(axis=1))

    result = minimize_scalar(loss, bounds=(-1, 2.5), options={"xatol": 0.02})
    return result.fun, float(np.exp(result.x))


class LinearSolver:
    """Minimises ``Σ weight * loss + alpha / 2 * |coef|^2``, on features of total variance 1."""

    def __init__(self, X: Matrix, sample_weight: FloatArray, rng: np.random.Generator) -> None:
        self.X = X
        self.sample_weight = sample_weight
        shuffled = rng.permutation(np.flatnonzero(sample_weight))
        self.rows = np.sort(shuffled)
        self.selection_rows = np.sort(shuffled[:_SELECTION_ROWS])

        sample = to_host(X[np.sort(shuffled[: max(2000, _SAMPLE_SIZE // X.shape[1])])])
        self.scaling = fit_scaling(sample)
        sample = apply_scaling(sample, self.scaling)
        self.axes: FloatArray | None = None
        if is_sparse(X) or X.shape[1] > _MAX_ROTATED_FEATURES:
            variances = np.asarray((sample * sample).mean(axis=0)).ravel()
        else:
            variances, self.axes = np.linalg.eigh((sample.T @ sample).astype(float) / len(sample))
        self.variances = np.append(np.maximum(variances, 0), 1)  # the last is the bias's

    def fit(
        self,
        loss: LinearLoss,
        alpha: float | None,
        *,
        start_loss: LinearLoss | None = None,
        validation: tuple[IntArray, RowFunction] | None = None,
    ) -> LinearSolution:
        """Solve ``loss``. One that is not convex needs a convex ``start_loss`` to be solved first.

        ``alpha=None`` chooses the penalty, and needs ``validation``: a random number for each row's
        group, and a function from rows to their labels' columns of T.
        """
        parameters: FloatArray = np.zeros((len(self.variances), loss.n_classes))
        if start_loss is not None:
            parameters = self._solve_start(start_loss, parameters)

        problem, sharpness = None, 1.0
        if alpha is None:
            assert validation is not None
            problem = LinearProblem(self.X, self.selection_rows, self.scaling, loss)
            _, alpha, sharpness, parameters = self._choose_alpha(problem, parameters, *validation)
        if problem is None or len(problem.rows) < len(self.rows):
            problem = LinearProblem(self.X, self.rows, self.scaling, loss)
        weights = self.sample_weight[self.rows]
        parameters, n_iter = self._solve(problem, weights, alpha, parameters, exact=True)

        coef = sharpness * parameters[:-1].T / self.scaling["scale"]
        intercept = sharpness * parameters[-1] - coef @ self.scaling["mean"]
        return LinearSolution(coef, intercept, alpha, n_iter)

    def _solve_start(self, loss: LinearLoss, start: FloatArray) -> FloatArray:
        problem = LinearProblem(self.X, self.selection_rows, self.scaling, loss)
        weights = self.sample_weight[problem.rows]
        return self._solve(problem, weights, _START_ALPHA * weights.mean(), start, exact=False)[0]

    def _to_axes(self, parameters: FloatArray) -> FloatArray:
        if self.axes is None:
            return parameters
        return np.vstack([self.axes.T @ parameters[:-1], parameters[-1]])

    def _from_axes(self, parameters: FloatArray) -> FloatArray:
        if self.axes is None:
            return parameters
        return np.vstack([self.axes @ parameters[:-1], parameters[-1]])

    def _solve(
        self,
        problem: LinearProblem,
        weights: FloatArray,
        alpha: float,
        start: FloatArray,
        *,
        exact: bool,
    ) -> tuple[FloatArray, int]:
        """Return the (d + 1, K) parameters, and the number of steps."""
        n_features, n_classes = len(start) - 1, start.shape[1]
        total_weight = weights.sum() or 1.0
        penalty = np.append(np.full(n_features, alpha), _BIAS_PENALTY)[:, None] / total_weight
        # Along the principal axes, in units of the rough curvature, L-BFGS needs few steps.
        curvature = 0.3 * self.variances[:, None] / n_classes + penalty
        units = 1 / np.sqrt(curvature + 1e-12)

        def unpack(x: FloatArray) -> FloatArray:
            return self._from_axes(x.reshape(start.shape) * units)

        def objective(x: FloatArray) -> tuple[float, FloatArray]:
            parameters = unpack(x)
            value, gradient = problem.evaluate(parameters, weights)
            value = value / total_weight + (penalty * parameters**2).sum() / 2
            gradient = gradient / total_weight + penalty * parameters
            return value, (self._to_axes(gradient) * units).ravel()

        max_iter, tolerance = (MAX_STEPS, 1e-7) if exact else (_ROUGH_STEPS, 1e-5)
        options = {"maxiter": max_iter, "ftol": tolerance}
        x = (self._to_axes(start) / units).ravel()
        result = minimize(objective, x, jac=True, method="L-BFGS-B", options=options)
        return unpack(result.x), result.nit

    def _choose_alpha(
        self, problem: LinearProblem, start: FloatArray, groups: IntArray, columns: RowFunction
    ) -> _Trial:
        """Weaken the penalty until the likelihood of held-out labels is clearly past its best."""
        weights = self.sample_weight[problem.rows]
        folds = groups[problem.rows] % _N_FOLDS
        # The more rows there are, the fewer folds it takes to tell the penalties apart.
        n_used = _N_FOLDS if len(folds) < 2000 else 3 if len(folds) < 12_000 else 1
        held_out = np.concatenate([np.flatnonzero(folds == fold) for fold in range(n_used)])
        held_out_columns = columns(problem.rows[held_out])
        held_out_weights = weights[held_out] / weights.mean()

        by_fold = [start] * n_used
        trials: list[_Trial] = []
        for relative_alpha in progress(_ALPHAS, "Penalty"):
            alpha = relative_alpha * weights.mean()  # so that the weights' unit does not matter
            logits = []
            for fold in range(n_used):
                training_weights = weights * (folds != fold)
                by_fold[fold], _ = self._solve(
                    problem, training_weights, alpha, by_fold[fold], exact=False
                )
                logits.append(problem.logits(by_fold[fold])[folds == fold])
            loss, sharpness = _fit_sharpness(np.vstack(logits), held_out_columns, held_out_weights)
            trials.append(_Trial(loss, alpha, sharpness, by_fold[0]))
            best = min(trials, key=lambda trial: trial.held_out_loss)
            if loss > best.held_out_loss + 2:
                break
        return best


def solver_memory(X: Matrix, n_classes: int) -> int:
    """Return the bytes that a fit needs on the host, roughly."""
    n_rows, n_features = X.shape
    cached = min(CACHE_BYTES, 4 * n_rows * (values_per_row(X) + 2 * n_classes))
    held_out = 5 * min(n_rows, _SELECTION_ROWS) * n_classes
    # L-BFGS keeps some 25 vectors of doubles, and its caller a dozen more.
    return 300 * n_features * n_classes + cached + held_out + 50 * n_rows
