"""Finding equal rows, and telling copies from rows that only happen to be equal."""

import math

import joblib
import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace

from .._labels import NO_LABEL
from .._utils.algebra import squared_norms, unit_rows
from .._utils.arrays import cast, exact_floats, is_sparse, place_like, to_host
from .._utils.blocks import device_blocks, map_blocks, read_columns
from .._utils.typing import Array, ArrayLike, BoolArray, FloatArray, IntArray, Matrix, RowFunction

# Equal rows are copies if chance would give them fewer twins than this. By judgement: far below 1,
# as that chance is computed as if the columns were independent.
COPY_MAX_CHANCE = 1e-3
# Other equal rows are copies if this share of their groups has one label. By judgement: rows that
# were each labelled afresh disagree more often, unless there is next to no noise.
COPY_AGREEMENT = 0.9
# They are not copies if there are fewer distinct rows than this many a class, and than this share
# of all rows. By judgement: so few distinct rows are categorical data.
COPY_DISTINCT_ROWS_PER_CLASS = 50
COPY_DISTINCT_SHARE = 0.1
# The random displacement of equal rows that are no copies, relative to a typical coordinate. By
# judgement: above the rounding of the approximate search, and far below any real distance.
TIE_JITTER = 0.03
_CHANCE_ROWS, _CHANCE_COLUMNS = 10_000, 64


def _as_integers(values: Array) -> Array:
    """Return the bits of each value as an int64."""
    floats = exact_floats(values) + 0.0  # -0.0 becomes 0.0
    xp = array_namespace(floats)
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
        return to_host((bits * place_like(odd_factors, bits)).sum(axis=1))

    blocks = device_blocks(X.shape[0], 1 if is_sparse(X) else width, 2**17)
    return np.concatenate(map_blocks(hash_block, blocks))


def hash_entries(entries: ArrayLike) -> IntArray:
    """Hash each entry of a list, a Series or an array that need not hold numbers, such as texts."""
    if is_sparse(entries) or (isinstance(entries, np.ndarray) and entries.dtype.kind == "f"):
        return hash_rows(entries)
    rows = entries.tolist() if isinstance(entries, np.ndarray) else entries
    return np.array([int(joblib.hash(row)[:15], 16) for row in rows], dtype=np.int64)


def find_copies(
    row_keys: IntArray, labels: IntArray, n_classes: int, log_chance: RowFunction | None
) -> BoolArray:
    """Tell copied rows from equal rows that were each labelled afresh, as in categorical data.

    ``row_keys`` numbers the distinct rows from 0, and the result has an entry for each number.
    ``log_chance`` gives, for some rows, the log of the chance that another has the same values.
    """
    is_labeled = labels != NO_LABEL
    sizes = np.bincount(row_keys[is_labeled], minlength=row_keys.max() + 1)
    first_rows = np.unique(row_keys, return_index=True)[1]
    is_repeated = np.bincount(row_keys) > 1
    is_copy = np.zeros(len(sizes), dtype=bool)
    min_distinct = min(
        COPY_DISTINCT_ROWS_PER_CLASS * n_classes,
        COPY_DISTINCT_SHARE * is_labeled.sum(),
    )
    if not is_repeated.any() or np.count_nonzero(sizes) < min_distinct:
        return is_copy

    if log_chance is not None:
        log_expected_twins = log_chance(first_rows[is_repeated]) + np.log(len(labels))
        is_copy[is_repeated] = log_expected_twins < np.log(COPY_MAX_CHANCE)

    # The others may be equal by chance, and only their labels, taken together, can tell.
    key_label_pairs = np.unique(row_keys[is_labeled] * n_classes + labels[is_labeled])
    n_distinct_labels = np.bincount(key_label_pairs // n_classes, minlength=len(sizes))
    is_tested = (sizes > 1) & ~is_copy
    if is_tested.any() and np.mean(n_distinct_labels[is_tested] == 1) >= COPY_AGREEMENT:
        return is_repeated
    return is_copy


def number_copies(
    row_keys: IntArray, labels: IntArray, n_classes: int, log_chance: RowFunction | None
) -> tuple[IntArray, BoolArray]:
    """Return a number that each row shares with its copies alone, and whether it has another equal.

    Equal rows share a value of ``row_keys``. ``log_chance`` is that of ``find_copies``.
    """
    row_keys, rows = np.unique(row_keys, return_inverse=True)[1], np.arange(len(labels))
    is_copy = find_copies(row_keys, labels, n_classes, log_chance)[row_keys]
    is_tied = has_twin(row_keys) & ~is_copy
    if not is_copy.any():
        return rows, is_tied
    return np.unique(np.where(is_copy, row_keys, len(rows) + rows), return_inverse=True)[1], is_tied


def log_chance_of_equality(X: Matrix, rows: IntArray) -> FloatArray:
    """Return ``Σ_j log(the share of rows with this row's value in column j)``, for some columns."""
    n_rows, n_columns = X.shape
    columns = np.arange(0, n_columns, n_columns // _CHANCE_COLUMNS + 1)
    sample = read_columns(X, np.arange(0, n_rows, n_rows // _CHANCE_ROWS + 1), columns)
    log_chances = np.zeros(len(rows))
    for known, values in zip(np.sort(sample.T), read_columns(X, rows, columns).T, strict=True):
        counts = np.searchsorted(known, values, "right") - np.searchsorted(known, values, "left")
        log_chances += np.log(np.maximum(counts, 1) / len(known))
    return log_chances


def has_twin(row_keys: IntArray) -> BoolArray:
    """Mark the rows whose key another row has too."""
    _, inverse, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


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
    """Move equal rows a little apart, in place, or all would share the same few neighbours.

    Only the published method needs this, as it counts on two neighbours a row.
    """
    if not is_tied.any():
        return
    if is_sparse(points):
        _break_sparse_ties(points, is_tied, metric, rng)
        return
    typical_coordinate = float((points[:10_000] ** 2).mean()) ** 0.5 or 1.0
    tied = place_like(is_tied, points)
    before = points[tied]
    noise = place_like(rng.standard_normal(before.shape, dtype=np.float32), points)
    after = before + TIE_JITTER * typical_coordinate * noise
    if metric == "cosine":
        # Lengths are kept: by inner product, the longest row would be everybody's neighbour.
        after = unit_rows(after) * squared_norms(before)[:, None] ** 0.5
    points[tied] = after


def _break_sparse_ties(
    points: sp.csr_array, is_tied: BoolArray, metric: str, rng: np.random.Generator
) -> None:
    row_sizes = np.diff(points.indptr)
    is_tied_entry = np.repeat(is_tied, row_sizes)
    points.data[is_tied_entry] *= rng.normal(1, TIE_JITTER, is_tied_entry.sum())
    if metric == "cosine":
        lengths = np.sqrt(squared_norms(points))
        points.data /= np.repeat(lengths + (lengths == 0), row_sizes)
