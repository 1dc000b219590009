"""Validation of X."""

import math
import sys

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._utils.arrays import is_dask, is_tensor, to_host
from .._utils.blocks import map_blocks, row_blocks
from .._utils.memory import require_memory
from .._utils.messages import first_few, import_optional
from .._utils.typing import ArrayLike, Matrix


def check_features(
    X: ArrayLike,
    estimator: BaseEstimator | None = None,
    *,
    reset: bool = True,
    nd: bool = False,
    keep_device: bool = False,
) -> Matrix:
    """Return X as a finite NumPy or CSR array, in its own dtype and uncopied where possible.

    With an estimator, its feature names and count are recorded (``reset``) or compared.
    ``keep_device`` leaves a dense tensor on its device.
    """
    if keep_device and is_tensor(X) and X.layout == sys.modules["torch"].strided and X.numel():
        check_features(X[:1] if X.ndim else X, estimator, reset=reset, nd=nd)
        refuse_non_finite(X)
        return X.detach()
    X = _gather(X) if is_dask(X) else to_host(X)
    _refuse_text_columns(X)
    if np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    checked = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, allow_nd=nd, input_name="X"
    )
    if checked.dtype == object:
        checked = checked.astype(float)
    if checked.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its dtype is {checked.dtype}.")
    if sp.issparse(checked):
        checked = sp.csr_array(checked)
    if estimator is not None:
        named = X if hasattr(X, "columns") else checked
        validate_data(estimator, named, reset=reset, skip_check_array=True)
    refuse_non_finite(checked)
    return checked


def _gather(X: ArrayLike) -> ArrayLike:
    X = _with_known_shape(X)
    advice = "Only HOCTransitionEstimator.fit reads one in place. Pass a part of it, or a memmap."
    require_memory(2 * X.nbytes, "Gathering this Dask array", advice)
    return X.compute()


def _with_known_shape(X: ArrayLike) -> ArrayLike:
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def check_dask_features(X: ArrayLike, estimator: BaseEstimator) -> ArrayLike:
    """Check a Dask array's shape and dtype. Its values are checked where they are."""
    import_optional("distributed", "dask")
    X = _with_known_shape(X)
    check_features(np.zeros((min(1, X.shape[0]), *X.shape[1:]), X.dtype), estimator)
    return X


def _refuse_text_columns(X: ArrayLike) -> None:
    if not (hasattr(X, "select_dtypes") and hasattr(X, "columns")):
        return
    for name, column in X.select_dtypes(exclude=["number", "bool"]).items():
        try:
            column.astype(float)
        except (TypeError, ValueError):
            raise ValueError(
                f"X must hold numbers, but its column {name!r} does not. Encode or drop it."
            ) from None


def refuse_non_finite(X: ArrayLike, first_row: int = 0) -> None:
    if not (X.is_floating_point() if is_tensor(X) else X.dtype.kind == "f"):
        return
    if sp.issparse(X):
        entries = np.flatnonzero(~np.isfinite(X.data))
        _refuse_rows(np.unique(np.searchsorted(X.indptr, entries, side="right") - 1))
        return

    def check(block: slice) -> None:
        finite = array_namespace(X).isfinite(X[block])
        finite = to_host(finite.reshape(len(finite), -1).all(axis=1))
        _refuse_rows(first_row + block.start + np.flatnonzero(~finite))

    map_blocks(check, row_blocks(len(X), math.prod(X.shape[1:]), 2**22))


def _refuse_rows(rows: np.ndarray) -> None:
    if len(rows):
        raise ValueError(
            f"X contains NaN or infinity, first in rows {first_few(rows)}. "
            "Impute those values or drop the rows."
        )
