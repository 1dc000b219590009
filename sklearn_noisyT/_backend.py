"""The few operations in which NumPy arrays and torch tensors differ.

Per-row arrays may be of either kind, on any device. K x K matrices are always NumPy's.
"""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp

from ._checks.arrays import from_tensor, is_tensor

Array = Any
to_host = from_tensor

_FEW_COLUMNS = 64


def namespace(array: Array) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np


def device_of(array: Array) -> Any:
    return array.device if is_tensor(array) else None


def numpy_if_on_host(tensor: Any) -> Array:
    return tensor.numpy() if tensor.is_cpu else tensor


def to_device(values: Array, device: Any) -> Array:
    """Return a tensor on ``device``, or for None a NumPy array."""
    if device is None:
        return to_host(values)
    import torch

    if is_tensor(values):
        return values.to(device)
    return torch.tensor(np.ascontiguousarray(values), device=device)


def place(values: Array, device: Any) -> Array:
    """As ``to_device``, with NumPy's floats in single precision."""
    if not is_tensor(values) and values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
    return to_device(values, device)


def like(values: Array, reference: Array) -> Array:
    """Put values where ``reference`` is."""
    return place(values, device_of(reference))


def _widen_halves(values: np.ndarray) -> np.ndarray:
    """Finite float16 to float32, exactly, and several times faster than ``astype``."""
    bits = values.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # copies of the sign bit
    floats = bits.view(np.float32)
    floats *= np.float32(2.0**112)  # the difference of the exponents' biases
    return floats


def _keeps_denormals() -> bool:
    """A library can set the processor to read them as zero, which would lose the least halves."""
    return bool(np.finfo(np.float32).smallest_subnormal * np.float32(2.0**112))


def cast(values: Array, dtype: str) -> Array:
    """Change the type of finite values."""
    if is_tensor(values):
        return values.to(getattr(namespace(values), dtype))
    if values.dtype == np.float16 and dtype == "float32" and _keeps_denormals():
        return _widen_halves(values)
    return values.astype(dtype, copy=False)


def empty(shape: tuple[int, ...], reference: Array, order: Any = "C") -> Array:
    if is_tensor(reference):
        return reference.new_empty(shape)
    return np.empty(shape, reference.dtype, order)


def by_column(values: Array) -> Array:
    """Store by column: NumPy then sums over a row's few classes many times faster."""
    if is_tensor(values) or values.shape[1] > _FEW_COLUMNS:
        return values
    return np.asfortranarray(values)


def take_rows(table: Array, rows: Array) -> Array:
    """``table[rows]``, stored by column."""
    return table[rows] if is_tensor(table) else table.T.take(rows, axis=1).T


def take_columns(values: Array, columns: Array) -> Array:
    """Take each row's own columns."""
    return (
        values.gather(1, columns) if is_tensor(values) else np.take_along_axis(values, columns, 1)
    )


def smallest(costs: Array, k: int) -> Array:
    """Return the columns of each row's k smallest costs, smallest first."""
    if is_tensor(costs):
        return costs.topk(min(k, costs.shape[1]), largest=False).indices
    if k == 1:
        return costs.argmin(axis=1)[:, None]
    if k >= costs.shape[1]:
        return costs.argsort(axis=1)
    columns = np.argpartition(costs, k - 1, axis=1)[:, :k]
    return take_columns(columns, take_columns(costs, columns).argsort(axis=1))


def one_hot(codes: np.ndarray, n_columns: int, weights: Any = None) -> sp.csr_array:
    data = np.ones(len(codes), dtype=np.float32) if weights is None else weights
    return sp.csr_array((data, codes, np.arange(len(codes) + 1)), shape=(len(codes), n_columns))


def group_sums(values: Array, codes: Array, n_groups: int) -> Array:
    """Sum the rows that share a code."""
    if is_tensor(values):
        return values.new_zeros((n_groups, values.shape[1])).index_add_(0, codes, values)
    return one_hot(codes, n_groups).T @ values
