"""The order in which a fit sees its rows, and which rows each may learn from."""

from dataclasses import dataclass

import numpy as np

from .._labels import NO_LABEL
from .._utils.typing import BoolArray, IntArray, RowFunction
from .duplicates import find_copies, has_twin, merge_groups

NO_INDEX = -1


@dataclass(frozen=True)
class SampleOrder:
    """The rows of a fit, shuffled, with the group representatives first.

    A group is the rows that share one act of labelling: copies, or one of the user's
    ``label_groups``. Most groups are a single row. One labelled row represents each group, and only
    representatives are learnt from. Each row is scored with its own representative left out.

    The class scores are made in this order, and an index into it is called a position.
    """

    indices: IntArray  # (n,): each position's row of X
    labels: IntArray  # (n,): from 0 to K - 1, or NO_LABEL
    left_out: IntArray  # (n,): the position of the row's representative, or NO_INDEX
    copies: IntArray  # (n,): a number that the row shares with its copies alone
    is_tied: BoolArray  # (n,): whether the row equals another without being its copy
    n_representatives: int
    n_classes: int

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def representative_labels(self) -> IntArray:
        return self.labels[: self.n_representatives]

    def select(
        self, positions: IntArray | slice, n_representatives: int | None = None
    ) -> "SampleOrder":
        """Keep some rows. With ``n_representatives``, only so many of all are learnt from."""
        n_kept = self.n_representatives if n_representatives is None else n_representatives
        left_out = self.left_out[positions]
        return SampleOrder(
            indices=self.indices[positions],
            labels=self.labels[positions],
            left_out=np.where(left_out < n_kept, left_out, NO_INDEX),
            copies=self.copies[positions],
            is_tied=self.is_tied[positions],
            n_representatives=n_kept,
            n_classes=self.n_classes,
        )

    def positions(self) -> IntArray:
        """Return the position of each row of X."""
        return self.restore(np.arange(len(self)))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put per-row values back into the order of X."""
        restored = np.empty_like(values)
        restored[self.indices] = values
        return restored


def order_samples(
    labels: IntArray,
    n_classes: int,
    row_keys: IntArray,
    groups: IntArray | None,
    rng: np.random.Generator,
    log_chance: RowFunction | None = None,
) -> SampleOrder:
    """Choose each group's representative at random, and shuffle the rows.

    Equal rows of X share a value of ``row_keys``. ``groups`` numbers the user's label groups.
    ``log_chance`` is that of ``find_copies``.
    """
    n_rows = len(labels)
    row_keys = np.unique(row_keys, return_inverse=True)[1]
    is_copy = find_copies(row_keys, labels, n_classes, log_chance)[row_keys]
    is_tied = has_twin(row_keys) & ~is_copy
    copies = np.arange(n_rows)
    if is_copy.any():
        copies = np.unique(np.where(is_copy, row_keys, n_rows + copies), return_inverse=True)[1]
    groups = copies if groups is None else merge_groups(copies, groups)

    # Shuffled, so that a set sorted by class breaks no ties in that class's favour.
    shuffled = rng.permutation(n_rows)
    labeled = shuffled[labels[shuffled] != NO_LABEL]
    first_of_group = np.unique(groups[labeled], return_index=True)[1]
    representatives = labeled[np.sort(first_of_group)]
    if len(representatives) < 3:
        raise ValueError(
            "At least 3 independently labelled rows are needed, but copies and label_groups "
            f"aside there are {len(representatives)} (n_samples = {n_rows})."
        )
    others = shuffled[~np.isin(shuffled, representatives)]
    indices = np.concatenate([representatives, others])

    representative_of_group = np.full(groups.max() + 1, NO_INDEX)
    representative_of_group[groups[representatives]] = np.arange(len(representatives))
    return SampleOrder(
        indices=indices,
        labels=labels[indices],
        left_out=representative_of_group[groups[indices]],
        copies=copies[indices],
        is_tied=is_tied[indices],
        n_representatives=len(representatives),
        n_classes=n_classes,
    )
