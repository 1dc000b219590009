"""What the scorers learn: for each reference row, an estimate of its one-hot true class."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from .._labels.matrices import invert_transition
from .._utils.arrays import place_like, to_host
from .._utils.typing import Array, FloatArray

# The damping of T's inverse in the scorers' targets. Checked by the benchmark defaults.py: an exact
# inverse of an uncertain T magnifies its errors.
TARGET_DAMPING = 0.03


@dataclass(frozen=True)
class Targets:
    """Reference row i has the target ``class_shares + table[codes[i]]``.

    A code is a label or a predicted class. Code K marks a masked label, whose row of the table is
    zero. One more code K follows the last reference row, so that the index -1 is masked too.
    """

    codes: Array  # (n_reference + 1,)
    table: Array  # (K + 1, K): each code's centred target
    class_shares: Array  # (K,): the mean target
    table_mean: Array  # (K,): the mean of table[codes] over the reference rows, which is near 0
    training_share: float  # of the rows that are not masked
    is_hard: bool  # whether the codes are taken for the true classes

    @property
    def n_classes(self) -> int:
        return len(self.class_shares)


def unmixed_targets(
    labels: Array, transition: FloatArray, training_mask: Array | None = None
) -> Targets:
    """Give a row with label j row j of T's damped inverse, which undoes the noise on average."""
    by_code = invert_transition(transition, TARGET_DAMPING)
    return _make_targets(labels, by_code, training_mask=training_mask, is_hard=False)


def hard_targets(classes: Array, n_classes: int, class_sizes: FloatArray | None = None) -> Targets:
    """Give each row its one-hot class, weighted so that the classes have ``class_sizes``.

    Among classes that are much alike, a linear score favours the largest. Without the weights,
    each round of self-training would give it more of the others' rows.
    """
    return _make_targets(classes, np.eye(n_classes), sizes=class_sizes, is_hard=True)


def _make_targets(
    codes: Array,
    by_code: FloatArray,
    *,
    is_hard: bool,
    sizes: FloatArray | None = None,
    training_mask: Array | None = None,
) -> Targets:
    """Centre the (K, K) targets ``by_code``, and weight them so that the codes have ``sizes``.

    By default those are the sizes before masking. Code j gets the weight::

        (training_share * sizes[j] + 1) / (the unmasked rows with code j + 1)
    """
    xp = array_namespace(codes)
    n_rows, n_classes = len(codes), len(by_code)
    masked_code = n_classes
    if sizes is None:
        sizes = to_host(xp.bincount(codes, minlength=n_classes))
    class_shares = sizes @ by_code / n_rows

    if training_mask is not None:
        codes = xp.where(training_mask, codes, masked_code)
    counts = to_host(xp.bincount(codes, minlength=n_classes + 1))
    code_shares = counts / n_rows
    training_share = 1 - code_shares[masked_code]
    weights = (sizes * training_share + 1) / (counts[:masked_code] + 1)
    table = np.vstack([by_code * weights[:, None] - class_shares, np.zeros(n_classes)])
    return Targets(
        codes=xp.concat([codes, place_like(np.array([masked_code]), codes)]),
        table=place_like(table, codes),
        class_shares=place_like(class_shares, codes),
        table_mean=place_like(code_shares @ table, codes),
        training_share=float(training_share),
        is_hard=is_hard,
    )


def log_score(shares: Array, floor: float) -> Array:
    """Turn estimated class shares, which may be negative, into ``log(max(shares, 0) + floor)``."""
    return array_namespace(shares).log(shares.clip(0) + floor)
