"""The hashes by which a record knows its rows again."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._features.duplicates import hash_rows
from .._utils.typing import IntArray
from .dataset import Dataset


def content_keys(data: Dataset, rows: IntArray, feature_keys: IntArray, is_bare: bool) -> IntArray:
    """Hash each row by itself, so that no other row changes the result.

    A row with an id needs no features to be known again, so those may change. A picture has one.
    ``is_bare`` means that the rows have only their labels, and keys that stand in for features.
    """
    keys = np.zeros(len(data), dtype=np.int64)
    if data.texts:
        keys += hash_texts(data.texts)
    elif data.ids:
        return keys
    elif isinstance(data.features, pd.DataFrame) and not is_bare:
        for _, column in data.features.items():
            keys = 31 * keys + _hash_column(column)
    elif data.features is not None or is_bare:
        keys[rows] = feature_keys
    return keys


def digest(keys: IntArray) -> str:
    return hashlib.sha256(keys.astype("<i8").tobytes()).hexdigest()


def _hash_column(column: pd.Series) -> IntArray:
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):  # in single precision, which a trip through a file keeps
            return hash_rows(column.to_numpy(np.float32, na_value=np.inf)[:, None])
    codes, distinct = pd.factorize(column.astype(object).map(str))
    return hash_texts(distinct)[codes]


def hash_texts(texts: Iterable[str]) -> IntArray:
    """Records hold these values, so they must never change."""
    encoded = (text.encode(errors="backslashreplace") for text in texts)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, dtype="<i8").astype(np.int64)
