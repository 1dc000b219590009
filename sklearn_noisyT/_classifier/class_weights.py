"""Balancing the true classes, whose sizes the labels show only through the noise."""

import numpy as np

from .._utils.typing import FloatArray
from .labels import TrainingLabels

_EM_STEPS = 200
_MIN_SHARE_OF_LABEL = 0.02  # which bounds the weight of a class that seems to be all noise


def balanced_class_weights(
    targets: TrainingLabels, sample_weight: FloatArray, transition: FloatArray
) -> FloatArray:
    """Return 1 / p, for the class shares p under which the labels' shares are likeliest.

    EM solves ``p T = label shares`` with no share below 0, which T's inverse would not ensure.
    Verified rows count for their own classes.
    """
    weights = sample_weight / sample_weight.sum()
    known_weights = weights * (0 if targets.is_verified is None else targets.is_verified)
    known_shares = np.bincount(targets.labels, known_weights, len(transition))
    label_shares = np.bincount(targets.labels, weights - known_weights, len(transition))
    shares = np.full(len(transition), 1 / len(transition))
    for _ in range(_EM_STEPS):
        shares *= transition @ (label_shares / (shares @ transition + 1e-12))
        shares += known_shares
    return 1 / np.maximum(shares, _MIN_SHARE_OF_LABEL * label_shares + 1e-12)
