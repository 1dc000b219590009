"""Balancing the true classes, whose sizes the labels show only through the noise."""

import numpy as np

from .._utils.typing import FloatArray, IntArray

_EM_STEPS = 200
_MIN_SHARE_OF_LABEL = 0.02  # which bounds the weight of a class that seems to be all noise


def balanced_class_weights(
    labels: IntArray, sample_weight: FloatArray, transition: FloatArray
) -> FloatArray:
    """Return 1 / p, for the class shares p under which the labels' shares are likeliest.

    EM solves ``p T = label shares`` with no share below 0, which T's inverse would not ensure.
    """
    label_shares = np.bincount(labels, sample_weight) / sample_weight.sum()
    shares = np.full(len(transition), 1 / len(transition))
    for _ in range(_EM_STEPS):
        shares *= transition @ (label_shares / (shares @ transition + 1e-12))
    return 1 / np.maximum(shares, _MIN_SHARE_OF_LABEL * label_shares + 1e-12)
