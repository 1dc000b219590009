"""Ridge regression on class codes, with leave-one-out predictions in closed form."""

from dataclasses import dataclass

import numpy as np

from .._algebra import squared_norms
from .._backend import Array, group_sums, like, namespace, to_host
from .._parallel import Workers

_PENALTIES = np.logspace(-4, 2.5, 27)  # in units of the Gram matrix's mean eigenvalue

_MAX_FREEDOM = 0.8  # of the rows; nearer to interpolation, leaving one out is all rounding error


@dataclass(frozen=True)
class Ridge:
    """The witnesses' features, whitened so that a fit is a sum and a thin product."""

    mean: Array
    whitening: Array
    features: Array
    leverage: Array  # with the intercept's share

    @classmethod
    def fit(cls, features: Array, labels: Array, n_classes: int, workers: Workers) -> "Ridge":
        """Take over ``features``, and choose the penalty that predicts the labels best."""
        blocks = workers.blocks(*features.shape)
        mean = sum(workers.each(lambda block: features[block].sum(axis=0), blocks)) / len(features)

        def centre(block: slice) -> np.ndarray:
            features[block] -= mean
            return to_host(features[block].T @ features[block]).astype(float)

        spectrum, axes = np.linalg.eigh(np.asarray(sum(workers.each(centre, blocks))))
        spectrum = np.maximum(spectrum, 0)
        moments = to_host(group_sums(features, labels, n_classes)) @ axes
        penalty = _choose_penalty(spectrum, moments, np.bincount(to_host(labels)))
        whitening = like(axes / np.sqrt(spectrum + penalty), features)

        def whiten(block: slice) -> Array:
            features[block] = features[block] @ whitening
            return squared_norms(features[block])

        leverage = namespace(features).concatenate(workers.map(whiten, blocks)) + 1 / len(features)
        return cls(mean, whitening, features, leverage)

    def coefficients(self, codes: Array, table: Array) -> Array:
        """Fit the targets ``table[codes]``."""
        return table.T @ group_sums(self.features, codes, len(table))

    def leave_out(self, features: Array, owner: Array) -> tuple[Array, Array]:
        """Whiten other rows, to be predicted without their owners.

        The prediction is ``result @ coefficients.T - pull * the owner's target``.
        """
        features = (features - self.mean) @ self.whitening
        owners = self.features[owner]
        shared = (features * owners).sum(axis=1) + 1 / len(self.features)
        pull = shared / (1 - self.leverage[owner]) * (owner >= 0)
        owners *= pull[:, None]
        features += owners
        return features, pull


def _choose_penalty(spectrum: np.ndarray, moments: np.ndarray, sizes: np.ndarray) -> float:
    """Minimise the generalised cross-validation error."""
    n_rows = sizes.sum()
    penalties = _PENALTIES[:, None] * (spectrum.mean() or 1.0)
    shrunk = spectrum + penalties
    explained = ((moments**2).sum(axis=0) * (shrunk + penalties) / shrunk**2).sum(axis=1)
    freedom = (1 + (spectrum / shrunk).sum(axis=1)) / n_rows
    errors = (n_rows - sizes @ sizes / n_rows - explained) / np.maximum(1 - freedom, 1e-9) ** 2
    errors[:-1][freedom[:-1] > _MAX_FREEDOM] = np.inf
    return float(penalties[np.argmin(errors), 0])
