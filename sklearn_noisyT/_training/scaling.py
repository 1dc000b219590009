"""Bringing features to a total variance of 1, for the built-in backbones."""

from typing import TypedDict

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from .._utils.arrays import cast, cast_to_float, device_of, is_sparse, to_device
from .._utils.typing import ArrayT, FloatArray, HostMatrix

# Columns must be in different units if the widest is this many times as wide as this quantile.
_UNEVEN_RATIO, _UNEVEN_QUANTILE = 10, 0.4
_MAX_VALUE = 1e150


class Scaling(TypedDict):
    """``(X - mean) / scale``. It is stored in pickles, so its keys stay."""

    mean: FloatArray  # (d,)
    scale: FloatArray  # (d,)


def fit_scaling(sample: HostMatrix) -> Scaling:
    """Keep the columns' relative sizes, which mean something in embeddings, unless they are uneven.

    Sparse features share one scale, and are not centred.
    """
    sample = sample.astype(float)
    if abs(sample).max() > _MAX_VALUE:
        raise ValueError(f"X has values beyond {_MAX_VALUE:g}, whose squares overflow. Rescale it.")
    n_rows, n_features = sample.shape
    if is_sparse(sample):
        typical_length = np.sqrt(sample.data @ sample.data / n_rows) or 1.0
        return Scaling(mean=np.zeros(n_features), scale=np.full(n_features, typical_length))
    scaler = StandardScaler().fit(sample)
    mean, std = scaler.mean_, np.sqrt(scaler.var_)
    varies = std > 1e-9 * np.abs(mean)
    scale = np.full(n_features, np.linalg.norm(std[varies]) or 1.0)
    if varies.any() and std[varies].max() > _UNEVEN_RATIO * np.quantile(
        std[varies], _UNEVEN_QUANTILE
    ):
        scale[varies] = std[varies] * np.sqrt(varies.sum())
    return Scaling(mean=mean, scale=scale)


def apply_scaling(rows: "ArrayT | sp.csr_array", scaling: Scaling) -> ArrayT:
    """Return the scaled rows as float32, where they are."""
    if is_sparse(rows):
        return (rows / scaling["scale"][0]).astype(np.float32)
    values = cast_to_float(rows)
    dtype, device = f"float{8 * values.dtype.itemsize}", device_of(values)
    values = values - to_device(cast(scaling["mean"], dtype), device)
    values /= to_device(cast(scaling["scale"], dtype), device)
    return cast(values, "float32")
