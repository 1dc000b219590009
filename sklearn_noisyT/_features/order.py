"""The order in which a fit sees its rows, and which rows each may learn from."""

from dataclasses import dataclass

import numpy as np

from .._labels import NO_LABEL
from .._utils.typing import ArrayT, BoolArray, IntArray
from .duplicates import merge_groups

NO_INDEX = -1
# The folds in which a model is cross-fitted, and in which self-training keeps a row's label from
# coming back to it. By judgement: the usual number.
N_FOLDS = 5


def fold_numbers(left_out: ArrayT) -> ArrayT:
    """Return each row's fold. The rows are shuffled, and each shares its representative's."""
    return left_out % N_FOLDS


@dataclass(frozen=True)
class SampleOrder:
    """The rows of a fit, shuffled, with the representatives first.

    Rows may share one act of labelling: copies, near-copies, or one of the user's ``label_groups``.
    Most rows have an act of their own. One labelled row represents each act, and only
    representatives are learnt from. Each row is scored with its own representative left out.

    With the user's ``groups``, all of that representative's fold is left out, and a group lies
    within one fold.

    The class scores are made in this order, and an index into it is called a position.
    """

    indices: IntArray  # (n,): each position's row of X
    labels: IntArray  # (n,): from 0 to K - 1, or NO_LABEL
    left_out: IntArray  # (n,): the position of the row's representative, or NO_INDEX
    acts: IntArray  # (n,): a number that the rows of one act of labelling share
    copies: IntArray  # (n,): a number that the row shares with its copies alone
    is_tied: BoolArray  # (n,): whether the row equals another without being its copy
    n_representatives: int
    n_classes: int
    groups: IntArray | None = None  # (n,): the user's, joined wherever they share an act

    @classmethod
    def of_new_rows(
        cls, labels: IntArray, left_out: IntArray, n_reference: int, n_classes: int, by_fold: bool
    ) -> "SampleOrder":
        """They keep their own order, and no two belong together."""
        positions = np.arange(len(labels))
        return cls(
            indices=positions,
            labels=labels,
            left_out=left_out,
            acts=positions,
            copies=positions,
            is_tied=np.zeros(len(labels), dtype=bool),
            n_representatives=n_reference,
            n_classes=n_classes,
            groups=positions if by_fold else None,
        )

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def by_fold(self) -> bool:
        """Whether ``left_out`` stands for its whole fold."""
        return self.groups is not None

    @property
    def representative_labels(self) -> IntArray:
        return self.labels[: self.n_representatives]

    def select(
        self, positions: IntArray | slice, n_representatives: int | None = None
    ) -> "SampleOrder":
        """Keep some rows. With ``n_representatives``, only so many of all are learnt from."""
        n_kept = self.n_representatives if n_representatives is None else n_representatives
        left_out = self.left_out[positions]
        stand_in = fold_numbers(left_out) if self.by_fold else NO_INDEX
        return SampleOrder(
            indices=self.indices[positions],
            labels=self.labels[positions],
            left_out=np.where(left_out < n_kept, left_out, stand_in),
            acts=self.acts[positions],
            copies=self.copies[positions],
            is_tied=self.is_tied[positions],
            n_representatives=n_kept,
            n_classes=self.n_classes,
            groups=None if self.groups is None else self.groups[positions],
        )

    def representatives(self) -> IntArray:
        """Return the position of each row's representative, or ``NO_INDEX`` if it has none."""
        has_one = (self.left_out != NO_INDEX) & (self.acts[self.left_out] == self.acts)
        return np.where(has_one, self.left_out, NO_INDEX)

    def draw_representatives(self, size: int, rng: np.random.Generator) -> IntArray:
        """Return random positions, in an order that keeps the folds if they matter."""
        if not self.by_fold:
            return rng.choice(self.n_representatives, size, replace=False)
        n_turns, n_drawn = self.n_representatives // N_FOLDS, max(size // N_FOLDS, 1)
        turns = rng.choice(n_turns, n_drawn, replace=False)
        return (N_FOLDS * turns[:, None] + np.arange(N_FOLDS)).ravel()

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
    copies: IntArray,
    is_tied: BoolArray,
    acts: IntArray,
    groups: IntArray | None,
    rng: np.random.Generator,
) -> SampleOrder:
    """Choose each act's representative at random, and shuffle the rows. All arrays are (n,)."""
    # Shuffled, so that a set sorted by class breaks no ties in that class's favour.
    shuffled = rng.permutation(len(labels))
    labeled = shuffled[labels[shuffled] != NO_LABEL]
    first_of_act = np.unique(acts[labeled], return_index=True)[1]
    representatives = labeled[np.sort(first_of_act)]
    if len(representatives) < 3:
        raise ValueError(
            "At least 3 independently labelled rows are needed, but copies and label_groups "
            f"aside there are {len(representatives)} (n_samples = {len(labels)})."
        )

    left_out_of_act = np.full(acts.max() + 1, NO_INDEX)
    if groups is not None:
        groups = merge_groups(acts, groups)
        folds = _deal_groups(groups, representatives, rng)
        representatives = _in_turns(representatives, folds[representatives])
        left_out_of_act[acts] = folds  # each of the first positions stands for its fold
    left_out_of_act[acts[representatives]] = np.arange(len(representatives))
    indices = np.concatenate([representatives, shuffled[~np.isin(shuffled, representatives)]])
    return SampleOrder(
        indices=indices,
        labels=labels[indices],
        left_out=left_out_of_act[acts[indices]],
        acts=acts[indices],
        copies=copies[indices],
        is_tied=is_tied[indices],
        n_representatives=len(representatives),
        n_classes=n_classes,
        groups=None if groups is None else groups[indices],
    )


def _deal_groups(groups: IntArray, representatives: IntArray, rng: np.random.Generator) -> IntArray:
    """Return each row's fold. The largest groups go first, each to the fold that is smallest."""
    sizes = np.bincount(groups[representatives], minlength=groups.max() + 1)
    if (n_groups := np.count_nonzero(sizes)) < N_FOLDS:
        raise ValueError(
            f"groups must have at least {N_FOLDS} values among the labelled rows, but has "
            f"{n_groups}. Groups that share a copy or a label group count as one."
        )
    fold_of_group, fold_sizes = np.empty(len(sizes), dtype=int), [0] * N_FOLDS
    for group in np.lexsort((rng.random(len(sizes)), -sizes)).tolist():
        fold_of_group[group] = fold = fold_sizes.index(min(fold_sizes))
        fold_sizes[fold] += int(sizes[group])
    return fold_of_group[groups]


def _in_turns(rows: IntArray, folds: IntArray) -> IntArray:
    """Take a row of each fold in turn, as ``fold_numbers`` expects, until one has none left."""
    by_fold = [rows[folds == fold] for fold in range(N_FOLDS)]
    n_turns = min(map(len, by_fold))
    return np.column_stack([part[:n_turns] for part in by_fold]).ravel()
