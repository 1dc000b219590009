"""Judging a model by the likelihood of held-out labels, through the noise."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from .._utils.algebra import softmax
from .._utils.typing import FloatArray


class HeldOutFit(NamedTuple):
    loss: float  # the sum of the rows' losses, and the prior
    sharpness: float
    row_losses: FloatArray  # (n,), weighted


def fit_sharpness(logits: FloatArray, columns: FloatArray, sample_weight: FloatArray) -> HeldOutFit:
    """Find the factor s on (n, K) logits that minimises their forward loss::

        log(s)^2 - Σ weight log(softmax(s logits) . columns)

    The first term is a prior. With s free, a strong penalty is not rejected for timid
    probabilities alone.
    """

    def row_losses(log_sharpness: float) -> FloatArray:
        proba = softmax(logits * np.float32(np.exp(log_sharpness)))
        return -sample_weight * np.log((proba * columns).sum(axis=1))

    def loss(log_sharpness: float) -> float:
        return log_sharpness**2 + row_losses(log_sharpness).sum()

    result = minimize_scalar(loss, bounds=(-1, 2.5), options={"xatol": 0.02})
    return HeldOutFit(result.fun, float(np.exp(result.x)), row_losses(result.x))
