"""Finding equal rows, and telling copies from rows that only happen to be equal."""

import math

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace

from .._utils import constants
from .._utils.algebra import squared_norms, unit_rows
from .._utils.arrays import cast, cast_to_float, is_sparse, place_like, to_host
from .._utils.blocks import input_blocks, map_blocks
from .._utils.typing import Array, BoolArray, IntArray, Matrix
from .._utils.validation.labels import NO_LABEL


def _as_integers(values: Array) -> Array:
    """Return the bits of each value as an int64."""
    xp = array_namespace(values)
    floats = cast_to_float(values) + 0.0  # -0.0 becomes 0.0
    if floats.dtype.itemsize == 4:
        return cast(floats.view(xp.int32), "int64")
    bits = floats.view(xp.int64)
    # A whole number's low bits are zero, and a product would shift its high ones out.
    return bits + (bits >> 32)


def hash_rows(X: Matrix) -> IntArray:
    """Hash each row to 64 bits, in integer arithmetic: BLAS can round equal rows differently.

    The names of checkpoints depend on these values, so they must never change.
    """
    width = math.prod(X.shape[1:])
    odd_factors = np.random.default_rng(0).integers(2**62, size=width) * 2 + 1

    def hash_block(block: slice) -> IntArray:
        rows = X[block]
        if is_sparse(rows):
            bits = sp.csr_array((_as_integers(rows.data), rows.indices, rows.indptr), rows.shape)
            return bits @ odd_factors
        bits = _as_integers(rows.reshape(len(rows), -1))
        return to_host((bits * place_like(odd_factors, rows)).sum(axis=1))

    blocks = input_blocks(X, X.shape[0], 1 if is_sparse(X) else width, 2**17)
    return np.concatenate(map_blocks(hash_block, blocks))


def are_copies(row_keys: IntArray, labels: IntArray, n_classes: int) -> bool:
    """Tell copied rows from equal rows that were each labelled afresh, as in categorical data.

    ``row_keys`` numbers the distinct rows from 0. The answer holds for the whole data set.
    """
    is_labeled = labels != NO_LABEL
    row_keys, labels = row_keys[is_labeled], labels[is_labeled]
    sizes = np.bincount(row_keys)
    is_repeated = sizes > 1
    min_distinct = min(
        constants.COPY_DISTINCT_ROWS_PER_CLASS * n_classes,
        constants.COPY_DISTINCT_SHARE * len(labels),
    )
    if not is_repeated.any() or np.count_nonzero(sizes) < min_distinct:
        return False
    key_label_pairs = np.unique(row_keys * n_classes + labels)
    n_distinct_labels = np.bincount(key_label_pairs // n_classes)
    return bool(np.mean(n_distinct_labels[is_repeated] == 1) >= constants.COPY_AGREEMENT)


def linked_groups(starts: IntArray, ends: IntArray, n_nodes: int) -> IntArray:
    """Number the connected components of the graph with these edges."""
    from scipy.sparse.csgraph import connected_components

    links = sp.coo_array((np.ones(len(starts)), (starts, ends)), shape=(n_nodes, n_nodes))
    return connected_components(links, directed=False)[1]


def merge_groups(first: IntArray, second: IntArray) -> IntArray:
    """Join the groups that either numbering of the rows joins."""
    n_rows = len(first)
    return linked_groups(first, second + n_rows, 2 * n_rows)[first]


def break_ties(points: Matrix, is_tied: BoolArray, metric: str, rng: np.random.Generator) -> None:
    """Move equal rows a little apart, in place, or all would share the same few neighbours."""
    if not is_tied.any():
        return
    if is_sparse(points):
        _break_sparse_ties(points, is_tied, metric, rng)
        return
    typical_coordinate = float((points[:10_000] ** 2).mean()) ** 0.5 or 1.0
    tied = place_like(is_tied, points)
    before = points[tied]
    noise = place_like(rng.standard_normal(before.shape, dtype=np.float32), points)
    after = before + constants.TIE_JITTER * typical_coordinate * noise
    if metric == "cosine":
        # Lengths are kept: by inner product, the longest row would be everybody's neighbour.
        after = unit_rows(after) * squared_norms(before)[:, None] ** 0.5
    points[tied] = after


def _break_sparse_ties(
    points: sp.csr_array, is_tied: BoolArray, metric: str, rng: np.random.Generator
) -> None:
    row_sizes = np.diff(points.indptr)
    is_tied_entry = np.repeat(is_tied, row_sizes)
    points.data[is_tied_entry] *= rng.normal(1, constants.TIE_JITTER, is_tied_entry.sum())
    if metric == "cosine":
        lengths = np.sqrt(squared_norms(points))
        points.data /= np.repeat(lengths + (lengths == 0), row_sizes)
