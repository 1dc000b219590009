"""The true classes' probabilities from any fitted backbone, a block of rows at a time."""

from collections.abc import Iterator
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


def true_proba(classifier: Any, X: Any) -> Iterator[tuple[slice, np.ndarray]]:
    n_classes = len(classifier.classes_)
    blocks = row_blocks(count_rows(X), max(n_classes, 64), 2**23)
    if hasattr(classifier, "module_"):
        from .prediction import network_proba

        of_rows = network_proba(classifier, X)
        for block in blocks:
            yield block, of_rows(np.arange(block.start, block.stop))
        return
    for block in blocks:
        if hasattr(classifier, "estimator_"):
            estimator, proba = (
                classifier.estimator_,
                np.zeros((block.stop - block.start, n_classes)),
            )
            with native_threads(classifier.n_jobs):
                proba[:, estimator.classes_] = estimator.predict_proba(to_host(X[block]))
        else:
            with start_workers(classifier.n_jobs) as workers:
                proba = linear_proba(X[block], classifier.coef_, classifier.intercept_, workers)
        yield block, proba
