"""Input as people have it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

from samples import NAMES, allow_doubts, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, noise
from sklearn_noisyT._utils import memory

both_methods = pytest.mark.parametrize("refine", [True, False])


def fit(X, y, label_groups=None, **parameters):
    if parameters.get("refine") is False:
        parameters = {"max_iter": 300, **parameters}
    estimator = HOCTransitionEstimator(random_state=0, **parameters)
    return estimator.fit(X, y, label_groups)


@pytest.fixture(scope="module")
def plain(blobs):
    """Small whole numbers, which every type holds exactly."""
    X, y = np.round(2 * blobs.X[:500]) + 10, blobs.noisy[:500]
    return X, y, fit(X, y)


X_FORMS = {
    **{
        name: (lambda X, name=name: X.astype(name)) for name in ("f2", "f4", "u1", "i8", ">f8", "O")
    },
    "long double": lambda X: X.astype(np.longdouble),
    "fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "frame": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]).add_prefix("x"),
    "nullable frame": lambda X: pd.DataFrame(X).astype("Int64"),
    "csr": sp.csr_matrix,
    "coo": sp.coo_array,
    "half tensor": lambda X: torch.tensor(X, dtype=torch.float16),
    "bfloat16": lambda X: torch.tensor(X, dtype=torch.bfloat16),
    "requires_grad": lambda X: torch.tensor(X, requires_grad=True),
    "list of tensors": lambda X: list(torch.tensor(X)),
    "huge": lambda X: X * 2.0**200,
    "tiny": lambda X: X * 2.0**-200,
}
Y_FORMS = {
    "strings": lambda y: NAMES[y],
    "list": lambda y: NAMES[y].tolist(),
    "negative and gappy": lambda y: np.array([-1, 7, 1000])[y],
    "floats": lambda y: y.astype(float),
    "categorical": lambda y: pd.Categorical(NAMES[y], categories=["unused", *NAMES[::-1]]),
    "series": lambda y: pd.Series(NAMES[y], index=np.arange(len(y))[::-1], dtype="string"),
    "nullable": lambda y: pd.array(y, dtype="Int64"),
    "tensor": torch.tensor,
    "column": lambda y: y[:, None],
    "frame": lambda y: pd.DataFrame({"label": y}),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("form", X_FORMS)
def test_every_form_of_features_gives_the_same_matrix(plain, form):
    X, y, expected = plain
    found = fit(X_FORMS[form](X), y)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=2e-3)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("form", Y_FORMS)
def test_every_form_of_labels_gives_the_same_result(plain, form):
    X, y, expected = plain
    labels = Y_FORMS[form](y)
    found = fit(X, labels)
    assert_array_equal(found.transition_matrix_, expected.transition_matrix_)
    assert_array_equal(found.classes_[y], np.asarray(labels).ravel())
    assert_array_equal(found.suggested_labels_, found.classes_[expected.suggested_labels_])


def test_boolean_labels_stay_boolean(blobs):
    found = fit(blobs.X, blobs.true == 0)
    assert found.suggested_labels_.dtype == bool
    assert found.noise_rate_ < 0.01


@both_methods
def test_a_memmap_is_read_and_an_array_is_left_alone(plain, tmp_path, refine):
    X, y = plain[0].astype(np.float32), plain[1].copy()
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = fit(X, y, refine=refine).transition_matrix_
    assert_array_equal(fit(mapped, y, refine=refine).transition_matrix_, expected)
    assert_array_equal(X, mapped)
    assert_array_equal(y, plain[1])


@both_methods
def test_wide_sparse_features(refine):
    rng = np.random.default_rng(0)
    sample = noisy_blobs(1500)
    words = np.hstack(
        [
            sample.true[:, None] * 30 + rng.integers(30, size=(1500, 8)),
            rng.integers(10**5, size=(1500, 5)),
        ]
    )
    X = sp.coo_array((np.ones(words.size), (np.arange(1500).repeat(13), words.ravel())))
    assert sample.error(fit(X, sample.noisy, refine=refine).transition_matrix_) < 0.08


AWKWARD = {
    "a class with one row": lambda X, y: (X, np.r_[y[1:], 9]),
    "99 to 1": lambda X, y: (X, np.arange(len(y)) % 100 == 0),
    "zero rows": lambda X, y: (X * (np.arange(len(X)) % 5 > 0)[:, None], y),
    "all zero": lambda X, y: (0 * X, y),
    "constant feature": lambda X, y: (np.c_[X, np.full(len(X), 3.0)], y),
    "one feature": lambda X, y: (X[:, :1], y),
    "ten rows": lambda X, y: (X[:10], y[:10]),
    "more features than rows": lambda X, y: (np.tile(X[:40], 250), y[:40]),
}


@pytest.mark.slow_after(1)
@allow_doubts
@both_methods
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_a_stochastic_matrix(blobs, case, refine):
    found = fit(*AWKWARD[case](blobs.X[:400], blobs.noisy[:400]), refine=refine)
    assert (found.transition_matrix_ >= 0).all()
    assert_allclose(found.transition_matrix_.sum(axis=1), 1)
    assert np.isfinite(found.transition_matrix_std_).all()
    assert np.isfinite([*found.label_error_proba_, found.clusterability_]).all()


@pytest.mark.slow
@both_methods
@pytest.mark.parametrize("rows", ["sorted", "repeated", "bootstrap", "one class tripled"])
def test_order_and_copies_leave_the_matrix_alone(refine, rows):
    X, _, y = noisy_blobs(4000)
    every = np.arange(len(y))
    chosen = {
        "sorted": np.argsort(y),
        "repeated": every.repeat(3),
        "bootstrap": np.r_[every, np.random.default_rng(0).choice(every, 4000)],
        "one class tripled": np.r_[every, every[y == 0].repeat(2)],
    }[rows]
    found, expected = fit(X[chosen], y[chosen], refine=refine), fit(X, y, refine=refine)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.01)


@both_methods
def test_label_groups_keep_similar_rows_from_vouching(blobs, refine):
    groups = np.arange(len(blobs.X)).repeat(4)
    # Too far apart to be found as near-copies.
    X = blobs.X[groups] + np.random.default_rng(0).normal(0, 0.3, (len(groups), 12))
    expected = fit(blobs.X, blobs.noisy, refine=refine)
    grouped = fit(X, blobs.noisy[groups], groups.astype(str), refine=refine)
    assert_allclose(grouped.transition_matrix_, expected.transition_matrix_, atol=0.03)
    if not refine:
        assert fit(X, blobs.noisy[groups], refine=False).noise_rate_ < 0.02


@both_methods
def test_equal_rows_of_categorical_data_are_not_copies(refine):
    sample = noisy_blobs(3000)
    X = np.c_[np.eye(3)[sample.true], sample.X[:, -2:] > 0]
    assert sample.error(fit(X, sample.noisy, refine=refine).transition_matrix_) < 0.06


def with_value(values, row, value):
    values = np.array(values, dtype=float if np.ndim(values) == 2 else object)
    values[row] = value
    return values


REFUSED = {
    "nan": (lambda X, y: (with_value(X, 7, np.nan), y), "NaN or infinity, first in rows 7"),
    "inf": (lambda X, y: (sp.csr_array(with_value(X, 9, np.inf)), y), "first in rows 9"),
    "text": (lambda X, y: (pd.DataFrame({"name": X[:, 0].astype(str)}) + "a", y), "columns 'name'"),
    "None": (lambda X, y: (X, with_value(NAMES[y], 3, None)), "missing.*rows 3.*unlabeled="),
    "NA": (lambda X, y: (X, with_value(y, 4, pd.NA)), "missing.*rows 4"),
    "nan in text": (lambda X, y: (X, [*NAMES[y[1:]], np.nan]), "missing.*rows 1499"),
    "mixed": (lambda X, y: (X, [1, *NAMES[y[1:]]]), "all text or all numbers.*rows 0"),
    "one class": (lambda X, y: (X, 0 * y), "only one class"),
    "continuous": (lambda X, y: (X, X[:, 0]), "continuous"),
    "multi-label": (lambda X, y: (X, np.eye(3)[y]), "MultiLabelTransitionEstimator"),
    "ragged": (lambda X, y: (X[:2], [[0], [0, 1]]), "MultiLabelTransitionEstimator"),
    "lengths": (lambda X, y: (X, y[1:]), "1499 rows, but 1500"),
    "ids": (lambda X, y: (X, np.arange(len(y))), "id column"),
    "limit": (lambda X, y: (np.ones((30_003, 1)), np.arange(30_003) // 3), "limit is 10,000"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_data_is_refused_with_its_cause(blobs, case):
    spoil, message = REFUSED[case]
    with pytest.raises(ValueError, match=message):
        fit(*spoil(blobs.X, blobs.noisy))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("refine", "no"),
        ("metric", "manhattan"),
        ("metric", "precomputed"),
        ("algorithm", None),
        ("n_rounds", True),
        ("sample_size", 2),
        ("max_iter", np.nan),
        ("unlabeled", -1),
        ("device", "tpu"),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
def test_a_bad_parameter_is_named(blobs, name, value):
    with pytest.raises(ValueError, match=name):
        fit(blobs.X, blobs.noisy, **{name: value})


def test_work_that_does_not_fit_in_memory_is_refused(blobs, monkeypatch):
    fitted = fit(blobs.X, blobs.noisy)
    monkeypatch.setattr(memory, "available_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="Fitting 1,500 rows and 3 classes needs about"):
        fit(blobs.X, blobs.noisy)
    with pytest.raises(MemoryError, match="batches of rows"):
        fitted.predict_transition(blobs.X)
    with pytest.raises(MemoryError, match="batches of rows"):
        fitted.fit_transform(blobs.X, blobs.noisy)


def test_a_refused_refit_keeps_the_earlier_fit(blobs):
    fitted = fit(blobs.X, noise.flip_symmetric(NAMES[blobs.true], 0.1, random_state=0))
    with pytest.raises(ValueError, match="sources"):
        fitted.fit(blobs.X[:, :5], blobs.noisy, sources=[1, 2])
    assert_array_equal(fitted.classes_, NAMES)
    assert fitted.transform(blobs.X).shape == (1500, 9)


@both_methods
def test_copies_of_which_some_disagree_count_once(blobs, refine):
    edited = noise.flip_pairs(blobs.noisy, 0.15, random_state=0)
    found = fit(np.tile(blobs.X, (3, 1)), np.r_[blobs.noisy, blobs.noisy, edited], refine=refine)
    assert found.noise_rate_ > np.mean(blobs.noisy != blobs.true) - 0.02
