"""One transition matrix for each annotator, vendor or batch."""

import numpy as np

from .._algebra import matrix_from_counts, normalise_rows, one_hot
from .._checks.labels import NO_LABEL
from .._checks.resources import require_memory
from .._copies import Arrangement

_PSEUDO_ROWS = 10
_EM_STEPS = 10


def fit_sources(
    posterior: np.ndarray, rows: Arrangement, sources: np.ndarray, n_sources: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each source's matrix and noise rate, and the posterior that knows the sources.

    A source's overall rate is shrunk towards the global rate, and each row of its matrix towards
    the global row scaled to that rate: a small source shows its rate long before its pattern.
    """
    n_classes, n_witnesses = rows.n_classes, rows.n_witnesses
    require_memory(
        40 * n_sources * n_classes**2,
        f"A matrix for each of {n_sources:,} sources",
        "Merge small sources.",
    )
    cell = sources * n_classes + np.maximum(rows.labels, 0)
    scatter = one_hot(cell[:n_witnesses], n_sources * n_classes).T
    identity = np.eye(n_classes)

    def count(posterior: np.ndarray) -> np.ndarray:
        counts = (scatter @ posterior[:n_witnesses]).reshape(n_sources, n_classes, n_classes)
        return counts.transpose(0, 2, 1).astype(float)

    counts = count(posterior)
    # Smoothed, so that one source may make a flip that is all but absent overall.
    pooled = matrix_from_counts(counts.sum(axis=0) + 0.1 / n_classes)
    pooled_rate = 1 - np.trace(counts.sum(axis=0)) / n_witnesses + 1e-9
    sizes = counts.sum(axis=(1, 2))
    updated = posterior
    for _ in range(_EM_STEPS):
        errors = sizes - np.trace(counts, axis1=1, axis2=2)
        rates = (errors + _PSEUDO_ROWS * pooled_rate) / (sizes + _PSEUDO_ROWS)
        odds = np.maximum(rates / pooled_rate * (1 - pooled_rate) / (1 - rates), 1e-9)
        expected = normalise_rows(pooled * (identity + (1 - identity) * odds[:, None, None]))
        matrices = normalise_rows(counts + _PSEUDO_ROWS * expected)
        ratio = (matrices / pooled).transpose(0, 2, 1).reshape(-1, n_classes)[cell]
        ratio[rows.labels == NO_LABEL] = 1
        updated = normalise_rows(posterior * ratio.astype(posterior.dtype) + 1e-30)
        counts = count(updated)
    return matrices, rates, updated
