"""Minimising a linear loss."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ..._utils.algebra import softmax
from ..._utils.arrays import (
    cast,
    device_of,
    is_sparse,
    is_tensor,
    to_device,
    to_host,
    values_per_row,
)
from ..._utils.blocks import device_blocks, map_blocks
from ..._utils.typing import FloatArray, IntArray, Matrix
from ..scaling import apply_scaling, fit_scaling
from .loss import CACHE_BYTES, Evaluation, LinearLoss, LinearProblem

MAX_STEPS = 1000
START_ALPHA = 3
_BIAS_PENALTY = 1e-3
_LEAST_GRADIENT = 1e-5  # SciPy's default
_SELECTION_ROWS = 60_000
_SAMPLE_SIZE = 2**22  # the elements of X from which the scaling is found
_MAX_ROTATED_FEATURES = 2048


class Precision(NamedTuple):
    max_steps: int
    least_gain: float  # of a step, relative to the loss


EXACT = Precision(MAX_STEPS, 1e-6)  # the loss is computed in single precision
ROUGH = Precision(40, 1e-4)  # enough to compare two models
START = Precision(40, 1e-2)  # enough to start another fit


@dataclass(frozen=True)
class LinearSolution:
    coef: FloatArray  # (K, d), on the unscaled features
    intercept: FloatArray  # (K,)
    alpha: float
    sharpness: float
    n_iter: int


@dataclass(frozen=True)
class _Preconditioner:
    """Coordinates x in which each class's Hessian is near the identity, so L-BFGS needs few steps.

    With each row weighted by ``p (1 - p)``, a class has a mass c and a mean m. If its features are
    centred on m, the bias is independent of the coefficients. Their Hessian is then taken to be c
    times the covariance of all rows, plus the penalty, which is diagonal along the principal axes::

        step in coef = axes (units * x)
        step in bias = units * x - m . (step in coef)
    """

    axes: FloatArray | None  # (d, d); None for the columns themselves
    means: FloatArray  # (d, K)
    units: FloatArray  # (d + 1, K)

    def step(self, x: FloatArray) -> FloatArray:
        """Turn flat coordinates into a (d + 1, K) change of the parameters."""
        scaled = self.units * x.reshape(self.units.shape)
        coef = scaled[:-1] if self.axes is None else self.axes @ scaled[:-1]
        return np.vstack([coef, scaled[-1] - (self.means * coef).sum(axis=0)])

    def gradient(self, in_parameters: FloatArray) -> FloatArray:
        """Turn a (d + 1, K) gradient into the flat one in x. This is ``step`` transposed."""
        coef = in_parameters[:-1] - self.means * in_parameters[-1]
        coef = coef if self.axes is None else self.axes.T @ coef
        return (self.units * np.vstack([coef, in_parameters[-1]])).ravel()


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

    def problem(self, rows: IntArray, loss: LinearLoss) -> LinearProblem:
        return LinearProblem(self.X, rows, self.scaling, loss)

    def start(self, loss: LinearLoss) -> FloatArray:
        """Solve a convex loss roughly, as a start for one that is not convex."""
        problem = self.problem(self.selection_rows, loss)
        weights = self.sample_weight[problem.rows]
        return self.solve(problem, weights, START_ALPHA * weights.mean(), self.zeros(loss), START)[
            0
        ]

    def fit(
        self,
        loss: LinearLoss,
        alpha: float,
        sharpness: float,
        start: FloatArray | None = None,
        precision: Precision = EXACT,
    ) -> LinearSolution:
        """Solve ``loss`` on all rows, and multiply the logits by ``sharpness``."""
        problem = self.problem(self.rows, loss)
        weights = self.sample_weight[self.rows]
        start = self.zeros(loss) if start is None else start
        parameters, n_iter = self.solve(problem, weights, alpha, start, precision)

        coef = sharpness * parameters[:-1].T / self.scaling["scale"]
        intercept = sharpness * parameters[-1] - coef @ self.scaling["mean"]
        return LinearSolution(coef, intercept, alpha, sharpness, n_iter)

    def zeros(self, loss: LinearLoss) -> FloatArray:
        return np.zeros((len(self.variances), loss.n_classes))

    def solve(
        self,
        problem: LinearProblem,
        weights: FloatArray,
        alpha: float,
        start: FloatArray,
        precision: Precision,
    ) -> tuple[FloatArray, int]:
        """Return the (d + 1, K) parameters on the scaled features, and the number of steps."""
        total_weight = weights.sum() or 1.0
        penalty = np.append(np.full(len(start) - 1, alpha), _BIAS_PENALTY)[:, None] / total_weight
        at_start = problem.evaluate(start, weights, with_curvature=True)
        # With one more row, so that a class that is never predicted still has some curvature.
        masses = at_start.curvature[-1] / total_weight + 1 / len(weights)
        preconditioner = _Preconditioner(
            axes=self.axes,
            means=at_start.curvature[:-1] / total_weight / masses,
            units=1 / np.sqrt(self.variances[:, None] * masses + penalty + 1e-12),
        )

        def penalized(parameters: FloatArray, loss: Evaluation) -> tuple[float, FloatArray]:
            value = loss.value / total_weight + (penalty * parameters**2).sum() / 2
            gradient = loss.gradient / total_weight + penalty * parameters
            return value, preconditioner.gradient(gradient)

        # SciPy's first step has length 1. Scaled by the gradient's length, that is Newton's step.
        first_value, first_gradient = penalized(start, at_start)
        length = float(np.linalg.norm(first_gradient))

        def objective(x: FloatArray) -> tuple[float, FloatArray]:
            if not x.any():
                return first_value, length * first_gradient
            parameters = start + preconditioner.step(length * x)
            value, gradient = penalized(parameters, problem.evaluate(parameters, weights))
            return value, length * gradient

        max_iter, tolerance = precision
        options = {"maxiter": max_iter, "ftol": tolerance, "gtol": _LEAST_GRADIENT * length}
        x = np.zeros(start.size)
        result = minimize(objective, x, jac=True, method="L-BFGS-B", options=options)
        return start + preconditioner.step(length * result.x), result.nit


def solver_memory(X: Matrix, n_classes: int) -> int:
    """Return the bytes that a fit needs on the host, roughly."""
    n_rows, n_features = X.shape
    cached = min(CACHE_BYTES, 4 * n_rows * (values_per_row(X) + 2 * n_classes))
    held_out = 8 * min(n_rows, _SELECTION_ROWS) * n_classes
    # L-BFGS keeps some 25 vectors of doubles, and its caller nearly as many.
    return 350 * n_features * n_classes + cached + held_out + 50 * n_rows


def linear_logits(X: Matrix, coef: FloatArray, intercept: FloatArray) -> FloatArray:
    """Compute in double precision, since the weights are for uncentred features."""
    # Of the devices, only CUDA is sure to have doubles.
    device = device_of(X) if is_tensor(X) and X.is_cuda else None
    products = cast(to_device(X, device), "float64") @ to_device(coef.T, device)
    return to_host(products) + intercept


def linear_proba(
    X: Matrix, coef: FloatArray, intercept: FloatArray, has_tags: bool = False
) -> FloatArray:
    proba = np.empty((X.shape[0], len(coef)))

    def fill(block: slice) -> None:
        proba[block] = (expit if has_tags else softmax)(linear_logits(X[block], coef, intercept))

    row_size = len(coef) if is_sparse(X) else max(coef.shape)
    map_blocks(fill, device_blocks(X.shape[0], row_size))
    return proba
