"""The true classes' probabilities from any fitted backbone, a block of rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._backend import to_host
from .._checks.arrays import count_rows
from .._checks.resources import require_memory
from .._linear import linear_proba
from .._parallel import native_threads, row_blocks, start_workers


def empty_proba(X: Any, n_classes: int) -> np.ndarray:
    n_rows = count_rows(X)
    require_memory(
        8 * n_rows * n_classes,
        f"Listing {n_classes:,} probabilities for each of {n_rows:,} rows",
        "Use predict, or pass X in batches.",
    )
    return np.empty((n_rows, n_classes))


def _linear_proba(classifier: Any, X: Any, block: slice) -> np.ndarray:
    with start_workers(classifier.n_jobs) as workers:
        return linear_proba(X[block], classifier.coef_, classifier.intercept_, workers)


def _scikit_proba(classifier: Any, X: Any, block: slice) -> np.ndarray:
    estimator = classifier.estimator_
    proba = np.zeros((block.stop - block.start, len(classifier.classes_)))
    with native_threads(classifier.n_jobs):
        proba[:, estimator.classes_] = estimator.predict_proba(to_host(X[block]))
    return proba


def true_proba(classifier: Any, X: Any) -> Iterator[tuple[slice, np.ndarray]]:
    if hasattr(classifier, "module_"):
        from .prediction import network_proba

        of_block = network_proba(classifier, X)
    else:
        backbone = _scikit_proba if hasattr(classifier, "estimator_") else _linear_proba
        of_block = partial(backbone, classifier, X)
    for block in row_blocks(count_rows(X), max(len(classifier.classes_), 64), 2**23):
        yield block, of_block(block)
