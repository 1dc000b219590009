"""A linear softmax classifier, solved by L-BFGS over blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize, minimize_scalar

from ._algebra import softmax
from ._backend import Array, by_column, cast, like, namespace, to_device, to_host
from ._checks.arrays import is_tensor
from ._parallel import Workers
from ._scaling import Scaling, fit_scaling, scaled

_ALPHAS = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_N_FOLDS = 5
_SELECTION_ROWS = 60_000
_SELECTION_STEPS, MAX_STEPS = 40, 1000
_BIAS_PENALTY = 1e-3
_HELD_BYTES = 2**29
_SAMPLE_SIZE = 2**22
_MAX_WHITENED = 2048

Rows = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Targets:
    """A row's loss is ``-share * log(proba @ columns) - soft @ log(proba)``."""

    n_classes: int
    columns: Rows
    share: float
    soft: Rows | None = None


@dataclass(frozen=True)
class Solution:
    coef: np.ndarray  # (K, n_features), on the unscaled features
    intercept: np.ndarray
    alpha: float
    n_iter: int


def stored_a_row(X: Any) -> int:
    return max(1, X.nnz // X.shape[0]) if sp.issparse(X) else X.shape[1]


class _Problem:
    """The loss on some rows. Their blocks are held if they are small, and else read each time."""

    def __init__(
        self, X: Any, rows: np.ndarray, scaling: Scaling, device: Any, workers: Workers
    ) -> None:
        self.X, self.rows, self.scaling, self.device, self.workers = (
            X,
            rows,
            scaling,
            device,
            workers,
        )
        self.width = stored_a_row(X)
        self.held: dict[int, Any] = {}

    def aim(self, targets: Targets) -> None:
        self.targets, n_classes = targets, targets.n_classes
        size = max(2**19, 8 * self.X.shape[1] * n_classes)
        self.blocks = self.workers.through_host().blocks(
            len(self.rows), self.width + n_classes, size
        )
        # On a GPU, that is a quarter of the free memory.
        room = max(_HELD_BYTES, 32 * self.workers.least_block)
        needed = 4 * len(self.rows) * (self.width + 2 * n_classes)
        self.n_held = len(self.blocks) * room // needed
        self.held.clear()

    def _load(self, index: int) -> tuple[Array, Array, Array]:
        if index in self.held:
            return self.held[index]
        rows, targets = self.rows[self.blocks[index]], self.targets
        values = self.X[rows] if sp.issparse(self.X) else to_device(self.X[rows], self.device)
        values = scaled(values, self.scaling)
        columns = by_column(like(targets.columns(rows), values))
        block = values, columns, targets.soft and by_column(like(targets.soft(rows), values))
        if index < self.n_held:
            self.held[index] = block
        return block

    def logits(self, model: np.ndarray) -> np.ndarray:
        def part(index: int) -> np.ndarray:
            values = self._load(index)[0]
            return to_host(values @ like(model[:-1], values)) + model[-1].astype(np.float32)

        return np.vstack(self.workers.map(part, range(len(self.blocks))))

    def loss(self, model: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """``model`` has the bias as its last row."""
        share, single = self.targets.share, model.astype(np.float32)

        def part(index: int) -> tuple[float, np.ndarray]:
            values, columns, soft = self._load(index)
            xp, placed = namespace(columns), like(single, columns)
            row_weights = like(weights[self.blocks[index]], columns)
            logits = by_column(values @ placed[:-1])
            logits += placed[-1]
            logits -= xp.amax(logits, axis=1, keepdims=True)
            proba = softmax(logits)
            losses, pull = 0, 0
            if share:
                joint = proba * columns
                likelihood = joint.sum(axis=1)
                losses = -share * xp.log(likelihood)
                pull = share * (proba - joint / likelihood[:, None])
            if soft is not None:
                total = soft.sum(axis=1)
                losses = (
                    losses - (soft * logits).sum(axis=1) - total * xp.log(xp.amax(proba, axis=1))
                )
                pull = pull + proba * total[:, None] - soft
            pull = pull * row_weights[:, None]
            gradient = xp.vstack([(pull.T @ values).T, pull.sum(axis=0)[None]])
            return to_host(losses * row_weights).sum(dtype=float), to_host(gradient)

        value, gradient = 0.0, np.zeros_like(model)
        for part_value, part_gradient in self.workers.each(part, range(len(self.blocks))):
            value += part_value
            gradient += part_gradient
        return value, gradient


class LinearSolver:
    """Minimises ``sum(weight * loss) + alpha / 2 * |coef|^2`` on features of total variance 1."""

    def __init__(
        self, X: Any, weights: np.ndarray, device: Any, rng: np.random.Generator, workers: Workers
    ) -> None:
        shuffled = rng.permutation(np.flatnonzero(weights))
        sample = X[np.sort(shuffled[: max(2000, _SAMPLE_SIZE // X.shape[1])])]
        sample = sample if sp.issparse(X) else to_host(sample)
        self.scaling, self.weights = fit_scaling(sample), weights
        sample = scaled(sample, self.scaling)
        self.axes = None
        if sp.issparse(X) or X.shape[1] > _MAX_WHITENED:
            spectrum = np.asarray((sample * sample).mean(axis=0)).ravel()
        else:
            spectrum, self.axes = np.linalg.eigh((sample.T @ sample).astype(float) / len(sample))
        self.spectrum = np.append(np.maximum(spectrum, 0), 1)
        self.whole = self.sampled = _Problem(X, np.sort(shuffled), self.scaling, device, workers)
        if len(shuffled) > _SELECTION_ROWS:
            rows = np.sort(shuffled[:_SELECTION_ROWS])
            self.sampled = _Problem(X, rows, self.scaling, device, workers)

    def _rotate(self, model: np.ndarray, back: bool) -> np.ndarray:
        if self.axes is None:
            return model
        return np.vstack([(self.axes if back else self.axes.T) @ model[:-1], model[-1]])

    def _solve(
        self, problem: _Problem, weights: np.ndarray, alpha: float, start: np.ndarray, exact: bool
    ) -> tuple[np.ndarray, int]:
        total = weights.sum() or 1.0
        penalty = np.append(np.full(len(start) - 1, alpha), _BIAS_PENALTY)[:, None] / total
        # Along the principal axes, in units of the rough curvature, L-BFGS needs few steps.
        units = 1 / np.sqrt(0.3 * self.spectrum[:, None] / start.shape[1] + penalty + 1e-12)

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            model = self._rotate(x.reshape(start.shape) * units, back=True)
            value, gradient = problem.loss(model, weights)
            gradient = self._rotate(gradient / total + penalty * model, back=False) * units
            return value / total + (penalty * model**2).sum() / 2, gradient.ravel()

        options = {
            "maxiter": MAX_STEPS if exact else _SELECTION_STEPS,
            "ftol": 1e-7 if exact else 1e-5,
        }
        x = (self._rotate(start, back=False) / units).ravel()
        found = minimize(objective, x, jac=True, method="L-BFGS-B", options=options)
        return self._rotate(found.x.reshape(start.shape) * units, back=True), found.nit

    def _select(
        self, start: np.ndarray, folds: np.ndarray, columns: Rows
    ) -> tuple[float, float, np.ndarray]:
        """Choose alpha and a sharpness of the logits by the likelihood of held-out labels.

        With the sharpness free, a strong penalty is not rejected for timid probabilities alone.
        """
        problem = self.sampled
        weights, folds = self.weights[problem.rows], folds[problem.rows] % _N_FOLDS
        n_run = _N_FOLDS if len(folds) < 2000 else 3 if len(folds) < 12_000 else 1
        held_out = np.concatenate([np.flatnonzero(folds == fold) for fold in range(n_run)])
        given, counts = columns(problem.rows[held_out]), weights[held_out] / weights.mean()
        models, trials = [start] * n_run, []
        for alpha in problem.workers.progress(_ALPHAS, "Penalty"):
            # Alphas are for weights of mean 1, so that the weights' unit does not matter.
            alpha *= weights.mean()
            models = [
                self._solve(problem, weights * (folds != fold), alpha, model, exact=False)[0]
                for fold, model in enumerate(models)
            ]
            logits = np.vstack([problem.logits(m)[folds == fold] for fold, m in enumerate(models)])

            def misfit(log_sharpness: float, logits: np.ndarray = logits) -> float:
                proba = softmax(logits * np.float32(np.exp(log_sharpness)))
                return log_sharpness**2 - counts @ np.log((proba * given).sum(axis=1))

            found = minimize_scalar(misfit, bounds=(-1, 2.5), options={"xatol": 0.02})
            trials.append((found.fun, alpha, float(np.exp(found.x)), models[0]))
            if len(trials) > 1 and found.fun > min(trial[0] for trial in trials) + 2:
                break
        return min(trials, key=lambda trial: trial[0])[1:]

    def fit(
        self, stages: list[Targets], alpha: float | None, folds: np.ndarray, columns: Rows
    ) -> Solution:
        """Solve the last of ``stages``; the others give it a start. None chooses alpha."""
        model, sharpness = np.zeros((len(self.spectrum), stages[0].n_classes)), 1.0
        weights = self.weights[self.sampled.rows]
        for targets in stages[:-1]:
            self.sampled.aim(targets)
            model = self._solve(self.sampled, weights, 3 * weights.mean(), model, exact=False)[0]
        self.sampled.aim(stages[-1])
        if alpha is None:
            alpha, sharpness, model = self._select(model, folds, columns)
        if self.whole is not self.sampled:
            self.sampled.held.clear()
            self.whole.aim(stages[-1])
        model, n_iter = self._solve(self.whole, self.weights[self.whole.rows], alpha, model, True)
        coef = sharpness * model[:-1].T / self.scaling["scale"]
        intercept = sharpness * model[-1] - coef @ self.scaling["mean"]
        return Solution(coef, intercept, alpha, n_iter)


def linear_logits(X: Any, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """In double precision, since the weights are for uncentred features, and where X is."""
    if not is_tensor(X) or X.device.type != "cuda":
        return cast(to_host(X), "float64") @ coef.T + intercept
    return to_host(cast(X, "float64") @ to_device(coef.T, X.device)) + intercept


def linear_proba(X: Any, coef: np.ndarray, intercept: np.ndarray, workers: Workers) -> np.ndarray:
    proba = np.empty((X.shape[0], len(coef)))

    def fill(block: slice) -> None:
        proba[block] = softmax(linear_logits(X[block], coef, intercept))

    width = len(coef) if sp.issparse(X) else max(coef.shape)
    workers.map(fill, workers.through_host().blocks(X.shape[0], width))
    return proba


def solver_memory(X: Any, n_classes: int) -> int:
    """The bytes that a fit needs on the host, roughly."""
    n_rows, n_features = X.shape
    held = min(_HELD_BYTES, 4 * n_rows * (stored_a_row(X) + 2 * n_classes))
    held_out = 5 * min(n_rows, _SELECTION_ROWS) * n_classes
    # L-BFGS keeps some 25 vectors of doubles, and its caller a dozen more.
    return 300 * n_features * n_classes + held + held_out + 50 * n_rows
