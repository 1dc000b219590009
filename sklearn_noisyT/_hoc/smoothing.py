"""T(x) as the refined posterior's counts among a row's neighbours, shrunk towards the global T."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import normalise_rows, to_dense
from .._backend import to_host
from .._copies import Arrangement
from .._geometry import project, search_points
from .._neighbors import Search
from .._parallel import row_blocks
from .estimation import Estimate
from .refinement import Evidence

Field = dict[str, Any]

_PSEUDO_ROWS = (3.0, 10.0, 30.0, 100.0, 300.0, 1e6)
_EM_STEPS = 3
_ROWS_AT_ONCE = 50_000


def _kernel(neighbours: np.ndarray, n_members: int, mask: Any = True) -> sp.csr_array:
    """Weights that fall linearly with a neighbour's rank."""
    n_rows, k = neighbours.shape
    weights = np.broadcast_to(1 - np.arange(k, dtype=np.float32) / k, neighbours.shape) * mask
    starts = np.arange(n_rows + 1, dtype=np.int32) * k
    return sp.csr_array((weights.ravel(), neighbours.ravel(), starts), shape=(n_rows, n_members))


def _tallies(
    field: Field, neighbours: np.ndarray, labels: np.ndarray, evidence: Evidence, search: Search
) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each listed class, its neighbours with the row's label, and all of them."""
    members, posterior = field["labels"], field["posterior"]

    def part(block: slice) -> np.ndarray:
        around = neighbours[block].astype(np.int32)
        masks = members[around] == labels[block, None], True
        counts = [to_dense(_kernel(around, len(members), mask) @ posterior) for mask in masks]
        return np.array([evidence.shortlist[block].pick(values) for values in counts])

    blocks = row_blocks(len(labels), neighbours.shape[1] + posterior.shape[1])
    same, every = np.concatenate(search.workers.map(part, blocks), axis=1)
    return same, every


def _neighbours(
    field: Field, X: Any, rows: np.ndarray, owner: Any, search: Search
) -> Iterator[tuple[slice, np.ndarray]]:
    projection, workers = field["projection"], search.workers.quiet()
    for block in row_blocks(len(rows), 1, _ROWS_AT_ONCE):
        points = search_points(project(X, projection, workers, rows[block]), projection["metric"])
        excluded = None if owner is None else owner[block]
        yield block, search(field["points"], points, field["size"], projection["metric"], excluded)


def fit_smoothing(
    X: Any, rows: Arrangement, estimate: Estimate, T: np.ndarray, size: int, search: Search
) -> tuple[Field, np.ndarray]:
    """Return the field, and for each row the chance of its label under each listed class.

    No row counts towards its own matrix, so the likelihood of the labels can choose how hard to
    shrink. Where the noise does not vary, that leaves the global matrix.
    """
    n_members, evidence = len(estimate.triples), estimate.evidence
    members, labels = evidence[:n_members], rows.labels[:n_members]
    assert estimate.projection is not None
    size = min(size, max(n_members // rows.n_classes // 2, 2))
    metric, points = estimate.projection["metric"], estimate.points
    neighbours = to_host(search(points, points, size, metric, np.arange(n_members)))
    field = {
        "projection": estimate.projection,
        "points": to_host(points),
        "labels": labels,
        "size": size,
        "T": T,
    }
    overall = evidence.shortlist.lookup((T.T + 1e-6).astype(np.float32), rows.labels)
    columns, updated = overall.copy(), members

    def shrink(tallies: tuple[np.ndarray, np.ndarray], block: slice, n_pseudo: float) -> np.ndarray:
        return (tallies[0] + n_pseudo * overall[block]) / (tallies[1] + n_pseudo)

    panel = slice(n_members)
    for step in search.workers.progress(range(_EM_STEPS), "Local noise"):
        field["posterior"] = members.shortlist.to_matrix(updated.posterior)
        tallies = _tallies(field, neighbours, labels, members, search)
        if step == 0:
            fits = [
                np.log((members.class_proba * shrink(tallies, panel, n)).sum(axis=1)).sum(
                    dtype=float
                )
                for n in _PSEUDO_ROWS
            ]
            field["n_pseudo"] = _PSEUDO_ROWS[int(np.argmax(fits))]
        columns[panel] = shrink(tallies, panel, field["n_pseudo"])
        updated = members.with_columns(columns[panel], T, labels)

    others = rows.select(np.arange(n_members, len(rows.order)), n_members)
    for block, around in _neighbours(field, X, others.order, others.owner, search):
        place = slice(n_members + block.start, n_members + block.stop)
        tallies = _tallies(field, around, rows.labels[place], evidence[place], search)
        columns[place] = shrink(tallies, place, field["n_pseudo"])
    return field, columns


def smoothed_matrices(field: Field, X: Any, owner: Any, search: Search) -> np.ndarray:
    """``owner`` holds, for each row, the member that may not count for it."""
    T, labels = field["T"], field["labels"]
    entries = sp.coo_array(field["posterior"])
    cells = entries.col.astype(np.int64) * len(T) + labels[entries.row]
    counts = sp.csr_array((entries.data, (entries.row, cells)), shape=(len(labels), T.size))
    matrices = np.empty((X.shape[0], *T.shape))
    for block, around in _neighbours(field, X, np.arange(X.shape[0]), owner, search):

        def fill(part: slice, block: slice = block, around: np.ndarray = around) -> None:
            near = (_kernel(around[part].astype(np.int32), len(labels)) @ counts).toarray()
            matrices[block][part] = normalise_rows(
                near.reshape(-1, *T.shape) + field["n_pseudo"] * T
            )

        search.workers.map(fill, row_blocks(len(around), T.size + around.shape[1]))
    return matrices
