"""Validation of the embedders' X, and hashes of its rows."""

import hashlib
import numbers
import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._utils.arrays import is_tensor, to_host
from .._utils.messages import first_few


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def array_digest(item: Any, row: int) -> bytes:
    array = np.asarray(to_host(item))
    return digest(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())


class _Inputs:
    """The inputs in a sequence or a Dataset, whose items may be (input, label) pairs."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __len__(self) -> int:
        return self.items.shape[0] if sp.issparse(self.items) else len(self.items)

    def __getitem__(self, row: int) -> Any:
        if sp.issparse(self.items):
            return self.items[[row]].toarray()[0]
        item = self.items[row]
        is_pair = isinstance(item, tuple) and not isinstance(item[0], numbers.Number)
        return item[0] if is_pair else item


def _indexable(X: Any, what: str) -> Any:
    if isinstance(X, str | bytes | os.PathLike | dict | set) or not (
        hasattr(X, "__getitem__") or np.iterable(X)
    ):
        raise ValueError(f"X must be a list of {what}, one a row; got {X!r:.60}.")
    if hasattr(X, "to_numpy"):
        return X.to_numpy()
    return X if hasattr(X, "__getitem__") else list(X)


def _one_column(X: Any, what: str) -> Any:
    X = _indexable(X, what)
    if getattr(X, "ndim", 1) != 2:
        return X
    if X.shape[1] != 1:
        raise ValueError(f"X must be a list or one column of {what}, but has shape {X.shape}.")
    return X[:, 0]


def text_rows(X: Any) -> list[str]:
    texts = list(_one_column(X, "texts"))
    odd = [row for row, text in enumerate(texts) if not isinstance(text, str)]
    if odd:
        raise ValueError(
            f"X must hold a string in every row, but rows {first_few(odd)} don't: the first holds "
            f"{texts[odd[0]]!r:.60}. Replace missing texts with '', or drop those rows."
        )
    # Tokenizers refuse half of a surrogate pair, which text that was cut short can end in.
    return [text.encode(errors="replace").decode() for text in texts]


def image_rows(X: Any) -> Any:
    X = _one_column(X, "images or paths")
    if getattr(X, "ndim", 1) == 3 and X.shape[2] in (3, 4):
        raise ValueError(f"X has the shape of one image, {tuple(X.shape)}. Pass [X].")
    for path in X if isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1 else ():
        if isinstance(path, str | os.PathLike) and not os.path.isfile(path):
            raise FileNotFoundError(f"There is no image file {os.fspath(path)}.")
    return _Inputs(X)


def module_rows(X: Any) -> Any:
    if sp.issparse(X):
        return _Inputs(sp.csr_array(X))
    X = _indexable(X, "inputs")
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim > 1:
        X = X.astype(float)
    rows = _Inputs(X)
    if len(rows) and not is_tensor(rows[0]) and np.asarray(rows[0]).dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its first row is {rows[0]!r:.60}.")
    return rows
