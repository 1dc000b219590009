"""Validation of X."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import validate_data

from .arrays import first_few, from_tensor


def check_features(X: Any, estimator: Any = None, *, reset: bool = True, nd: bool = False) -> Any:
    """Return X as a finite NumPy or CSR array, in its own dtype and uncopied where possible.

    With an estimator, its feature names and count are recorded (``reset``) or compared.
    """
    X = from_tensor(X)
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
    _refuse_non_finite(checked)
    return checked


def _refuse_text_columns(X: Any) -> None:
    if not (hasattr(X, "select_dtypes") and hasattr(X, "columns")):
        return
    for name, column in X.select_dtypes(exclude=["number", "bool"]).items():
        try:
            column.astype(float)
        except (TypeError, ValueError):
            raise ValueError(
                f"X must hold numbers, but its column {name!r} does not. Encode or drop it."
            ) from None


def _refuse_non_finite(X: Any) -> None:
    if X.dtype.kind != "f":
        return
    if sp.issparse(X):
        entries = np.flatnonzero(~np.isfinite(X.data))
        _refuse_rows(np.unique(np.searchsorted(X.indptr, entries, side="right") - 1))
        return
    for block in gen_batches(len(X), max(1, 2**22 // X[0].size)):
        finite = np.isfinite(X[block]).all(axis=tuple(range(1, X.ndim)))
        _refuse_rows(block.start + np.flatnonzero(~finite))


def _refuse_rows(rows: np.ndarray) -> None:
    if len(rows):
        raise ValueError(
            f"X contains NaN or infinity, first in rows {first_few(rows)}. "
            "Impute those values or drop the rows."
        )
