"""The list of label issues, for the training rows and for new ones."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import average_precision_score, f1_score

from samples import (
    NAMES,
    many_classes,
    noisy_blobs,
    noisy_texts,
    orders,
    regional_blobs,
    text_model,
)
from sklearn_noisyT import HOCTransitionEstimator, ManifoldTransitionEstimator, noise


def hoc(**settings):
    return HOCTransitionEstimator(random_state=0, **settings)


def test_the_threshold_cuts_the_list_and_a_listed_row_is_offered_another_class():
    X, true, y = noisy_blobs(1500, noise.symmetric_matrix(5, 0.3), gap=2)
    found = hoc(issue_threshold=0.2).fit(X, y)
    listed = found.label_error_proba_ > 0.2
    assert set(found.label_issues_) == set(np.flatnonzero(listed))
    assert (found.suggested_labels_ != y)[listed].all()
    assert (found.suggested_labels_ == y)[~listed].all()
    assert np.mean((found.suggested_labels_ == true)[listed & (y != true)]) > 0.7


def test_the_automatic_threshold_is_near_the_best_and_lists_nothing_if_all_is_clear():
    X, true, y = noisy_blobs(3000, noise.symmetric_matrix(3, 0.1), gap=3)
    found = hoc(issue_threshold="auto").fit(X, y)
    best = max(f1_score(y != true, found.label_error_proba_ > t) for t in np.arange(0.1, 1, 0.1))
    assert f1_score(y != true, np.isin(np.arange(3000), found.label_issues_)) > best - 0.03
    X, true, _ = noisy_blobs(1000, gap=9)
    assert len(found.fit(X, true).label_issues_) == 0


def _blobs():
    return noisy_blobs(2000, gap=3)


def _self_trained():
    X, true, _ = noisy_blobs(3000, np.eye(4), gap=3.5, n_features=20)
    return X, true, noise.flip_instance_dependent(X, true, 0.4, random_state=0)


CASES = {
    "default": (hoc(), _blobs),
    "sampled": (hoc(sample_size=600), _blobs),
    "published": (hoc(refine=False, max_iter=200), _blobs),
    "sparse": (hoc(), lambda: _blobs()._replace(X=sp.csr_array(_blobs().X))),
    "self-trained": (hoc(), _self_trained),
    "many classes": (hoc(class_model=None), lambda: many_classes(4000, gap=5)),
    "local": (hoc(local=True), lambda: regional_blobs(2000, gap=2.5)[0]),
    "manifold": (
        ManifoldTransitionEstimator(max_epochs=3, random_state=0),
        lambda: regional_blobs(2000, gap=2.5)[0],
    ),
    "table": (hoc(), lambda: orders(2000)),
    "text": (hoc(class_model=text_model()), lambda: noisy_texts(1200)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_new_rows_are_judged_from_a_pickle_as_well_as_by_a_refit(case):
    estimator, make = CASES[case]
    X, true, y = make()
    n_old = len(y) * 3 // 4
    stored = pickle.dumps(clone(estimator).fit(X[:n_old], y[:n_old]))
    assert b"sklearn_noisyT._" not in stored
    found = pickle.loads(stored).predict_label_errors(X[n_old:], y[n_old:])

    wrong = (y != true)[n_old:]
    refit = average_precision_score(wrong, clone(estimator).fit(X, y).label_error_proba_[n_old:])
    assert average_precision_score(wrong, found.label_error_proba) > refit - 0.03
    at_label = found.posterior[np.arange(len(wrong)), y[n_old:]]
    assert_allclose(1 - at_label, found.label_error_proba, atol=1e-4)
    assert_allclose(found.posterior.sum(axis=1), 1, atol=1e-4)
    assert_array_equal(np.sort(found.label_issues), np.flatnonzero(found.label_error_proba > 0.5))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("case", ["default", "local", "table", "text"])
def test_a_training_row_does_not_vouch_for_itself(case):
    estimator, make = CASES[case]
    X, _, y = make()
    fitted = clone(estimator).fit(X, y)
    found = fitted.predict_label_errors(X, y).label_error_proba
    assert np.abs(found - fitted.label_error_proba_).mean() < 0.005


def test_one_row_or_one_class_or_no_label(blobs):
    fitted = hoc(unlabeled=["?"]).fit(blobs.X, NAMES[blobs.noisy])
    X = blobs.X[blobs.true == 2] + 0.01
    assert fitted.predict_label_errors(X[:1], ["ant"]).suggested_labels == ["cat"]
    found = fitted.predict_label_errors(X[:2], ["?", "cat"])
    assert found.label_error_proba[0] == 0 and list(found.suggested_labels) == ["cat", "cat"]
    with pytest.raises(ValueError, match="yak"):
        fitted.predict_label_errors(X[:1], ["yak"])


def test_a_sources_record_counts():
    X, true, y = noisy_blobs(3000, noise.symmetric_matrix(3, 0.4), gap=2.5)
    sources = np.array(["careful", "careless"])[np.arange(3000) % 2]
    fitted = hoc().fit(X, np.where(sources == "careful", true, y), sources=sources)
    new = noisy_blobs(300, noise.symmetric_matrix(3, 0.4), gap=2.5, seed=1)
    rates = [
        fitted.predict_label_errors(new.X, new.noisy, sources=[name] * 300).label_error_proba.mean()
        for name in ("careful", "unknown", "careless")
    ]
    assert rates[0] + 0.03 < rates[1] < rates[2] - 0.03


def test_probabilities_are_needed_again():
    sample = noisy_blobs(900)
    proba = np.exp(sample.X[:, :3]) / np.exp(sample.X[:, :3]).sum(axis=1, keepdims=True)
    fitted = hoc().fit(None, sample.noisy[:600], class_proba=proba[:600])
    found = fitted.predict_label_errors(None, sample.noisy[600:], class_proba=proba[600:])
    assert np.mean(found.suggested_labels == sample.true[600:]) > 0.99
    with pytest.raises(ValueError, match="class_proba"):
        fitted.predict_label_errors(None, sample.noisy[600:])


def test_what_is_stored_for_new_rows_is_bounded():
    def size(n_rows):
        X, _, y = noisy_blobs(n_rows)
        return len(pickle.dumps(hoc(sample_size=500).fit(X, y)._scores))

    assert size(4000) == pytest.approx(size(1000), rel=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_of_an_earlier_release_asks_for_a_refit():
    folder = Path(__file__).parents[1] / "stored" / "1"
    data, stored = (
        np.load(folder / "data.npz"),
        pickle.loads((folder / "manifold.pickle").read_bytes()),
    )
    with pytest.raises(ValueError, match="refit"):
        stored.predict_label_errors(data["X"], data["y"])
    found = stored.fit(data["X"], data["y"]).predict_label_errors(data["X"], data["y"])
    assert len(found.posterior) == len(data["y"])
