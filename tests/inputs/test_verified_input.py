"""The forms in which people give ``verified`` and ``review_proba``."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from sklearn_noisyT._inputs.labels import encode_labels
from sklearn_noisyT._inputs.verified import add_verified

NUMBERS, TEXTS = [5, 7, 5, 7], ["a", "b", "a", "b"]
SOME = [7, None, None, 5]


def read(y, verified, review_proba=None, unlabeled=()):
    return add_verified(*encode_labels(y), verified, review_proba, unlabeled)


@pytest.mark.parametrize(
    ("y", "verified"),
    [
        (NUMBERS, SOME),
        (NUMBERS, np.array(SOME, dtype=float)),
        (NUMBERS, pd.Series(SOME, dtype="Int64")),
        (NUMBERS, pd.array(SOME, dtype="Int64")),
        (NUMBERS, torch.tensor([7, np.nan, np.nan, 5])),
        (NUMBERS, np.ma.masked_equal([7, 0, 0, 5], 0)),
        (NUMBERS, pd.DataFrame({"truth": SOME})),
        (TEXTS, ["b", np.nan, pd.NA, "a"]),
        (TEXTS, pd.Categorical(["b", None, None, "a"])),
        (TEXTS, pd.Series(["b", None, None, "a"], dtype="string")),
        ([False, True, False, True], [1, np.nan, np.nan, 0]),
        ([False, True, False, True], pd.Series([True, None, None, False], dtype="boolean")),
    ],
)
def test_any_form_gives_the_same_review(y, verified):
    classes, labels, review = read(y, verified)
    assert classes.dtype == np.asarray(y).dtype
    assert_array_equal(classes[labels], y)
    assert_array_equal(review.true_classes, [1, -1, -1, 0])


def test_a_new_class_has_the_type_of_y():
    classes, labels, review = read(np.uint8(NUMBERS), [300.0, np.nan, np.nan, 6.0])
    assert (classes.tolist(), classes.dtype.kind) == ([5, 6, 7, 300], "i")
    assert_array_equal(labels, [0, 2, 0, 2])
    assert_array_equal(review.true_classes, [3, -1, -1, 1])
    assert read(TEXTS, ["longer", None, None, None])[0].tolist() == ["a", "b", "longer"]


def test_a_marker_for_no_label_also_means_not_checked():
    assert_array_equal(read(NUMBERS, [7, -1, -1, 5], None, [-1])[2].true_classes, [1, -1, -1, 0])


@pytest.mark.parametrize(
    ("y", "verified", "review_proba", "message"),
    [
        (NUMBERS, SOME[:3], None, "verified has 3 rows, but 4"),
        (
            NUMBERS,
            ["7", None, None, None],
            None,
            "y holds numbers .* verified holds text.*cross_val_predict",
        ),
        (TEXTS, SOME, None, "y holds text .* verified holds numbers"),
        ([0, 1, 0, 1], [True, False, False, True], None, "verified holds booleans"),
        (NUMBERS, [0.5, None, None, None], None, "verified is continuous"),
        (NUMBERS, [7, -1, 5, 5], None, "holds -1 in 1 of 4 rows"),
        (NUMBERS, [7, 99, 99, 99], None, "holds 99 in 3 of 4 rows"),
        (TEXTS, np.array(["a", np.nan, "b", "b"]), None, "holds 'nan' .* dtype=object"),
        (TEXTS, ["a", "", "", "b"], None, "holds '' in 2"),
        (NUMBERS, None, "uniform", "verified is None"),
        (NUMBERS, SOME, "random", "must be None, 'uniform' or"),
        (NUMBERS, SOME, [0.5] * 2, "review_proba has 2 rows"),
        (NUMBERS, SOME, 0.5, "must be None, 'uniform' or"),
        (NUMBERS, SOME, [0.5, 1.5, 0.5, 0.5], r"in \(0, 1\] .* rows 1 have 1.5"),
        (NUMBERS, SOME, [0.5, 0.5, -1, 0.5], r"in \(0, 1\] .* rows 2"),
        (NUMBERS, SOME, [0.5, None, 0, 0.5], r"in \(0, 1\] .* rows 1, 2"),
        (NUMBERS, SOME, [0.5, 0.5, 0.5, 0], "Rows 3 are verified, but their chance"),
        (NUMBERS, SOME, TEXTS, "must hold numbers"),
    ],
)
def test_bad_input_is_named(y, verified, review_proba, message):
    with pytest.raises(ValueError, match=message):
        read(y, verified, review_proba)
