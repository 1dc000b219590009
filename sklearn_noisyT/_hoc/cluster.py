"""The refined estimate of a Dask array. No row of X, and no model, comes to the client."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._checks.features import refuse_non_finite
from .._checks.parameters import draw_seed
from .._copies import Arrangement, fingerprints
from .._neighbors import Search
from .._parallel import SERIAL
from .estimation import Estimate, fit_memory, judge, learn, panel_rows
from .panel import Panel
from .refinement import Evidence, Verdict

_MEMORY_SHARE = 0.2  # of a worker's limit, for the fit on the panel


def _chunks(X: Any) -> list[tuple[Any, int, int]]:
    """Each non-empty block of whole rows, with its first row and the one past its last."""
    X = X.rechunk({1: -1})
    ends = np.cumsum(X.chunks[0]).tolist()
    blocks = zip(X.to_delayed().ravel(), [0, *ends], ends, strict=False)
    return [block for block in blocks if block[2] > block[1]]


def _scan(block: np.ndarray, first_row: int) -> np.ndarray:
    refuse_non_finite(block, first_row)
    return fingerprints(block, SERIAL)


def cluster_fingerprints(X: Any) -> np.ndarray:
    """Check that X is finite, and hash its rows, in one pass."""
    import dask

    tasks = [dask.delayed(_scan)(block, start) for block, start, _ in _chunks(X)]
    return np.concatenate(dask.compute(*tasks))


def affordable_panel_size(X: Any, n_classes: int, wanted: int) -> int:
    """Shrink the panel until the smallest worker can fit it."""
    from dask.distributed import get_client

    try:
        workers = get_client().scheduler_info()["workers"].values()
    except ValueError:
        return wanted
    limit = min((worker["memory_limit"] or np.inf for worker in workers), default=np.inf)

    def needed(n_rows: int) -> int:
        gathered = 2 * n_rows * X.shape[1] * X.dtype.itemsize
        return gathered + fit_memory(n_rows, X.shape[1], n_classes, n_rows)

    while wanted > 1000 and needed(wanted) > _MEMORY_SHARE * limit:
        wanted = wanted * 4 // 5
    return wanted


def _learn(
    parts: list[np.ndarray], rows: Arrangement, metric: str, search: Search
) -> tuple[Panel, Verdict, Estimate]:
    rows = replace(rows, order=np.argsort(np.argsort(rows.order)))
    return learn(np.vstack(parts), rows, metric, search)


def _judge(block: np.ndarray, rows: Arrangement, model: Any, search: Search) -> Evidence:
    return judge(block, rows, model[0], model[1], search)


def _summary(model: Any) -> Estimate:
    return replace(model[2], points=None)


def estimate_on_cluster(
    X: Any, rows: Arrangement, metric: str, search: Search, panel_size: int
) -> Estimate:
    """Learn on one worker from a uniform sample of all blocks, then judge every block in place."""
    import dask

    def whole(value: Any) -> Any:
        # Or Dask would take a dataclass apart, and hash each of its arrays.
        return dask.delayed(value, traverse=False)

    def on_worker() -> Any:
        rng = np.random.default_rng(draw_seed(search.rng))
        return whole(replace(search, rng=rng, workers=SERIAL))

    chunks, members = _chunks(X), panel_rows(rows, panel_size)
    sampled = np.sort(members.order)
    parts = [
        block[sampled[slice(*np.searchsorted(sampled, [start, end]))] - start]
        for block, start, end in chunks
    ]
    # Finished first: in one graph with the second pass, every block would wait in memory for it.
    model = dask.delayed(_learn)(parts, whole(members), metric, on_worker()).persist()
    estimate = dask.delayed(_summary)(model).compute()

    position = np.argsort(rows.order)
    tasks, judged = [], [np.arange(members.n_witnesses)]
    for block, start, end in chunks:
        positions = position[start:end][position[start:end] >= members.n_witnesses]
        if len(positions):
            others = rows.select(positions, members.n_witnesses)
            others = replace(others, order=others.order - start)
            tasks.append(dask.delayed(_judge)(block, whole(others), model, on_worker()))
            judged.append(positions)
    evidence = Evidence.join([estimate.evidence, *dask.compute(*tasks)])
    return replace(estimate, evidence=evidence[np.argsort(np.concatenate(judged))])
