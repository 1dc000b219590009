"""T(x) as the refined posterior's counts among a row's neighbours, shrunk towards the global T."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import normalise_rows
from .._backend import Array, like, place, take_columns, to_host
from .._copies import Arrangement
from .._geometry import project, search_points
from .._neighbors import Index, Search
from .._parallel import row_blocks
from .estimation import Estimate
from .kernel import KernelSums
from .shortlist import Shortlist

Field = dict[str, Any]
Tallies = tuple[np.ndarray, np.ndarray]

_PSEUDO_ROWS = (3.0, 10.0, 30.0, 100.0, 300.0, 1e6)  # the last leaves T as it is
_EM_STEPS = 3
_NEGLIGIBLE = 1e-3
_ROWS_AT_ONCE = 50_000


def _pruned(posterior: Any) -> Any:
    """Among many classes, most have next to no chance, but would cost as much to sum."""
    if sp.issparse(posterior):
        posterior.data[posterior.data < _NEGLIGIBLE] = 0
        posterior.eliminate_zeros()
    return posterior


def _tallier(field: Field, search: Search) -> Callable[[Array, np.ndarray, Shortlist], Tallies]:
    """Count, for each listed class, a row's neighbours with the row's label, and all of them."""
    members = place(field["labels"], search.device)
    sums = KernelSums(field["posterior"], search.device)

    def tally(neighbours: Array, labels: np.ndarray, shortlist: Shortlist) -> Tallies:
        def part(block: slice) -> np.ndarray:
            around, listed = neighbours[block], shortlist[block].classes
            alike = members[around] == like(labels[block, None], members)
            counts = [sums(around, alike), sums(around)]
            if listed is not None:
                counts = [take_columns(values, like(listed, values)) for values in counts]
            return np.array([to_host(values) for values in counts])

        blocks = search.workers.blocks(len(labels), sums.row_size(neighbours.shape[1]))
        same, every = np.concatenate(search.workers.map(part, blocks), axis=1)
        return same, every

    return tally


def _neighbours(
    index: Index, field: Field, X: Any, rows: np.ndarray, owner: Any, search: Search
) -> Iterator[tuple[slice, Array]]:
    projection, quiet = field["projection"], search.quiet()
    for block in search.workers.progress(row_blocks(len(rows), 1, _ROWS_AT_ONCE), "Local matrices"):
        points = project(X, projection, quiet.workers, rows[block], search.device)
        excluded = None if owner is None else owner[block]
        yield block, quiet.query(index, search_points(points, index.metric), excluded)


def fit_smoothing(
    X: Any, rows: Arrangement, estimate: Estimate, T: np.ndarray, size: int, search: Search
) -> tuple[Field, np.ndarray] | None:
    """Return the field, and for each row the chance of its label under each listed class.

    No row counts towards its own matrix, so the likelihood of the labels can choose how hard to
    shrink. Where the noise does not vary, that leaves the global matrix, and None is returned.
    """
    n_members, evidence = len(estimate.triples), estimate.evidence
    members, labels = evidence[:n_members], rows.labels[:n_members]
    assert estimate.projection is not None
    size = min(size, max(n_members // rows.n_classes // 2, 2))
    index = search.index(estimate.points, size, estimate.projection["metric"], n_members)
    neighbours = search.query(index, estimate.points, np.arange(n_members))
    field: Field = {"projection": estimate.projection, "labels": labels, "size": size, "T": T}
    overall = evidence.shortlist.lookup((T.T + 1e-6).astype(np.float32), rows.labels)
    columns, updated = overall.copy(), members

    def shrink(tallies: Tallies, block: Any, n_pseudo: float) -> np.ndarray:
        return (tallies[0] + n_pseudo * overall[block]) / (tallies[1] + n_pseudo)

    panel = slice(n_members)
    for step in search.workers.progress(range(_EM_STEPS), "Local noise"):
        field["posterior"] = _pruned(members.shortlist.to_matrix(updated.posterior))
        tally = _tallier(field, search)
        tallies = tally(neighbours, labels, members.shortlist)
        if step == 0:
            chances = (members.class_proba * shrink(tallies, panel, n) for n in _PSEUDO_ROWS)
            fits = [np.log(values.sum(axis=1)).sum(dtype=float) for values in chances]
            field["n_pseudo"] = _PSEUDO_ROWS[int(np.argmax(fits))]
            if field["n_pseudo"] == _PSEUDO_ROWS[-1]:
                return None
        columns[panel] = shrink(tallies, panel, field["n_pseudo"])
        updated = members.with_columns(columns[panel], T, labels)
    del neighbours

    others = rows.select(np.arange(n_members, len(rows.order)), n_members)
    # In the file's order, so that a memmap is read through once.
    in_file_order = np.argsort(others.order)
    others = others.select(in_file_order, n_members)
    for block, around in _neighbours(index, field, X, others.order, others.owner, search):
        places = n_members + in_file_order[block]
        tallies = tally(around, rows.labels[places], evidence.shortlist[places])
        columns[places] = shrink(tallies, places, field["n_pseudo"])
    return {**field, "points": to_host(estimate.points)}, columns


def smoothed_matrices(field: Field, X: Any, owner: Any, search: Search) -> np.ndarray:
    """``owner`` holds, for each row, the member that may not count for it."""
    T, labels, n_rows = field["T"], field["labels"], X.shape[0]
    entries = sp.coo_array(field["posterior"])
    cells = entries.col.astype(np.int64) * len(T) + labels[entries.row]
    counts = sp.csr_array((entries.data, (entries.row, cells)), shape=(len(labels), T.size))
    sums, matrices = KernelSums(counts, search.device), np.empty((n_rows, *T.shape))
    index = search.index(
        field["points"], field["size"], field["projection"]["metric"], min(n_rows, _ROWS_AT_ONCE)
    )
    for block, around in _neighbours(index, field, X, np.arange(n_rows), owner, search):

        def fill(part: slice, block: slice = block, around: Array = around) -> None:
            near = to_host(sums(around[part])).reshape(-1, *T.shape)
            matrices[block][part] = normalise_rows(near + field["n_pseudo"] * T)

        workers = search.workers.through_host()
        workers.map(fill, workers.blocks(len(around), sums.row_size(around.shape[1])))
    return matrices
