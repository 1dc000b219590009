"""T(x) as the posterior's counts among a row's neighbours, shrunk towards the global T.

With the kernel weights w_j of x's neighbours j, their posteriors q_j, and a pseudo-count a::

    T(x)[c, l] = (Σ_j w_j q_j[c] [label_j = l] + a T[c, l]) / (Σ_j w_j q_j[c] + a)

A fit needs only each row's column for its own label, which is K numbers rather than K^2.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np
import scipy.sparse as sp

from ..._features.order import SampleOrder
from ..._features.projection import Projection, project, search_points
from ..._features.search import NeighborIndex
from ..._labels.candidates import CandidateClasses
from ..._utils.algebra import normalize_rows
from ..._utils.arrays import is_sparse, place, place_like, take_columns, to_dense, to_host
from ..._utils.blocks import device_blocks, map_blocks, row_blocks
from ..._utils.execution import current_context, no_progress, progress
from ..._utils.typing import Array, FloatArray, HostMatrix, IntArray, Matrix
from ..posterior import ClassPosterior, global_columns

# The strengths of shrinkage towards the global T among which the likelihood chooses, in rows. By
# judgement: two a decade. The last one means no T(x).
SMOOTHING_PSEUDO_ROWS = (3.0, 10.0, 30.0, 100.0, 300.0, 1e6)
# The steps of EM on the smoothed matrices. Tuned on five of the benchmark sets.
SMOOTHING_STEPS = 3
# Among many classes, a posterior below this is left out of the smoothing. A bound on cost.
NEGLIGIBLE_POSTERIOR = 1e-3
_ROWS_PER_BLOCK = 50_000


def rank_weights(k: int) -> FloatArray:
    """Among a row's k neighbours, the one of rank r has the weight ``1 - r / k``."""
    return 1 - np.arange(k, dtype=np.float32) / k


class KernelSums(ABC):
    """Sums the rows of an (n_reference, n_columns) table, which may be sparse."""

    n_columns: int
    n_gathered = 1  # the temporary values that one neighbour takes

    def row_size(self, k: int) -> int:
        """Return the elements that one row's sum takes to make."""
        return k * self.n_gathered + self.n_columns

    @abstractmethod
    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        """Return dense (n, n_columns) sums over (n, k) neighbours, of which ``mask`` keeps some."""


def kernel_sums(table: HostMatrix) -> KernelSums:
    """Prepare the table on the execution context's device."""
    device = current_context().device
    return _HostSums(table) if device is None else _TorchSums(table, device)


class _HostSums(KernelSums):
    def __init__(self, table: HostMatrix) -> None:
        self.table = table
        self.n_columns = table.shape[1]

    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        n_rows, k = neighbors.shape
        if mask is None:
            weights = np.tile(rank_weights(k), n_rows)
        else:
            weights = (rank_weights(k) * to_host(mask)).ravel()
        row_starts = np.arange(n_rows + 1, dtype=np.int32) * k
        shape = n_rows, self.table.shape[0]
        return to_dense(sp.csr_array((weights, neighbors.ravel(), row_starts), shape) @ self.table)


class _TorchSums(KernelSums):
    def __init__(self, table: HostMatrix, device: str) -> None:
        self.device = device
        self.n_columns = table.shape[1]
        self.columns = None
        if is_sparse(table):
            # Padded to one width: torch's sparse products vary too much between devices.
            sizes = np.diff(table.indptr)
            is_filled = np.arange(sizes.max()) < sizes[:, None]
            values = np.zeros(is_filled.shape, dtype=np.float32)
            columns = np.zeros(is_filled.shape, dtype=np.int64)
            values[is_filled] = table.data
            columns[is_filled] = table.indices
            table, self.columns, self.n_gathered = values, place(columns, device), columns.shape[1]
        self.table = place(table, device)

    def __call__(self, neighbors: Array, mask: Array | None = None) -> Array:
        from torch.nn.functional import embedding_bag

        indices = place(neighbors, self.device)
        n_rows, k = indices.shape
        by_rank = place_like(rank_weights(k), indices)
        weights = by_rank.repeat(n_rows, 1) if mask is None else by_rank * place_like(mask, indices)
        if self.columns is None:
            return embedding_bag(indices, self.table, mode="sum", per_sample_weights=weights)
        terms = (self.table[indices] * weights[:, :, None]).flatten(1)
        sums = terms.new_zeros(n_rows, self.n_columns)
        return sums.scatter_add_(1, self.columns[indices].flatten(1), terms)


class Smoothing(TypedDict):
    """The fitted T(x). It is stored in pickles, so its keys stay."""

    projection: Projection
    points: FloatArray  # (n_reference, d): the reference rows in the projection's space
    labels: IntArray  # (n_reference,)
    posterior: HostMatrix  # (n_reference, K)
    size: int  # the number of neighbours
    n_pseudo: float
    T: FloatArray  # (K, K)
    by_fold: bool  # see ``SampleOrder.by_fold``


class _LocalCounts(NamedTuple):
    """The two sums of the module's equation, for each row's own label. Both are (n, m)."""

    with_label: FloatArray
    total: FloatArray

    def shrink(self, towards: FloatArray, n_pseudo: float) -> FloatArray:
        return (self.with_label + n_pseudo * towards) / (self.total + n_pseudo)


def _posterior_table(posterior: ClassPosterior) -> HostMatrix:
    table = posterior.candidates.to_matrix(posterior.proba)
    if is_sparse(table):
        # Most classes have next to no chance, but would cost as much to sum.
        table.data[table.data < NEGLIGIBLE_POSTERIOR] = 0
        table.eliminate_zeros()
    return table


class _LocalCounter:
    def __init__(self, reference_posterior: HostMatrix, reference_labels: IntArray) -> None:
        self.posterior = reference_posterior
        self.labels = place(reference_labels, current_context().device)
        self.sums = kernel_sums(self.posterior)

    def count(
        self, neighbors: Array, labels: IntArray, candidates: CandidateClasses
    ) -> _LocalCounts:
        def count_block(block: slice) -> FloatArray:
            has_label = self.labels[neighbors[block]] == place_like(
                labels[block, None], self.labels
            )
            counts = [self.sums(neighbors[block], has_label), self.sums(neighbors[block])]
            if (classes := candidates[block].indices) is not None:
                counts = [take_columns(sums, place_like(classes, sums)) for sums in counts]
            return np.array([to_host(sums) for sums in counts])

        blocks = device_blocks(len(labels), self.sums.row_size(neighbors.shape[1]))
        return _LocalCounts(*np.concatenate(map_blocks(count_block, blocks), axis=1))


def _choose_pseudo_count(
    counts: _LocalCounts, towards: FloatArray, class_proba: FloatArray
) -> float:
    """Maximise the likelihood of the labels. That is fair, as no row counts for its own matrix."""
    log_likelihoods = []
    for n_pseudo in SMOOTHING_PSEUDO_ROWS:
        label_proba = (class_proba * counts.shrink(towards, n_pseudo)).sum(axis=1)
        log_likelihoods.append(np.log(label_proba).sum(dtype=float))
    return SMOOTHING_PSEUDO_ROWS[int(np.argmax(log_likelihoods))]


def _neighbors_in_blocks(
    index: NeighborIndex,
    projection: Projection,
    X: Matrix,
    rows: IntArray,
    left_out: IntArray | None,
) -> Iterator[tuple[slice, Array]]:
    for block in progress(row_blocks(len(rows), 1, _ROWS_PER_BLOCK), "Local matrices"):
        with no_progress():
            points = search_points(project(X, projection, rows[block]), index.metric)
            neighbors = index.query(points, None if left_out is None else left_out[block])
        yield block, neighbors


def fit_smoothing(
    X: Matrix,
    order: SampleOrder,
    posterior: ClassPosterior,
    transition: FloatArray,
    *,
    points: Matrix,
    projection: Projection,
    n_neighbors: int,
    algorithm: str,
    rng: np.random.Generator,
) -> tuple[Smoothing, FloatArray] | None:
    """Return the model, and the (n, m) columns ``T(x_i)[c, label_i]``; or None if T is constant.

    ``points`` holds the first rows of ``order`` in the projection's space: the reference rows.
    """
    n_reference = points.shape[0]
    reference, labels = posterior[:n_reference], order.labels[:n_reference]
    index = NeighborIndex.build(
        points, n_neighbors, projection["metric"], algorithm, rng, by_fold=order.by_fold
    )
    neighbors = index.query_own_points()
    columns = global_columns(transition, order.labels, posterior.candidates).copy()
    towards = global_columns(transition, labels, reference.candidates)

    # EM on the reference rows.
    updated = reference
    for step in progress(range(SMOOTHING_STEPS), "Local noise"):
        counter = _LocalCounter(_posterior_table(updated), labels)
        counts = counter.count(neighbors, labels, reference.candidates)
        if step == 0:
            n_pseudo = _choose_pseudo_count(counts, towards, reference.class_proba)
            if n_pseudo == SMOOTHING_PSEUDO_ROWS[-1]:
                return None
        columns[:n_reference] = counts.shrink(towards, n_pseudo)
        updated = reference.with_local_columns(columns[:n_reference], transition, labels)
    del neighbors

    # The other rows, in X's order, so that a memmap is read through once.
    positions = n_reference + np.argsort(order.indices[n_reference:])
    others = order.select(positions, n_reference)
    for block, found in _neighbors_in_blocks(index, projection, X, others.indices, others.left_out):
        rows = positions[block]
        counts = counter.count(found, order.labels[rows], posterior.candidates[rows])
        columns[rows] = counts.shrink(columns[rows], n_pseudo)

    model = Smoothing(
        projection=projection,
        points=to_host(points),
        labels=labels,
        posterior=counter.posterior,
        size=n_neighbors,
        n_pseudo=n_pseudo,
        T=transition,
        by_fold=order.by_fold,
    )
    return model, columns


def _stored_neighbors(
    model: Smoothing, X: Matrix, left_out: IntArray | None
) -> Iterator[tuple[slice, Array]]:
    n_rows, projection = X.shape[0], model["projection"]
    index = NeighborIndex.build(
        model["points"],
        model["size"],
        projection["metric"],
        "auto",
        np.random.default_rng(0),  # so that every call gives the same answer
        n_queries=min(n_rows, _ROWS_PER_BLOCK),
        by_fold=model["by_fold"] and left_out is not None,
    )
    return _neighbors_in_blocks(index, projection, X, np.arange(n_rows), left_out)


def predict_smoothed(model: Smoothing, X: Matrix, left_out: IntArray | None) -> FloatArray:
    """Return the (n, K, K) matrices, each made without the reference row in ``left_out``."""
    transition = model["T"]
    # Each reference row's (K, K) counts, flattened: its posterior, in the column of its label.
    entries = sp.coo_array(model["posterior"])
    cells = entries.col.astype(np.int64) * len(transition) + model["labels"][entries.row]
    shape = len(model["labels"]), transition.size
    sums = kernel_sums(sp.csr_array((entries.data, (entries.row, cells)), shape=shape))

    def smooth_into(out: FloatArray, neighbors: Array) -> None:
        def fill(block: slice) -> None:
            counts = to_host(sums(neighbors[block])).reshape(-1, *transition.shape)
            out[block] = normalize_rows(counts + model["n_pseudo"] * transition)

        map_blocks(fill, device_blocks(len(neighbors), sums.row_size(neighbors.shape[1])))

    matrices = np.empty((X.shape[0], *transition.shape))
    for block, found in _stored_neighbors(model, X, left_out):
        smooth_into(matrices[block], found)
    return matrices


def smoothed_columns(
    model: Smoothing,
    X: Matrix,
    labels: IntArray,
    left_out: IntArray | None,
    candidates: CandidateClasses,
) -> FloatArray:
    """Return the (n, m) ``T(x_i)[c, labels[i]]``, for the candidate classes c."""
    counter = _LocalCounter(model["posterior"], model["labels"])
    columns = global_columns(model["T"], labels, candidates).copy()
    for block, found in _stored_neighbors(model, X, left_out):
        counts = counter.count(found, labels[block], candidates[block])
        columns[block] = counts.shrink(columns[block], model["n_pseudo"])
    return columns


def smoothed_label_proba(model: Smoothing, X: Matrix, class_proba: FloatArray) -> FloatArray:
    """Return the (n, K) ``p_i @ T(x_i)``. With ``r[c] = p[c] / (Σ_j w_j q_j[c] + a)``, that is::

    (p @ T(x))[l] = Σ_j w_j (q_j · r) [label_j = l] + a (r @ T)[l]
    """
    posterior, n_pseudo = sp.csr_array(model["posterior"]), model["n_pseudo"]
    n_classes = posterior.shape[1]

    def through_neighbors(neighbors: IntArray, proba: FloatArray) -> FloatArray:
        # One entry for each row, each of its neighbours, and each class that this may have.
        entries = posterior[neighbors.ravel()].tocoo()
        rows, ranks = np.divmod(entries.row, neighbors.shape[1])
        counts = entries.data * rank_weights(neighbors.shape[1])[ranks]
        labels = model["labels"][neighbors[rows, ranks]]

        totals = sp.coo_array((counts, (rows, entries.col)), proba.shape).toarray()
        ratios = proba / (totals + n_pseudo)
        local = sp.coo_array((counts * ratios[rows, entries.col], (rows, labels)), proba.shape)
        return normalize_rows(local.toarray() + n_pseudo * ratios @ model["T"])

    label_proba = np.empty_like(class_proba)
    row_size = n_classes + model["size"] * (1 + posterior.nnz // posterior.shape[0])
    for block, found in _stored_neighbors(model, X, None):
        proba, out = class_proba[block], label_proba[block]
        for part in row_blocks(len(proba), row_size):
            out[part] = through_neighbors(to_host(found[part]), proba[part])
    return label_proba
