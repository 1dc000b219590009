"""One transition matrix for each annotator, vendor or batch."""

from typing import NamedTuple

import numpy as np

from ..._inputs.labels import recode_known
from ..._labels.matrices import transition_from_counts
from ..._utils.algebra import normalize_rows
from ..._utils.typing import FloatArray, IntArray
from ..posterior import ClassPosterior, global_columns
from ..state import State

# A source's rate, and each row of its matrix, is shrunk by this many rows. Set by judgement.
SOURCE_PSEUDO_ROWS = 10
# The steps of EM on the sources' matrices. A bound on cost.
SOURCE_STEPS = 10


class Sources(NamedTuple):
    names: np.ndarray  # (n_sources,), sorted
    codes: IntArray  # (n,): each row's index into them


def with_sources(state: State, sources: Sources) -> State:
    """Exchange the pooled matrix for that of each row's source. An unknown source keeps it."""
    learnt = state.learnt.get("sources") or _fit_sources(state, sources)
    codes = recode_known(sources.codes, sources.names, learnt["names"])
    ratio = _ratio(state, _cells(state, codes), codes, learnt["matrices"] / learnt["pooled"])
    columns = state.label_columns
    if columns is None:
        columns = global_columns(learnt["pooled"], state.labels, state.posterior.candidates)
    return state.learning(
        "sources",
        learnt,
        posterior=state.posterior.reweight(ratio),
        label_columns=np.minimum(columns * ratio, 1),
        sources=codes,
    )


def source_noise(state: State) -> tuple[FloatArray, FloatArray]:
    """Return the (n_sources, K, K) matrices and the (n_sources,) noise rates of a final state."""
    assert state.sources is not None
    cells, n_sources = _cells(state, state.sources), len(state.learnt["sources"]["names"])
    counts = _count(state, state.posterior, cells, n_sources)
    return shrink_sources(counts, *pool_sources(counts))


def _fit_sources(state: State, sources: Sources) -> dict[str, np.ndarray]:
    """Fit the sources' matrices by EM."""
    cells, n_sources = _cells(state, sources.codes), len(sources.names)
    counts = _count(state, state.posterior, cells, n_sources)
    pooled, pooled_rate = pool_sources(counts)
    matrices = shrink_sources(counts, pooled, pooled_rate)[0]
    for _ in range(SOURCE_STEPS - 1):
        posterior = state.posterior.reweight(_ratio(state, cells, sources.codes, matrices / pooled))
        counts = _count(state, posterior, cells, n_sources)
        matrices = shrink_sources(counts, pooled, pooled_rate)[0]
    return {"names": sources.names, "matrices": matrices, "pooled": pooled}


def _cells(state: State, codes: IntArray) -> IntArray:
    """Return (n, m): where each row's source, class and label lie in the flattened matrices."""
    n_classes, classes = len(state.classes), state.posterior.candidates.column_classes()
    codes = codes.astype(np.int64, copy=False)  # as the cells can outnumber 32 bits
    return (codes[:, None] * n_classes + classes) * n_classes + np.maximum(state.labels, 0)[:, None]


def _count(state: State, posterior: ClassPosterior, cells: IntArray, n_sources: int) -> FloatArray:
    """Return the expected (n_sources, K, K) acts of labelling by source, true class and label."""
    n_classes, weighted = len(state.classes), posterior.proba * state.weights[:, None]
    sums = np.bincount(cells.ravel(), weighted.ravel(), n_sources * n_classes**2)
    return sums.astype(float, copy=False).reshape(n_sources, n_classes, n_classes)


def _ratio(state: State, cells: IntArray, codes: IntArray, over_pooled: FloatArray) -> FloatArray:
    """Return (n, m): the factor by which a row's source changes the chance of its label."""
    ratio = over_pooled.astype(np.float32).ravel()[cells]
    ratio[~state.is_labeled | (codes < 0)] = 1
    return ratio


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
    return normalize_rows(counts + (n_pseudo or SOURCE_PSEUDO_ROWS) * expected), rates


def shrink_rates(sizes: FloatArray, n_right: FloatArray, pooled_rate: float) -> FloatArray:
    """Return each source's share of wrong labels, shrunk towards the pooled one."""
    n_pseudo = SOURCE_PSEUDO_ROWS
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


def pool_sources(counts: FloatArray) -> tuple[FloatArray, float]:
    """From (n_sources, K, K) counts, return the matrix and the noise rate of all together."""
    pooled_counts = counts.sum(axis=0)
    # Smoothed, so that one source may make a flip that is all but absent overall.
    pooled = transition_from_counts(pooled_counts + 0.1 / len(pooled_counts))
    return pooled, max(1 - np.trace(pooled_counts) / pooled_counts.sum(), 0) + 1e-9
