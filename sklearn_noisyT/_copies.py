"""Which rows may vouch for which: copies of one labelled row count once."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ._algebra import squared_norms, unit_rows
from ._backend import cast, like, namespace, to_host
from ._checks.labels import NO_LABEL
from ._parallel import Workers

NOBODY = -1
_UNANIMOUS_SHARE = 0.9
_NUDGE = 0.03


@dataclass(frozen=True)
class Arrangement:
    """The rows of a fit, shuffled, with the witnesses first.

    A witness is the one labelled row that speaks for its group. Only witnesses are evidence about
    other rows, and a row is never judged by its own group's witness, its ``owner``.
    """

    order: np.ndarray
    labels: np.ndarray
    owner: np.ndarray
    tied: np.ndarray
    n_witnesses: int
    n_classes: int

    @property
    def witness_labels(self) -> np.ndarray:
        return self.labels[: self.n_witnesses]

    def select(self, positions: np.ndarray | slice, n_witnesses: int) -> "Arrangement":
        """Keep some rows, with only the first ``n_witnesses`` of all as witnesses."""
        owner = self.owner[positions]
        return Arrangement(
            self.order[positions],
            self.labels[positions],
            np.where(owner < n_witnesses, owner, NOBODY),
            self.tied[positions],
            n_witnesses,
            self.n_classes,
        )

    def positions(self) -> np.ndarray:
        """Where each of the caller's rows stands in this order."""
        return self.restore(np.arange(len(self.order)))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put per-row values back into the caller's order."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def fingerprints(X: Any, workers: Workers) -> np.ndarray:
    """Hash each row to 64 bits, in integer arithmetic: BLAS can round equal rows differently."""
    width = math.prod(X.shape[1:])
    keys = np.random.default_rng(0).integers(2**62, size=width) * 2 + 1

    def mixed_bits(values: Any) -> Any:
        xp = namespace(values)
        wide = values.dtype.itemsize > 4
        floats = cast(values, "float64" if wide else "float32") + 0.0  # -0.0 becomes 0.0
        bits = cast(floats.view(xp.int64 if wide else xp.int32), "int64")
        return bits + (bits >> 32) if wide else bits

    def fingerprint(block: slice) -> np.ndarray:
        rows = X[block]
        if sp.issparse(rows):
            bits = sp.csr_array((mixed_bits(rows.data), rows.indices, rows.indptr), rows.shape)
            return bits @ keys
        return to_host((mixed_bits(rows.reshape(len(rows), -1)) * like(keys, rows)).sum(axis=1))

    blocks = workers.reading(X).blocks(X.shape[0], 1 if sp.issparse(X) else width, 2**17)
    return np.concatenate(workers.map(fingerprint, blocks))


def _are_copies(identity: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Tell copied rows from equal rows that were each labelled afresh, as in categorical data."""
    labelled = labels != NO_LABEL
    identity, labels = identity[labelled], labels[labelled]
    sizes = np.bincount(identity)
    n_distinct = np.count_nonzero(sizes)
    if not (sizes > 1).any() or n_distinct < min(50 * n_classes, len(labels) / 10):
        return False
    distinct_labels = np.bincount(np.unique(identity * n_classes + labels) // n_classes)
    return bool(np.mean(distinct_labels[sizes > 1] == 1) >= _UNANIMOUS_SHARE)


def _merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join the groups that either numbering joins."""
    from scipy.sparse.csgraph import connected_components

    n_rows = len(first)
    links = sp.coo_array((np.ones(n_rows), (first, second + n_rows)), shape=(2 * n_rows,) * 2)
    return connected_components(links, directed=False)[1][first]


def arrange(
    labels: np.ndarray,
    n_classes: int,
    identity: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> Arrangement:
    """Choose the witnesses, given a number that equal rows share, and the user's label groups."""
    n_rows = len(labels)
    identity = np.unique(identity, return_inverse=True)[1]
    tied = np.bincount(identity)[identity] > 1
    if _are_copies(identity, labels, n_classes):
        groups = identity if groups is None else _merge(identity, groups)
        tied[:] = False
    elif groups is None:
        groups = np.arange(n_rows)

    # Shuffled, so that a set sorted by class breaks no ties in that class's favour.
    shuffled = rng.permutation(n_rows)
    labelled = shuffled[labels[shuffled] != NO_LABEL]
    witnesses = labelled[np.sort(np.unique(groups[labelled], return_index=True)[1])]
    if len(witnesses) < 3:
        raise ValueError(
            "At least 3 independently labelled rows are needed, but copies and label_groups "
            f"aside there are {len(witnesses)} (n_samples = {n_rows})."
        )
    order = np.concatenate([witnesses, shuffled[~np.isin(shuffled, witnesses)]])
    witness_of_group = np.full(groups.max() + 1, NOBODY)
    witness_of_group[groups[witnesses]] = np.arange(len(witnesses))
    owner = witness_of_group[groups[order]]
    return Arrangement(order, labels[order], owner, tied[order], len(witnesses), n_classes)


def break_ties(points: Any, tied: np.ndarray, metric: str, rng: np.random.Generator) -> None:
    """Nudge equal rows apart in place, or all would share the same few neighbours."""
    if not tied.any():
        return
    if sp.issparse(points):
        entries = np.repeat(tied, np.diff(points.indptr))
        points.data[entries] *= rng.normal(1, _NUDGE, entries.sum())
        if metric == "cosine":
            lengths = np.sqrt(squared_norms(points))
            points.data /= np.repeat(lengths + (lengths == 0), np.diff(points.indptr))
        return
    size = _NUDGE * (float((points[:10_000] ** 2).mean()) ** 0.5 or 1.0)
    before = points[like(tied, points)]
    after = before + size * like(rng.standard_normal(before.shape, dtype=np.float32), points)
    if metric == "cosine":
        # Lengths are kept: by inner product, the longest row would be everybody's neighbour.
        after = unit_rows(after) * squared_norms(before)[:, None] ** 0.5
    points[like(tied, points)] = after
