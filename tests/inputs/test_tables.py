"""Encoding a DataFrame as numbers."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from samples import orders
from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT._inputs.tables import as_table, describe_columns, encode_table


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.0, np.nan, 5, 6], [[1, 0], [5, 1], [5, 0], [6, 0]]),
        (pd.array([1, None, 5, 6], dtype="Int64"), [[1, 0], [5, 1], [5, 0], [6, 0]]),
        ([True, None, False, False], [[1, 0], [0, 1], [0, 0], [0, 0]]),
        (["1", "2.5", "3", "4"], [[1], [2.5], [3], [4]]),
        (["a", "a", None, "rare"], [[1], [1], [0], [0]]),
        (pd.Categorical([7, 7, 7, 9, 9]), [[1, 0]] * 3 + [[0, 1]] * 2),
        (pd.Categorical(["hi", "lo", "mid"], ["lo", "mid", "hi"], ordered=True), [[2], [0], [1]]),
        (pd.to_datetime(["1970-01-02", "1970-01-04"]), [[1], [3]]),
        (np.array(["1970-01-02", "9999-12-31"], dtype="M8[s]"), [[1], [2_932_896]]),
        (["012", "012", "012", "340", "340"], [[1, 0]] * 3 + [[0, 1]] * 2),
        (pd.to_timedelta([12, 48], unit="h"), [[0.5], [2]]),
    ],
)
def test_each_kind_of_column(values, expected):
    table = pd.DataFrame({"column": values})
    assert_array_equal(encode_table(table, describe_columns(table)), expected)


def test_new_rows_may_have_new_categories_and_new_gaps():
    columns = describe_columns(pd.DataFrame({"kind": list("aaabb"), "size": [1, 2, 3, 4, 5]}))
    new = pd.DataFrame({"kind": pd.Categorical(["z", "b"]), "size": [None, 9]})
    assert_array_equal(encode_table(new, columns), [[0, 0, 3], [0, 1, 9]])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.iloc[:, ::-1], "same order"),
        (lambda X: X.assign(price="high"), "'price'"),
        (lambda X: X.assign(price=np.inf), "infinity"),
    ],
)
def test_new_rows_of_another_form_are_named(spoil, message):
    X, true, y = orders(400)
    fitted = HOCTransitionEstimator(random_state=0).fit(X.assign(price=true + X.other_0 / 9), y)
    with pytest.raises(ValueError, match=message):
        fitted.predict_label_errors(spoil(X), y)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_table_of_numbers_some_of_which_are_categories_mixes_with_arrays(blobs):
    table = pd.DataFrame({"kind": pd.Categorical(7 * blobs.true), "size": blobs.X[:, -1]})
    values, fitted = table.to_numpy(float), HOCTransitionEstimator(passthrough=True, random_state=0)
    assert_array_equal(fitted.fit_transform(table, blobs.noisy)[:, :2], values)
    found = fitted.predict_label_errors(values + np.array([0, 0.1]), blobs.noisy)
    assert_array_equal(found.suggested_labels, blobs.true)


def test_durations_beside_numbers(blobs):
    table = pd.DataFrame({"wait": pd.to_timedelta(blobs.true, unit="D"), "size": blobs.X[:, -1]})
    found = HOCTransitionEstimator(random_state=0).fit(table, blobs.noisy)
    assert_array_equal(found.suggested_labels_, blobs.true)


def test_polars_columns_are_read_as_pandas_ones_without_pyarrow(monkeypatch):
    monkeypatch.delattr(pl.DataFrame, "to_pandas")
    days = [date(1970, 1, day) for day in (2, 3, 4, 5)]
    kinds = ["2", "1", "2", "1"]
    table = pl.DataFrame(
        {
            "kind": pl.Series(kinds, dtype=pl.Enum(["1", "2"])),
            "size": [1.0, np.nan, None, 3.0],
            "count": [1, None, 5, 6],
            "is_new": [True, None, False, False],
            "day": days,
            "tags": [[1], [2], [3], [4]],
        }
    )
    expected = pd.DataFrame(
        {
            "kind": pd.Categorical(kinds),
            "size": [1, np.nan, np.nan, 3],
            "count": [1, np.nan, 5, 6],
            "is_new": [1, np.nan, 0, 0],
            "day": pd.to_datetime(days),
        }
    )
    found = as_table(table)
    assert_array_equal(
        encode_table(found, describe_columns(found)),
        encode_table(expected, describe_columns(expected)),
    )


def test_nan_among_polars_numbers_is_a_missing_cell(blobs):
    X = blobs.X.copy()
    X[3, 5] = np.nan
    found = HOCTransitionEstimator(random_state=0).fit(pl.DataFrame(X), blobs.noisy)
    assert blobs.error(found.transition_matrix_) < 0.02


def test_arrows_strings_with_leading_zeros_are_categories():
    codes = pd.array(
        ["007", "7"] * 10, dtype=pd.ArrowDtype(pytest.importorskip("pyarrow").string())
    )
    assert sorted(describe_columns(pd.DataFrame({"code": codes}))[0]["levels"]) == ["007", "7"]
