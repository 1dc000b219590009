"""Each item's prior from its class scores, weighted by how well they predict the votes."""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax, logsumexp

from ..._utils import constants
from ..._utils.typing import FloatArray


def calibrate_prior(scores: FloatArray, log_likelihood: FloatArray) -> FloatArray:
    """Return the (n, K) ``log softmax(w scores + b)`` under which the votes are likeliest.

    With that prior p and the posterior q, the gradient in an item's logits is ``q - p``. The weight
    w is at least 0, and useless scores get next to none.
    """
    n_items, n_classes = scores.shape
    scores = scores - scores.mean(axis=0)
    precisions = np.repeat([constants.WEIGHT_PRECISION, constants.BIAS_PRECISION], [1, n_classes])

    def log_prior(parameters: FloatArray) -> FloatArray:
        return log_softmax(parameters[0] * scores + parameters[1:], axis=1)

    def loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = log_prior(parameters)
        log_evidence = logsumexp(logits + log_likelihood, axis=1, keepdims=True)
        residuals = np.exp(logits + log_likelihood - log_evidence) - np.exp(logits)
        gradient = np.append((residuals * scores).sum(), residuals.sum(axis=0))
        penalty = precisions @ parameters**2 / 2
        value = penalty - log_evidence.sum()
        return value / n_items, (precisions * parameters - gradient) / n_items

    start = np.append(1.0, np.zeros(n_classes))
    bounds = Bounds(np.append(0, np.full(n_classes, -np.inf)))
    options = {"maxiter": constants.CALIBRATION_STEPS, "ftol": 1e-7}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return log_prior(result.x)
