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


def namespace(array: Array) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np


def to_device(values: Array, device: Any) -> Array:
    """Return a tensor on ``device``, or for None a NumPy array."""
    if device is None:
        return to_host(values)
    import torch

    if is_tensor(values):
        return values.to(device)
    return torch.tensor(np.ascontiguousarray(values), device=device)


def like(values: np.ndarray, reference: Array) -> Array:
    """Put a NumPy array where ``reference`` is, with floats in single precision."""
    values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
    return to_device(values, reference.device) if is_tensor(reference) else values


def cast(values: Array, dtype: str) -> Array:
    if is_tensor(values):
        return values.to(getattr(namespace(values), dtype))
    return values.astype(dtype, copy=False)


def empty(shape: tuple[int, ...], reference: Array, order: Any = "C") -> Array:
    if is_tensor(reference):
        return reference.new_empty(shape)
    return np.empty(shape, reference.dtype, order)


def by_column(values: Array) -> Array:
    """Store by column: NumPy then sums over a row's few classes many times faster."""
    return values if is_tensor(values) else np.asfortranarray(values)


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
