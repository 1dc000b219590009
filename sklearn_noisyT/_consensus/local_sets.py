"""T(x) as published: the consensus equations of many local data sets, solved as one batch."""

from typing import TypedDict

import numpy as np
from array_api_compat import array_namespace

from .._features.projection import Projection, project, search_points
from .._utils.algebra import squared_norms
from .._utils.arrays import (
    argsmallest,
    device_of,
    is_sparse,
    place,
    take_columns,
    to_dense,
    to_device,
    to_host,
)
from .._utils.blocks import map_blocks, row_blocks
from .._utils.execution import current_context
from .._utils.typing import Array, FloatArray, HostMatrix, IntArray, Matrix
from .counts import count_consensus, neighbors_within
from .solver import solve_consensus

# The weight of the HOC paper's sparsity term on a local set's class prior. Tuned on five of the
# benchmark sets.
LOCAL_SET_SPARSITY = 0.002
# The solver's steps for a local set, which starts from the global T. A bound on cost.
LOCAL_SET_STEPS = 150
_N_FOLDS = 5
_MAX_SETS = 300  # as in the paper
_MAX_ENTRIES = 200_000  # of all sets' matrices together
_CENTERS_PER_BLOCK = 16


class LocalSets(TypedDict):
    """The fitted T(x). It is stored in pickles, so its keys stay."""

    projection: Projection
    centres: HostMatrix  # (n_sets, d)
    radii: FloatArray  # (n_sets,): the squared distance to each set's farthest member
    # (1 + n_folds, n_sets, K, K): from all members, and then without each fold, if cross-fitted.
    matrices: FloatArray
    T: FloatArray  # (K, K): for the rows that no set covers


def _squared_distances(queries: Matrix, points: Matrix, point_norms: Array) -> Array:
    return squared_norms(queries)[:, None] - 2 * to_dense(queries @ points.T) + point_norms


def choose_sets(
    points: Matrix, n_sets: int, set_size: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray, FloatArray]:
    """Each set is the points nearest to a random one that no earlier set covers (Algorithm 3).

    Returns the (n_sets,) centres, the (n_sets, set_size) members, and each set's squared radius.
    """
    norms = squared_norms(points)
    is_covered = np.zeros(points.shape[0], dtype=bool)
    sets: list[tuple[int, IntArray, float]] = []
    while len(sets) < n_sets:
        all_covered = is_covered.all()
        eligible = np.flatnonzero(all_covered | ~is_covered)
        drawn = rng.permutation(eligible)[:_CENTERS_PER_BLOCK]
        distances = _squared_distances(points[drawn], points, norms)
        nearest = argsmallest(distances, set_size)
        farthest = to_host(take_columns(distances, nearest[:, -1:]))[:, 0]
        for center, members, radius in zip(drawn, to_host(nearest), farthest, strict=True):
            if len(sets) < n_sets and (all_covered or not is_covered[center]):
                is_covered[members] = is_covered[center] = True
                sets.append((center, members, radius))
    centers, members, radii = map(np.array, zip(*sets, strict=True))
    return centers, members, radii


def blend(
    matrices: FloatArray, priors: FloatArray, transition: FloatArray, zeta: float
) -> FloatArray:
    """Complete the rows of classes that a set has few of, from the global T (appendix D.3)::

        row i = (1 - w) matrices[i] + w T[i],  with w = ζ - priors[i], clipped to [0, 1]

    ``matrices`` is (n_sets, K, K), and ``priors`` is (n_sets, K).
    """
    weights = np.clip(zeta - priors, 0, 1)[..., None]
    return (1 - weights) * matrices + weights * transition


def fit_local_sets(
    points: Matrix,
    labels: IntArray,
    projection: Projection,
    transition: FloatArray,
    *,
    n_sets: int | None,
    set_size: int,
    zeta: float,
    n_rounds: int,
    sample_size: int | None,
    max_iter: int,
    cross_fit: bool,
    rng: np.random.Generator,
) -> LocalSets:
    """Solve each set's equations, starting from the global T.

    A ``sample_size`` below ``set_size`` asks for ``n_rounds`` of subsamples within each set.
    With ``cross_fit``, each set is also solved once without each fold of the points.
    """
    n_classes, metric = len(transition), projection["metric"]
    if n_sets is None:
        n_covering = 3 * len(labels) // (2 * set_size)
        n_sets = min(_MAX_SETS, n_covering, max(5, _MAX_ENTRIES // n_classes**2))
    centers, members, radii = choose_sets(points, n_sets, set_size, rng)

    algorithm = "exact" if device_of(points) is None else "torch"

    def find_triples(subset: IntArray) -> IntArray:
        return neighbors_within(points, subset, metric, algorithm, rng)

    subsets = list(members)
    if sample_size is not None and sample_size < set_size:
        rounds = members.repeat(n_rounds, axis=0)
        subsets = [rng.choice(whole, sample_size, replace=False) for whole in rounds]
    # (n_sets, n_triples, 3) indices of points
    triples = np.array(map_blocks(find_triples, subsets, "Local sets")).reshape(n_sets, -1, 3)

    def solve(task: tuple[int, slice]) -> FloatArray:
        left_out_fold, sets = task
        weights = (triples[sets] % _N_FOLDS != left_out_fold).all(axis=2) + 1e-12
        matrices, priors = solve_consensus(
            count_consensus(labels[triples[sets]], n_classes, weights),
            min(max_iter, LOCAL_SET_STEPS),
            start=transition,
            sparsity=LOCAL_SET_SPARSITY,
        )
        return blend(matrices, priors, transition, zeta)

    left_out_folds = range(-1, _N_FOLDS if cross_fit else 0)  # -1 leaves out nothing
    set_blocks = row_blocks(n_sets, n_classes**2, 2**14)
    tasks = [(fold, sets) for fold in left_out_folds for sets in set_blocks]
    matrices = np.concatenate(map_blocks(solve, tasks, "Local matrices"))
    return LocalSets(
        projection=projection,
        centres=to_host(points[centers]),
        radii=radii,
        matrices=matrices.reshape(len(left_out_folds), n_sets, n_classes, n_classes),
        T=transition,
    )


def predict_local_sets(model: LocalSets, X: Matrix, left_out: IntArray | None) -> FloatArray:
    """Return (n, K, K): for each row, the matrix of the nearest set that covers it, or else T.

    With ``left_out``, that matrix was solved without the fold of the point that it names.
    """
    n_rows, projection, transition = X.shape[0], model["projection"], model["T"]
    variant = np.zeros(n_rows, dtype=int)
    if left_out is not None:
        variant = np.where(left_out < 0, 0, 1 + left_out % _N_FOLDS)
    device = None if is_sparse(model["centres"]) else current_context().device
    centers = place(model["centres"], device)
    norms = place(squared_norms(model["centres"]), device)
    radii = place(model["radii"], device) * 1.0001  # so that rounding keeps the farthest member in

    matrices = np.empty((n_rows, *transition.shape))
    for block in row_blocks(n_rows, max(len(norms), transition.size)):
        points = to_device(project(X[block], projection), device)
        distances = _squared_distances(search_points(points, projection["metric"]), centers, norms)
        distances[distances > radii] = np.inf
        is_covered = to_host(array_namespace(distances).isfinite(distances).any(axis=1))
        nearest = model["matrices"][variant[block], to_host(distances.argmin(axis=1))]
        matrices[block] = np.where(is_covered[:, None, None], nearest, transition)
    return matrices
