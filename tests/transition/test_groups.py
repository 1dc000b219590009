"""Rows that belong together, by the user's word or as near-copies, never vouch for one another."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from samples import Sample, allow_doubts, noisy_blobs
from sklearn_noisyT import (
    Audit,
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    noise,
)
from sklearn_noisyT._features.near_copies import with_near_copies


def repeated(n_sets, size, jitter, n_features=40):
    """Each set of rows has one label. Return too each row's set."""
    X, true, noisy = noisy_blobs(n_sets, n_features=n_features)
    sets = np.arange(n_sets).repeat(size)
    X = X[sets] + jitter * np.random.default_rng(1).normal(size=(len(sets), n_features))
    return Sample(X, true[sets], noisy[sets]), sets


PATIENTS, GROUPS = repeated(120, 25, 0.5)


def hoc(**settings):
    return HOCTransitionEstimator(random_state=0, **settings)


@pytest.mark.parametrize(
    ("size", "jitter", "n_features"), [(2, 0.01, 12), (3, 0.3, 64), (12, 0.2, 300)]
)
def test_near_copies_are_found(size, jitter, n_features):
    (X, _, y), sets = repeated(400, size, jitter, n_features)
    rows = np.arange(len(y))
    found = with_near_copies(rows, X, y, rows < 0)
    assert len(set(zip(found, sets, strict=True))) == len(set(found)) < 420


def test_near_copies_hide_no_noise():
    sample, _ = repeated(400, 3, 0.2)
    found = hoc().fit(sample.X, sample.noisy)
    assert found.noise_rate_ == pytest.approx(sample.noise_rate, abs=0.02)


def test_paraphrases_in_sparse_words_are_found():
    rng, sets = np.random.default_rng(0), np.arange(300).repeat(3)
    words = rng.integers(20_000, size=(300, 30))[sets]
    words[:, 0] = rng.integers(20_000, size=900)
    X = sp.csr_array((np.ones(words.size), (np.arange(900).repeat(30), words.ravel())))
    rows = np.arange(900)
    assert len(set(with_near_copies(rows, X, sets % 3, rows < 0))) < 320


def test_ordinary_rows_tight_classes_and_fresh_labels_are_no_near_copies(blobs):
    (X, true, _), sets = repeated(300, 5, 0.05)
    rows = np.arange(1500)
    fresh = noise.flip_pairs(true, 0.2, random_state=0)
    for features, labels in (
        (blobs.X, blobs.true),
        (blobs.X[:, :2], blobs.true),
        (X, sets),
        (X, fresh),
    ):
        assert_array_equal(with_near_copies(rows, features, labels, rows < 0), rows)


def test_without_groups_a_patients_rows_hide_the_noise():
    assert hoc().fit(PATIENTS.X, PATIENTS.noisy).noise_rate_ < 0.03


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "estimator",
    [
        hoc(),
        hoc(local=True),
        hoc(sample_size=1500),
        hoc(class_model=KNeighborsClassifier()),
        pytest.param(hoc(algorithm="partitioned"), marks=pytest.mark.slow),
        pytest.param(hoc(algorithm="torch"), marks=pytest.mark.slow),
        pytest.param(ManifoldTransitionEstimator(random_state=0), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_a_groups_rows_do_not_vouch_for_one_another(estimator):
    X, true, y = PATIENTS
    fitted = pickle.loads(pickle.dumps(estimator.fit(X, y, groups=GROUPS.astype(str))))
    assert fitted.noise_rate_ == pytest.approx(PATIENTS.noise_rate, abs=0.04)
    assert np.mean(fitted.suggested_labels_ == true) > 0.95
    assert np.mean(fitted.predict_label_errors(X + 0.01, y).suggested_labels == true) > 0.85


@pytest.mark.parametrize("form", ["all", "rounds", "graph"])
def test_the_published_method_takes_groups(form):
    X, settings = PATIENTS.X, {"sample_size": 2000, "n_rounds": 3} if form == "rounds" else {}
    if form == "graph":
        X, settings = (
            KNeighborsTransformer(n_neighbors=200).fit_transform(X),
            {"metric": "precomputed"},
        )
    found = hoc(refine=False, **settings).fit(X, PATIENTS.noisy, groups=GROUPS)
    assert found.noise_rate_ > PATIENTS.noise_rate / 2


def test_a_few_large_groups_lose_no_accuracy(blobs):
    groups = np.minimum(np.arange(1500) // 150, 6)
    y = np.where(np.arange(1500) % 7, blobs.noisy, -1)
    found = hoc(unlabeled=[-1]).fit(blobs.X, y, groups=groups)
    assert np.mean(found.suggested_labels_ == blobs.true) > 0.99
    assert blobs.error(found.transition_matrix_) < 0.04


def test_groups_on_a_gpu(cuda):
    found = hoc().fit(torch.as_tensor(PATIENTS.X).to(cuda), PATIENTS.noisy, groups=GROUPS)
    assert np.mean(found.suggested_labels_ == PATIENTS.true) > 0.95


@pytest.mark.slow
def test_groups_on_dask():
    found = hoc(sample_size=2000).fit(
        da.from_array(PATIENTS.X, (700, -1)), PATIENTS.noisy, groups=GROUPS
    )
    assert np.mean(found.suggested_labels_ == PATIENTS.true) > 0.95


@allow_doubts
@pytest.mark.parametrize(
    ("backbone", "n_seeds"), [("linear", 1), pytest.param("mlp", 5, marks=pytest.mark.slow)]
)
def test_the_classifier_holds_groups_out(backbone, n_seeds):
    """A network stops early on a dozen patients, so its gain varies by 0.02 between seeds."""
    (X, _, y), test = PATIENTS, noisy_blobs(1000, n_features=40, seed=1)

    def gain(seed):
        classifier = NoiseCorrectedClassifier(backbone, random_state=seed)
        model = make_pipeline(StandardScaler(), classifier)
        alone = model.fit(X, y).score(test.X, test.true)
        with sklearn.config_context(enable_metadata_routing=True):
            return model.fit(X, y, groups=GROUPS).score(test.X, test.true) - alone

    assert np.mean([gain(seed) for seed in range(n_seeds)]) > 0.05


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_the_classifier_holds_copies_out_together(jitter):
    (X, _, y), test = repeated(400, 5, jitter, 200)[0], noisy_blobs(500, n_features=200, seed=1)
    assert NoiseCorrectedClassifier(random_state=0).fit(X, y).score(test.X, test.true) > 0.98


def test_an_audit_takes_groups_or_their_column(run):
    X, true, y = PATIENTS
    audit = Audit(X, y, groups=GROUPS)
    assert np.mean(audit.labels == true) > 0.95
    names = np.where(np.arange(len(y)) % 500, GROUPS.astype(str), "")
    found = run(
        pd.DataFrame(X).add_prefix("f").assign(patient=names, label=y), "--group-column", "patient"
    )
    assert found.n_features == 40
    assert_allclose(found.noise_rate, audit.summary["noise_rate"], atol=0.03)


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({}, GROUPS % 4, "at least 5 values"),
        ({}, GROUPS[:9], "groups has 9 rows"),
        ({"refine": False, "local": True}, GROUPS, "needs refine=True"),
    ],
)
def test_groups_that_cannot_be_honoured_are_refused(settings, groups, message):
    with pytest.raises(ValueError, match=message):
        hoc(**settings).fit(PATIENTS.X, PATIENTS.noisy, groups=groups)
