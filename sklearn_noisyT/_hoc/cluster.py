"""The refined estimate of a Dask array. No row of X, and no model, comes to the client."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._checks.features import refuse_non_finite
from .._checks.parameters import draw_seed
from .._copies import Arrangement, fingerprints
from .._neighbors import Search
from .._parallel import SERIAL, Workers
from .cluster_workers import Lease, current_client
from .estimation import Estimate, judge, learn, panel_rows
from .panel import Panel
from .refinement import Evidence, Verdict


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


def _learn(
    parts: list[np.ndarray], rows: Arrangement, metric: str, search: Search
) -> tuple[Panel, Verdict, Estimate]:
    rows = replace(rows, order=np.argsort(np.argsort(rows.order)))
    return learn(np.vstack(parts), rows, metric, search)


def _judge(block: np.ndarray, rows: Arrangement, model: Any, search: Search) -> Evidence:
    return judge(block, rows, model[0], model[1], search)


def _summary(model: Any) -> Estimate:
    return replace(model[2], points=None)


def _whole(value: Any) -> Any:
    import dask

    # Or Dask would take a dataclass apart, and hash each of its arrays.
    return dask.delayed(value, traverse=False)


def _with_own_seed(search: Search) -> Any:
    return _whole(replace(search, rng=np.random.default_rng(draw_seed(search.rng))))


def _learning(X: Any, members: Arrangement, metric: str, search: Search) -> Any:
    import dask

    sampled = np.sort(members.order)
    parts = [
        block[sampled[slice(*np.searchsorted(sampled, [start, end]))] - start]
        for block, start, end in _chunks(X)
    ]
    return dask.delayed(_learn)(parts, _whole(members), metric, _with_own_seed(search))


def _judging(
    X: Any, rows: Arrangement, n_members: int, model: Any, search: Search
) -> tuple[list[Any], np.ndarray]:
    """Return a task for each block, and the positions of the panel's rows and then of theirs."""
    import dask

    position = rows.positions()
    tasks, judged = [], [np.arange(n_members)]
    for block, start, end in _chunks(X):
        positions = position[start:end][position[start:end] >= n_members]
        if len(positions):
            others = rows.select(positions, n_members)
            others = replace(others, order=others.order - start)
            tasks.append(dask.delayed(_judge)(block, _whole(others), model, _with_own_seed(search)))
            judged.append(positions)
    return tasks, np.concatenate(judged)


def estimate_on_cluster(
    X: Any, rows: Arrangement, metric: str, search: Search, panel_size: int
) -> Estimate:
    """Learn on one worker from a uniform sample of all blocks, then judge every block in place."""
    import dask

    # Labels travel in the graph on purpose: scattered data would be lost with a worker that dies.
    quietly = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
    with quietly, Lease() as lease:
        search = replace(search, workers=Workers(abandoned=lease.is_over))
        members = panel_rows(rows, panel_size)
        # Finished first: in one graph with the second pass, every block would wait for it.
        model = _learning(X, members, metric, search).persist()
        try:
            estimate = dask.delayed(_summary)(model).compute()
            tasks, judged = _judging(X, rows, members.n_witnesses, model, search)
            evidence = Evidence.join([estimate.evidence, *dask.compute(*tasks)])
        finally:
            if client := current_client():
                client.cancel(model)  # and all that waits for it
    return replace(estimate, evidence=evidence[np.argsort(judged)])
