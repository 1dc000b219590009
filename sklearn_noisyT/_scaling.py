"""Bringing features to a total variance of 1, for the built-in backbones."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ._backend import cast, device_of, to_device

Scaling = dict[str, np.ndarray]

_UNEVEN_COLUMNS = 10


def fit_scaling(sample: Any) -> Scaling:
    """Columns keep their relative sizes, which mean something in embeddings, unless they are so
    uneven that they must be in different units. Sparse features are not centred."""
    sample, n_features = sample.astype(float), sample.shape[1]
    if sp.issparse(sample):
        size = np.sqrt(sample.data @ sample.data / sample.shape[0]) or 1.0
        return {"mean": np.zeros(n_features), "scale": np.full(n_features, size)}
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    varies = spread > 1e-9 * np.abs(mean)
    scale = np.full(n_features, np.linalg.norm(spread[varies]) or 1.0)
    if varies.any() and spread[varies].max() > _UNEVEN_COLUMNS * np.quantile(spread[varies], 0.4):
        scale[varies] = spread[varies] * np.sqrt(varies.sum())
    return {"mean": mean, "scale": scale}


def scaled(block: Any, scaling: Scaling) -> Any:
    if sp.issparse(block):
        return (block / scaling["scale"][0]).astype(np.float32)
    dtype = "float64" if block.dtype.itemsize > 4 else "float32"
    device = device_of(block)
    block = cast(block, dtype) - to_device(scaling["mean"].astype(dtype), device)
    block /= to_device(scaling["scale"].astype(dtype), device)
    return cast(block, "float32")
