"""Telling kinds of arrays apart, and moving them between the host and a device.

Per-row arrays are NumPy's or torch's, and K x K matrices are always NumPy's. Code that serves both
uses ``array_api_compat.array_namespace``. This module adds what that standard lacks. A device of
None stands for NumPy.
"""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard, overload

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace, is_dask_array, is_torch_array
from sklearn.utils import _safe_indexing  # public, despite its name

from .typing import Array, ArrayLike, ArrayT, FloatArray, IntArray, Matrix

if TYPE_CHECKING:
    import torch

_MAX_COLUMN_MAJOR_WIDTH = 64


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    return is_torch_array(value)


def is_dask(value: object) -> bool:
    return is_dask_array(value)


def is_sparse(value: object) -> TypeGuard[sp.csr_array]:
    return sp.issparse(value)


def is_dataset(value: object) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(value, data.Dataset)


def is_module(value: object) -> "TypeGuard[torch.nn.Module]":
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def count_rows(X: ArrayLike) -> int:
    """A list or a Dataset has no shape, and a sparse matrix no length."""
    return len(X) if is_dataset(X) or not hasattr(X, "shape") else X.shape[0]


def select_rows(X: ArrayLike, rows: IntArray | slice) -> ArrayLike:
    """Index an array, a tensor, a DataFrame or a list by position."""
    return X[rows] if is_tensor(X) else _safe_indexing(X, rows)


def values_per_row(X: Matrix) -> int:
    """Return how many values a row stores, on average."""
    return max(1, X.nnz // X.shape[0]) if is_sparse(X) else X.shape[1]


def device_of(array: Matrix) -> str | None:
    return str(array.device) if is_tensor(array) else None


@overload
def to_host(value: Array) -> np.ndarray: ...
@overload
def to_host(value: object) -> Any: ...
def to_host(value: Any) -> Any:
    """Return a tensor, or a list of tensors, as a NumPy array; anything else as it is."""
    if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
        return np.stack([to_host(row) for row in value])
    if not is_tensor(value):
        return value
    torch = sys.modules["torch"]
    tensor = value.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    known_to_numpy = (torch.float16, torch.float32, torch.float64)
    if tensor.is_floating_point() and tensor.dtype not in known_to_numpy:
        tensor = tensor.float()
    return tensor.numpy()


def numpy_if_on_host(tensor: "torch.Tensor") -> Array:
    return tensor.numpy() if tensor.is_cpu else tensor


def to_dense(values: "ArrayT | sp.csr_array") -> ArrayT:
    return values.toarray() if is_sparse(values) else values


def lacks_float64(device: str | None) -> bool:
    return device is not None and device.startswith("mps")


@overload
def to_device(values: Array, device: str) -> "torch.Tensor": ...
@overload
def to_device(values: Array, device: str | None) -> Array: ...
def to_device(values: Array, device: str | None) -> Array:
    """Return a tensor on ``device``, or for None a NumPy array.

    The dtype stays, except that float64 becomes float32 on a device that lacks it.
    """
    if device is None:
        return to_host(values)
    import torch

    if lacks_float64(device) and values.dtype == array_namespace(values).float64:
        values = cast(values, "float32")
    if is_tensor(values):
        return values.to(device)
    return torch.tensor(np.ascontiguousarray(to_host(values)), device=device)


def to_exact_device(values: Array, device: str | None) -> Array:
    """As ``to_device``, but 64-bit values go to the host if the device lacks float64.

    Features are centred where this puts them, as float32 would round those with a large offset.
    """
    would_round = lacks_float64(device) and values.dtype.itemsize > 4
    return to_device(values, None if would_round else device)


@overload
def place(values: Array, device: str) -> "torch.Tensor": ...
@overload
def place(values: Array, device: str | None) -> Array: ...
def place(values: Array, device: str | None) -> Array:
    """As ``to_device``, with NumPy's floats cast to float32, the precision of per-row work.

    On their way to torch, NumPy's integers become int64, which its indexing and losses require.
    """
    if is_tensor(values):
        return to_device(values, device)
    if values.dtype.kind == "f":
        values = cast(values, "float32")
    elif values.dtype.kind in "iu" and device is not None:
        values = cast(values, "int64")
    return to_device(values, device)


@overload
def place_like(values: Array, reference: "torch.Tensor") -> "torch.Tensor": ...
@overload
def place_like(values: Array, reference: Array) -> Array: ...
def place_like(values: Array, reference: Array) -> Array:
    """``place`` values on the device of ``reference``."""
    return place(values, device_of(reference))


def cast(values: ArrayT, dtype: str) -> ArrayT:
    """Change the dtype of a dense or sparse array, without a copy if it has that dtype."""
    if is_sparse(values):
        return values.astype(dtype, copy=False)
    xp = array_namespace(values)
    return xp.astype(values, getattr(xp, dtype), copy=False)


def to_half(values: Array) -> FloatArray:
    """Return values as float16 on the host, for storing. None becomes infinite."""
    half = np.empty(values.shape, dtype=np.float16)
    limit = float(np.finfo(np.float16).max)
    return np.clip(to_host(values), -limit, limit, out=half)


def cast_to_float(values: ArrayT) -> ArrayT:
    """Cast to the float type that holds the values exactly enough to be centred, where they are."""
    is_wide = values.dtype.itemsize > 4 and not lacks_float64(device_of(values))
    return cast(values, "float64" if is_wide else "float32")


def exact_floats(values: Array) -> Array:
    """As ``cast_to_float``, but on the host if the values' own device would round them."""
    return cast_to_float(to_exact_device(values, device_of(values)))


def column_major(values: Array) -> Array:
    """Store by column, in which NumPy sums over a row's few classes faster.

    Without this and ``take_rows``, the default fit on 50,000 rows takes 1.2 times as long.
    """
    if isinstance(values, np.ndarray) and values.shape[1] <= _MAX_COLUMN_MAJOR_WIDTH:
        return np.asfortranarray(values)
    return values


def take_rows(table: ArrayT, rows: Array) -> ArrayT:
    """Return ``table[rows]``, stored by column."""
    if isinstance(table, np.ndarray):
        # "wrap" treats -1 as indexing does, and spares NumPy a slower loop that checks bounds.
        return array_namespace(table).take(table.T, rows, axis=1, mode="wrap").T
    return table[rows]


def take_columns(values: ArrayT, columns: Array) -> ArrayT:
    """Return ``values[i, columns[i, j]]``."""
    return array_namespace(values).take_along_axis(values, columns, axis=1)


@overload
def argsmallest(costs: np.ndarray, k: int) -> IntArray: ...
@overload
def argsmallest(costs: "torch.Tensor", k: int) -> "torch.Tensor": ...
@overload
def argsmallest(costs: Array, k: int) -> Array: ...
def argsmallest(costs: Array, k: int) -> Array:
    """Return the columns of each row's k smallest costs, smallest first."""
    if is_tensor(costs):
        return costs.topk(min(k, costs.shape[1]), largest=False).indices
    costs = to_host(costs)
    if k == 1:
        return costs.argmin(axis=1)[:, None]
    if k >= costs.shape[1]:
        return costs.argsort(axis=1)
    columns = np.argpartition(costs, k - 1, axis=1)[:, :k]
    return take_columns(columns, take_columns(costs, columns).argsort(axis=1))


def one_hot(codes: IntArray, n_columns: int, weights: FloatArray | None = None) -> sp.csr_array:
    """Return the (n, n_columns) matrix with ``weights[i]``, or 1, at ``[i, codes[i]]``."""
    data = np.ones(len(codes), dtype=np.float32) if weights is None else weights
    return sp.csr_array((data, codes, np.arange(len(codes) + 1)), shape=(len(codes), n_columns))


def group_sums(values: ArrayT, codes: Array, n_groups: int) -> ArrayT:
    """Sum the rows of (n, d) values that share a code, into (n_groups, d)."""
    if is_tensor(values) and is_tensor(codes):
        sums: Any = values.new_zeros((n_groups, values.shape[1]))
        return sums.index_add_(0, codes, values)
    return one_hot(to_host(codes), n_groups).T @ values
