"""A fit's figures, as summary.json has them."""

from typing import Any

import numpy as np

from .._inputs.labels import NO_LABEL
from .._utils.typing import FloatArray
from .categories import Categories
from .findings import Fit

_N_PAIRS = 20
_DIGITS = 6
_MAX_MATRIX_CLASSES = 2000  # beyond, the matrix would make the file too large to load


def _rounded(values: Any) -> Any:
    return np.round(np.asarray(values, dtype=float), _DIGITS).tolist()


def largest_cells(matrix: FloatArray, least: float, limit: int) -> list[tuple[int, int]]:
    """Return the row and column of up to ``limit`` cells above ``least``, the largest first."""
    cells = np.flatnonzero(matrix > least)
    cells = cells[np.argsort(-matrix.flat[cells], kind="stable")[:limit]]
    return [divmod(cell, len(matrix)) for cell in cells.tolist()]


def count_flips(T: FloatArray, sizes: FloatArray) -> FloatArray:
    flips = sizes[:, None] * T
    np.fill_diagonal(flips, 0)
    return flips


def _confused_pairs(T: FloatArray, sizes: FloatArray, names: list[str]) -> list[dict[str, Any]]:
    flips = count_flips(T, sizes)
    return [
        {
            "true_class": names[true],
            "given_label": names[given],
            "rate": _rounded(T[true, given]),
            "n_rows": round(flips[true, given]),
        }
        for true, given in largest_cells(flips, 0.5, _N_PAIRS)
    ]


def _by_source(fit: Fit, sources: np.ndarray | None, classes: Categories) -> list[dict[str, Any]]:
    if sources is None or fit.sources is None or fit.source_rates is None:
        return []
    codes = np.searchsorted(fit.sources, sources.astype(str))
    counts = np.bincount(codes[classes.codes != NO_LABEL], minlength=len(fit.sources))
    return [
        {
            "name": str(fit.sources[index]),
            "n_labels": int(counts[index]),
            "noise_rate": _rounded(fit.source_rates[index]),
        }
        for index in np.argsort(-fit.source_rates, kind="stable")
        if counts[index]
    ]


def summarise_noise(
    fit: Fit, classes: Categories, sources: np.ndarray | None
) -> tuple[dict[str, Any], FloatArray]:
    """Return the figures and the matrix. ``classes`` and ``sources`` are of each label or vote."""
    known = set(classes.names)
    names = [*classes.names, *(name for name in fit.classes.tolist() if name not in known)]
    order = np.searchsorted(fit.classes, names)
    T, prior = fit.transition[np.ix_(order, order)], fit.prior[order]
    counts = np.bincount(classes.codes[classes.codes != NO_LABEL], minlength=len(names))
    figures = {
        "has_estimate": fit.has_estimate,
        "has_guarantee": fit.has_guarantee,
        "noise_rate": _rounded(fit.noise_rate),
        "noise_rate_range": _rounded(fit.noise_rate_range),
        "confused_pairs": _confused_pairs(T, prior * counts.sum(), names)
        if fit.has_estimate
        else [],
        "sources": _by_source(fit, sources, classes) if fit.has_estimate else [],
        "classes": names,
        "class_counts": counts.tolist(),
        "class_prior": _rounded(prior),
        "transition_matrix": _rounded(T) if len(T) <= _MAX_MATRIX_CLASSES else None,
    }
    return figures, T
