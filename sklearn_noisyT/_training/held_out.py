"""Judging a model by the likelihood of held-out labels, through the noise."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from .._utils.algebra import softmax
from .._utils.blocks import map_blocks, row_blocks
from .._utils.execution import on_host
from .._utils.typing import FloatArray

_LOG_SHARPNESS_RANGE = np.array([-1, 2.5])


class HeldOutFit(NamedTuple):
    loss: float  # the sum of the rows' losses, and the prior
    sharpness: float
    row_losses: FloatArray  # (n,), weighted
    offsets: FloatArray | float = 0.0  # (L,): added to each tag's logit after the factor


def fit_sharpness(logits: FloatArray, columns: FloatArray, sample_weight: FloatArray) -> HeldOutFit:
    """Find the factor s on (n, K) logits that minimises their forward loss::

        log(s)^2 - Σ weight log(softmax(s logits) . columns)

    The first term is a prior. With s free, a strong penalty is not rejected for timid
    probabilities alone.
    """
    if columns.ndim == 3:
        return _fit_tag_sharpness(logits, columns, sample_weight)

    blocks = row_blocks(len(logits), logits.shape[1], 2**18) or [slice(0)]

    def row_losses(log_sharpness: float) -> FloatArray:
        def likelihoods(block: slice) -> FloatArray:
            proba = softmax(logits[block] * np.float32(np.exp(log_sharpness)))
            return np.einsum("ij,ij->i", proba, columns[block])

        with on_host():
            parts = map_blocks(likelihoods, blocks)
        return -sample_weight * np.log(np.concatenate(parts))

    def loss(log_sharpness: float) -> float:
        return log_sharpness**2 + row_losses(log_sharpness).sum()

    result = minimize_scalar(loss, bounds=_LOG_SHARPNESS_RANGE, options={"xatol": 0.02})
    return HeldOutFit(result.fun, float(np.exp(result.x)), row_losses(result.x))


def _fit_tag_sharpness(
    logits: FloatArray, columns: FloatArray, sample_weight: FloatArray
) -> HeldOutFit:
    """As ``fit_sharpness``, for (n, L) logits and (n, L, 2) columns.

    A penalty pulls each tag's logits towards their mean, below 0 for most tags, so that few would
    be predicted. So the factor applies around that mean, and each tag gets a shift b::

        p = sigmoid(mean + s (logits - mean) + b),   with the prior |b|^2 / 2
    """
    mean = logits.mean(axis=0)
    centered, weights = logits - mean, sample_weight.astype(np.float32)
    if_absent, gain = columns[..., 0], columns[..., 1] - columns[..., 0]
    units = 1 / np.sqrt(1 + len(logits) * np.append(1, expit(mean) * expit(-mean)))

    def evaluate(parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the rows' losses, and the gradient of their sum."""
        sharpness, shifts = float(np.exp(parameters[0])), parameters[1:].astype(np.float32)
        proba = expit((mean + shifts + sharpness * centered).clip(-15, 15))
        likelihood = if_absent + gain * proba
        slopes = -gain * proba * (1 - proba) / likelihood
        gradient = np.append(sharpness * (weights @ (slopes * centered)).sum(), weights @ slopes)
        return -sample_weight * np.log(likelihood).sum(axis=1), gradient

    precisions = np.append(2, np.ones(len(mean)))

    def loss(scaled: FloatArray) -> tuple[float, FloatArray]:
        parameters = scaled * units
        row_losses, gradient = evaluate(parameters)
        prior = precisions @ parameters**2 / 2
        return prior + row_losses.sum(), (gradient + precisions * parameters) * units

    bounds = [tuple(_LOG_SHARPNESS_RANGE / units[0]), *[(None, None)] * len(mean)]
    result = minimize(loss, 0 * units, jac=True, bounds=bounds, options={"ftol": 1e-6})
    parameters = result.x * units
    sharpness = float(np.exp(parameters[0]))
    offsets = parameters[1:] + (1 - sharpness) * mean
    return HeldOutFit(result.fun, sharpness, evaluate(parameters)[0], offsets)
