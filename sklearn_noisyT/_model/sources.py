"""One transition matrix for each annotator, vendor or batch."""

from typing import NamedTuple

import numpy as np

from .._features.order import SampleOrder
from .._inputs.labels import NO_LABEL
from .._labels.matrices import transition_from_counts
from .._utils import constants
from .._utils.algebra import normalize_rows
from .._utils.typing import FloatArray, IntArray
from .posterior import ClassPosterior


class SourceNoise(NamedTuple):
    matrices: FloatArray  # (n_sources, K, K)
    rates: FloatArray  # (n_sources,)
    pooled: FloatArray  # (K, K): the matrix for which a source's own is exchanged
    posterior: ClassPosterior  # given each row's source


def shrink_sources(
    counts: FloatArray, pooled: FloatArray, pooled_rate: float, n_pseudo: float | None = None
) -> tuple[FloatArray, FloatArray]:
    """From (n_sources, K, K) counts, return each source's matrix and noise rate.

    A source's rate is shrunk towards the pooled rate. Each row of its matrix is shrunk, by
    ``n_pseudo`` rows, towards the pooled row with the odds of a flip scaled to that rate: a small
    source shows its rate long before its pattern.
    """
    n_sources, n_classes, _ = counts.shape
    rates = shrink_rates(counts.sum(axis=(1, 2)), np.trace(counts, axis1=1, axis2=2), pooled_rate)
    sources, labels = np.divmod(np.arange(n_sources * n_classes), n_classes)
    columns = expected_columns(pooled, pooled_rate, rates[sources], labels)
    expected = columns.reshape(counts.shape).transpose(0, 2, 1)
    return normalize_rows(counts + (n_pseudo or constants.SOURCE_PSEUDO_ROWS) * expected), rates


def shrink_rates(sizes: FloatArray, n_right: FloatArray, pooled_rate: float) -> FloatArray:
    """Return each source's share of wrong labels, shrunk towards the pooled one."""
    n_pseudo = constants.SOURCE_PSEUDO_ROWS
    return (sizes - n_right + n_pseudo * pooled_rate) / (sizes + n_pseudo)


def expected_columns(
    pooled: FloatArray, pooled_rate: float, rates: FloatArray, labels: IntArray
) -> FloatArray:
    """Return (p, K): column ``labels[j]`` of the matrix to expect at the noise rate ``rates[j]``.

    With r the odds of that rate over the pooled rate's, and T the pooled matrix::

        E[c, l] = T[c, l] (1 if l = c else r) / (T[c, c] + r (1 - T[c, c]))
    """
    odds_ratios = _odds_ratios(rates, pooled_rate)
    is_right = labels[:, None] == np.arange(len(pooled))
    kept = np.diag(pooled)
    columns = pooled.T[labels] * np.where(is_right, 1, odds_ratios)
    return columns / (kept + odds_ratios * (1 - kept))


def expected_diagonals(pooled: FloatArray, pooled_rate: float, rates: FloatArray) -> FloatArray:
    """Return (n_sources, K): ``E[c, c]`` of ``expected_columns`` at each source's rate."""
    kept = np.diag(pooled)
    return kept / (kept + _odds_ratios(rates, pooled_rate) * (1 - kept))


def _odds_ratios(rates: FloatArray, pooled_rate: float) -> FloatArray:
    return np.maximum(rates / pooled_rate * (1 - pooled_rate) / (1 - rates), 1e-9)[:, None]


def count_by_source(
    posterior: ClassPosterior, labels: IntArray, sources: IntArray, n_sources: int
) -> FloatArray:
    """Return the expected (n_sources, K, K) numbers of rows by source, true class and label."""
    cells = _cells(posterior, labels, sources)
    return _sum_cells(cells, posterior.proba, n_sources, posterior.candidates.n_classes)


def _sum_cells(cells: IntArray, proba: FloatArray, n_sources: int, n_classes: int) -> FloatArray:
    sums = np.bincount(cells.ravel(), proba.ravel(), n_sources * n_classes**2)
    return sums.astype(float, copy=False).reshape(n_sources, n_classes, n_classes)


def pool_sources(counts: FloatArray) -> tuple[FloatArray, float]:
    """From (n_sources, K, K) counts, return the matrix and the noise rate of all together."""
    pooled_counts = counts.sum(axis=0)
    # Smoothed, so that one source may make a flip that is all but absent overall.
    pooled = transition_from_counts(pooled_counts + 0.1 / len(pooled_counts))
    return pooled, max(1 - np.trace(pooled_counts) / pooled_counts.sum(), 0) + 1e-9


def fit_sources(
    posterior: ClassPosterior, order: SampleOrder, sources: IntArray, n_sources: int
) -> SourceNoise:
    """Fit the sources' matrices by EM. ``sources`` numbers each row's source, in ``order``."""
    counted = slice(order.n_representatives)
    cells = _cells(posterior[counted], order.labels[counted], sources[counted])

    def count(posterior: ClassPosterior) -> FloatArray:
        return _sum_cells(cells, posterior.proba[counted], n_sources, order.n_classes)

    counts = count(posterior)
    pooled, pooled_rate = pool_sources(counts)
    for _ in range(constants.SOURCE_STEPS):
        matrices, rates = shrink_sources(counts, pooled, pooled_rate)
        updated = with_sources(posterior, order.labels, sources, matrices, pooled)
        counts = count(updated)
    return SourceNoise(matrices, rates, pooled, updated)


def with_sources(
    posterior: ClassPosterior,
    labels: IntArray,
    sources: IntArray,
    matrices: FloatArray,
    pooled: FloatArray,
) -> ClassPosterior:
    """Exchange the pooled matrix for that of each row's source. A source of -1 keeps it."""
    ratio = (matrices / pooled).ravel()[_cells(posterior, labels, sources)]
    ratio[(labels == NO_LABEL) | (sources < 0)] = 1
    return posterior.reweight(ratio)


def _cells(posterior: ClassPosterior, labels: IntArray, sources: IntArray) -> IntArray:
    """Return (n, m): where each row's source, class and label lie in the flattened matrices."""
    n_classes, classes = posterior.candidates.n_classes, posterior.candidates.column_classes()
    sources = sources.astype(np.int64, copy=False)  # as the cells can outnumber 32 bits
    return (sources[:, None] * n_classes + classes) * n_classes + np.maximum(labels, 0)[:, None]
