"""Telling kinds of arrays apart without importing the libraries they come from."""

import sys
from typing import Any

import numpy as np


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_dataset(value: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(value, data.Dataset)


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_dask(value: Any) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(value, dask_array.Array)


def count_rows(X: Any) -> int:
    """A Dataset has no shape, and a sparse matrix no length."""
    return len(X) if is_dataset(X) else X.shape[0]


def from_tensor(value: Any) -> Any:
    """Return a tensor, or a list of tensors, as a NumPy array; anything else as it is."""
    if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
        return np.stack([from_tensor(row) for row in value])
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


def first_few(values: Any, limit: int = 5) -> str:
    """Name the first values in an error message."""
    shown = ", ".join(repr(value) for value in np.asarray(values[:limit], dtype=object).tolist())
    return shown + (", ..." if len(values) > limit else "")
