"""A linear classifier's output, for (K, d) ``coef`` and a (K,) ``intercept``."""

import numpy as np

from ..._utils.algebra import softmax
from ..._utils.arrays import cast, device_of, is_sparse, is_tensor, to_device, to_host
from ..._utils.blocks import device_blocks, map_blocks
from ..._utils.typing import FloatArray, Matrix


def linear_logits(X: Matrix, coef: FloatArray, intercept: FloatArray) -> FloatArray:
    """Compute in double precision, since the weights are for uncentred features."""
    # Of the devices, only CUDA is sure to have doubles.
    device = device_of(X) if is_tensor(X) and X.is_cuda else None
    products = cast(to_device(X, device), "float64") @ to_device(coef.T, device)
    return to_host(products) + intercept


def linear_proba(X: Matrix, coef: FloatArray, intercept: FloatArray) -> FloatArray:
    proba = np.empty((X.shape[0], len(coef)))

    def fill(block: slice) -> None:
        proba[block] = softmax(linear_logits(X[block], coef, intercept))

    row_size = len(coef) if is_sparse(X) else max(coef.shape)
    map_blocks(fill, device_blocks(X.shape[0], row_size))
    return proba
