"""Encoding a DataFrame as numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from samples import orders
from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT._utils.validation.tables import describe_columns, encode_table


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
        (lambda X: X.to_numpy(), "must be a DataFrame"),
    ],
)
def test_new_rows_of_another_form_are_named(spoil, message):
    X, _, y = orders(400)
    fitted = HOCTransitionEstimator(random_state=0).fit(X.assign(price=y + X.other_0 / 9), y)
    with pytest.raises(ValueError, match=message):
        fitted.predict_label_errors(spoil(X), y)
