"""Evidence about a row's class from everything but its own label."""

import numpy as np
import scipy.sparse as sp

from .._copies import NOBODY, Arrangement
from .._parallel import Workers, row_blocks

_PENALTIES = np.logspace(-4, 2.5, 27)  # in units of the Gram matrix's mean eigenvalue


class LeaveOneOutRidge:
    """Ridge regression on the witnesses that predicts each row without its own witness.

    It takes over ``points``, and whitens them so that a fit is two thin products.
    """

    def __init__(
        self, points: np.ndarray, rows: Arrangement, targets: np.ndarray, workers: Workers
    ) -> None:
        witnesses = points[: rows.n_witnesses]
        points -= witnesses.mean(axis=0, dtype=float).astype(np.float32)
        blocks = row_blocks(*witnesses.shape)
        gram = sum(workers.each(lambda b: (witnesses[b].T @ witnesses[b]).astype(float), blocks))
        spectrum, axes = np.linalg.eigh(gram)
        spectrum = np.maximum(spectrum, 0)
        centred = targets - targets.mean(axis=0)
        penalty = _choose_penalty(spectrum, axes.T @ (witnesses.T @ centred), centred)
        whitening = (axes / np.sqrt(spectrum + penalty)).astype(np.float32)

        def whiten(block: slice) -> None:
            points[block] = points[block] @ whitening

        def leverage(block: slice) -> np.ndarray:
            return np.einsum("ij,ij->i", points[block], points[rows.owner[block]])

        workers.map(whiten, row_blocks(*points.shape))
        shared = np.concatenate(workers.map(leverage, row_blocks(*points.shape)))
        self._pull = np.where(rows.owner == NOBODY, 0, shared / (1 - shared[rows.owner]))[:, None]
        self._points, self._rows = points, rows

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        """Predict the centred targets of the witnesses for every row."""
        n_witnesses = self._rows.n_witnesses
        centred = targets - targets.mean(axis=0)
        fitted = self._points @ (centred.T @ self._points[:n_witnesses]).T
        return fitted - self._pull * (centred - fitted[:n_witnesses])[self._rows.owner]


def _choose_penalty(spectrum: np.ndarray, moments: np.ndarray, targets: np.ndarray) -> float:
    """Minimise the generalised cross-validation error."""
    penalties = _PENALTIES[:, None] * (spectrum.mean() or 1.0)
    shrunk = spectrum + penalties
    explained = ((moments**2).sum(axis=1) * (shrunk + penalties) / shrunk**2).sum(axis=1)
    freedom = (1 + (spectrum / shrunk).sum(axis=1)) / len(targets)
    errors = (np.square(targets).sum(dtype=float) - explained) / np.maximum(1 - freedom, 1e-9) ** 2
    return float(penalties[np.argmin(errors), 0])


def averaging_matrix(neighbours: np.ndarray, n_columns: int) -> sp.csr_array:
    """Return the sparse matrix that averages over each row's neighbours."""
    n_rows, k = neighbours.shape
    weights = np.full(neighbours.size, 1 / k, dtype=np.float32)
    starts = np.arange(n_rows + 1, dtype=np.int32 if neighbours.size < 2**31 else np.int64) * k
    return sp.csr_array((weights, neighbours.ravel(), starts), shape=(n_rows, n_columns))


def two_step_matrix(any_rows: np.ndarray, near: sp.csr_array, owner: np.ndarray) -> sp.csr_array:
    """Average over the witnesses near a row's neighbours, with or without a label themselves."""
    steps = (averaging_matrix(any_rows, len(any_rows)) @ near).tocoo()
    steps.data[steps.col == owner[steps.row]] = 0
    return sp.csr_array(steps)
