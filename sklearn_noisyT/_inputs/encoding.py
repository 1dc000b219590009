"""From X as the user gave it to numeric features, in a fit and again for new rows."""

from typing import TYPE_CHECKING, TypedDict

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._utils.arrays import to_dense, to_host
from .._utils.messages import first_few, warn_caller
from .._utils.typing import ArrayLike, Matrix
from .features import check_features
from .tables import Column, are_plain_numbers, as_table, describe_columns, encode_table

if TYPE_CHECKING:
    import pandas as pd


class Encoding(TypedDict):
    """It is stored in pickles, so its keys stay."""

    columns: list[Column] | None  # if X was a DataFrame
    has_features: bool  # False if only the user's model can read X, as with raw text


PLAIN_ARRAY = Encoding(columns=None, has_features=True)


def is_plain(encoding: Encoding) -> bool:
    """Whether X is its own features."""
    return encoding["has_features"] and are_plain_numbers(encoding["columns"])


def fit_encoding(
    X: ArrayLike,
    estimator: BaseEstimator,
    *,
    has_model: bool,
    nd: bool = False,
    keep_device: bool = False,
) -> tuple[Encoding, "Matrix | None"]:
    """Return the encoding and the features, and record X's columns on the estimator.

    ``has_model`` says that a model of the user's gets X too, and so may read what this can't.
    """
    table = as_table(X)
    if table is not None and table.size:
        columns = describe_columns(table)
        ignored = table.columns[[column["kind"] == "ignored" for column in columns]]
        if len(ignored) and not has_model:
            _report_ignored(list(ignored), are_all=len(ignored) == len(columns))
        encoding = Encoding(columns=columns, has_features=len(ignored) < len(columns))
        return encoding, encode(X, estimator, encoding, reset=True)
    try:
        return PLAIN_ARRAY, check_features(X, estimator, nd=nd, keep_device=keep_device)
    except (TypeError, ValueError):
        if not has_model:
            raise
    encoding = Encoding(columns=None, has_features=False)
    return encoding, encode(X, estimator, encoding, reset=True)


def casts_to_float(encoding: Encoding) -> bool:
    """Whether X held nothing but numbers, even if some of them stood for categories."""
    columns = encoding["columns"]
    return columns is not None and all(column["casts_to_float"] for column in columns)


def _to_table(X: ArrayLike) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(to_dense(to_host(X))).infer_objects()


def _report_ignored(names: list[str], are_all: bool) -> None:
    reason = (
        f"The columns {first_few(names)} of X hold neither numbers nor categories that recur. "
        "Encode them, or pass a Pipeline that reads them as class_model or backbone."
    )
    if are_all:
        raise ValueError(reason)
    warn_caller(f"{reason} They were left out.")


def encode(
    X: ArrayLike,
    estimator: BaseEstimator,
    encoding: Encoding,
    *,
    reset: bool = False,
    nd: bool = False,
    keep_device: bool = False,
) -> "Matrix | None":
    """Return the features, or None if the encoding has none."""
    columns, table = encoding["columns"], as_table(X)
    if not encoding["has_features"]:
        if isinstance(X, str | dict) or not (hasattr(X, "shape") or hasattr(X, "__len__")):
            raise ValueError(f"X must hold one entry a row, as a list does; got {X!r:.60}.")
        if len(getattr(X, "shape", ())) == 2:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return None
    if columns is None or (is_plain(encoding) and (table is None or not table.isna().any().any())):
        return check_features(X, estimator, reset=reset, nd=nd, keep_device=keep_device)
    if table is None:
        table = _to_table(X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return check_features(encode_table(table, columns))
