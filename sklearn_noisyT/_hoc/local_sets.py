"""T(x) as published: the consensus equations of many local data sets, solved as one batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._algebra import squared_norms, to_dense
from .._backend import namespace, place, smallest, take_columns, to_host
from .._geometry import project, search_points
from .._neighbors import Search
from .._parallel import row_blocks
from .consensus import count_consensus
from .estimation import Estimate
from .smoothing import Field
from .solver import solve_consensus

N_FOLDS = 5
_MAX_SETS, _MAX_ENTRIES = 300, 200_000
_CENTRES_AT_ONCE = 16
_SPARSITY = 0.002
_N_STEPS = 150


def _distances(queries: Any, points: Any, point_norms: Any) -> Any:
    return squared_norms(queries)[:, None] - 2 * to_dense(queries @ points.T) + point_norms


def choose_sets(
    points: Any, n_sets: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Algorithm 3: each set is the rows nearest to a random one that no earlier set covers.

    Returns the centres, the members, and each set's squared radius.
    """
    n_points, norms = points.shape[0], squared_norms(points)
    covered = np.zeros(n_points, dtype=bool)
    found: list[tuple[int, np.ndarray, float]] = []
    while len(found) < n_sets:
        all_covered = covered.all()
        drawn = rng.permutation(np.flatnonzero(covered == all_covered))[:_CENTRES_AT_ONCE]
        distances = _distances(points[drawn], points, norms)
        nearest = smallest(distances, size)
        reach = to_host(take_columns(distances, nearest[:, -1:]))[:, 0]
        for centre, members, radius in zip(drawn, to_host(nearest), reach, strict=True):
            if len(found) < n_sets and (all_covered or not covered[centre]):
                covered[members] = covered[centre] = True
                found.append((centre, members, radius))
    centres, members, radii = map(np.array, zip(*found, strict=True))
    return centres, members, radii


def blend(local: np.ndarray, priors: np.ndarray, T: np.ndarray, zeta: float) -> np.ndarray:
    """Complete the rows of classes that a set has few of, from the global matrix."""
    weights = np.clip(zeta - priors, 0, 1)[..., None]
    return (1 - weights) * local + weights * T


def fit_local_sets(
    estimate: Estimate, n_sets: int | None, size: int, zeta: float, cross_fit: bool, search: Search
) -> Field:
    """With ``cross_fit``, also solve each set once without each fold of the rows."""
    assert estimate.solution is not None and estimate.projection is not None
    T, points, labels = estimate.solution[0], estimate.points, estimate.triples[:, 0]
    size = min(size, len(labels))
    if n_sets is None:
        n_sets = min(_MAX_SETS, 3 * len(labels) // (2 * size), max(5, _MAX_ENTRIES // T.size))
    centres, members, radii = choose_sets(points, n_sets, size, search.rng)
    metric = estimate.projection["metric"]

    algorithm = "exact" if search.device is None else "auto"
    exact = replace(search, algorithm=algorithm, workers=search.workers.serial())

    def triples_within(rows: np.ndarray) -> np.ndarray:
        inside = points[rows]
        found = to_host(exact(inside, inside, 2, metric, np.arange(len(rows))))
        return np.column_stack([rows, rows[found]])

    triples = np.array(search.workers.map(triples_within, list(members), "Local sets"))

    def solve(task: tuple[int, slice]) -> np.ndarray:
        fold, block = task
        weights = (triples[block] % N_FOLDS != fold).all(axis=2) + 1e-12
        consensus = count_consensus(labels[triples[block]], len(T), weights)
        return blend(*solve_consensus(consensus, _N_STEPS, start=T, sparsity=_SPARSITY), T, zeta)

    folds = range(-1, N_FOLDS if cross_fit else 0)
    tasks = [(fold, block) for fold in folds for block in row_blocks(n_sets, T.size, 2**14)]
    matrices = np.concatenate(search.workers.map(solve, tasks, "Local matrices"))
    return {
        "projection": estimate.projection,
        "centres": to_host(points[centres]),
        "radii": radii,
        "matrices": matrices.reshape(len(folds), n_sets, *T.shape),
        "T": T,
    }


def set_matrices(field: Field, X: Any, owner: Any, search: Search) -> np.ndarray:
    """Give each row the matrix of the nearest set that covers it, or the global one.

    With ``owner``, that matrix was solved without the owner's fold.
    """
    projection, centres, T = field["projection"], field["centres"], field["T"]
    matrices, norms = np.empty((X.shape[0], *T.shape)), squared_norms(centres)
    variant = (
        np.zeros(X.shape[0], int) if owner is None else np.where(owner < 0, 0, 1 + owner % N_FOLDS)
    )
    device = None if sp.issparse(centres) else search.device
    centres, norms, radii = (place(part, device) for part in (centres, norms, field["radii"]))
    for block in row_blocks(X.shape[0], max(len(norms), T.size)):
        points = project(X[block], projection, search.workers.quiet(), device=device)
        distances = _distances(search_points(points, projection["metric"]), centres, norms)
        distances[distances > radii * 1.0001] = np.inf
        covered = to_host(namespace(distances).isfinite(distances).any(axis=1))[:, None, None]
        nearest = to_host(distances.argmin(axis=1))
        matrices[block] = np.where(covered, field["matrices"][variant[block], nearest], T)
    return matrices
