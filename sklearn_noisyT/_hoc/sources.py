"""One transition matrix for each annotator, vendor or batch."""

import numpy as np

from .._algebra import matrix_from_counts, normalise_rows
from .._checks.labels import NO_LABEL
from .._checks.resources import require_memory
from .._copies import Arrangement
from .refinement import Evidence

_PSEUDO_ROWS = 10
_EM_STEPS = 10


def fit_sources(
    evidence: Evidence, rows: Arrangement, sources: np.ndarray, n_sources: int
) -> tuple[np.ndarray, np.ndarray, Evidence]:
    """Return each source's matrix and noise rate, and the evidence that knows the sources.

    A source's overall rate is shrunk towards the global rate, and each row of its matrix towards
    the global row scaled to that rate: a small source shows its rate long before its pattern.
    """
    n_classes, n_witnesses = rows.n_classes, rows.n_witnesses
    require_memory(
        40 * n_sources * n_classes**2,
        f"A matrix for each of {n_sources:,} sources",
        "Merge small sources.",
    )
    posterior, identity = evidence.posterior, np.eye(n_classes)
    listed = evidence.shortlist.listed(len(posterior))
    cells = (sources[:, None] * n_classes + listed) * n_classes + np.maximum(rows.labels, 0)[
        :, None
    ]

    def count(posterior: np.ndarray) -> np.ndarray:
        weights, size = posterior[:n_witnesses].ravel(), n_sources * n_classes**2
        return np.bincount(cells[:n_witnesses].ravel(), weights, size).reshape(-1, *identity.shape)

    counts = count(posterior)
    # Smoothed, so that one source may make a flip that is all but absent overall.
    pooled = matrix_from_counts(counts.sum(axis=0) + 0.1 / n_classes)
    pooled_rate = 1 - np.trace(counts.sum(axis=0)) / n_witnesses + 1e-9
    sizes = counts.sum(axis=(1, 2))
    updated = evidence
    for _ in range(_EM_STEPS):
        errors = sizes - np.trace(counts, axis1=1, axis2=2)
        rates = (errors + _PSEUDO_ROWS * pooled_rate) / (sizes + _PSEUDO_ROWS)
        odds = np.maximum(rates / pooled_rate * (1 - pooled_rate) / (1 - rates), 1e-9)
        expected = normalise_rows(pooled * (identity + (1 - identity) * odds[:, None, None]))
        matrices = normalise_rows(counts + _PSEUDO_ROWS * expected)
        ratio = (matrices / pooled).ravel()[cells]
        ratio[rows.labels == NO_LABEL] = 1
        updated = evidence.reweighted(ratio)
        counts = count(updated.posterior)
    return matrices, rates, updated
