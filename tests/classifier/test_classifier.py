"""The classifier's linear and scikit-learn backbones, its noise models, and model selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from samples import NAMES, T3, allow_doubts, noisy_blobs, regional_blobs
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
)
from sklearn_noisyT._training.linear import loss, solver
from sklearn_noisyT.metrics import corrected_accuracy, corrected_log_loss

STRONG = np.array([[0.55, 0.45, 0], [0, 0.9, 0.1], [0, 0, 1]])
TRAIN, TEST = (noisy_blobs(4000, STRONG, gap=3, seed=seed) for seed in (0, 1))


def fit(X=TRAIN.X, y=TRAIN.noisy, weights=None, **parameters):
    return NoiseCorrectedClassifier(random_state=0, **parameters).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("correction", ["forward", "backward", "reweight"])
@pytest.mark.parametrize("transition", [None, STRONG], ids=["estimated", "given"])
def test_each_correction_nears_the_best_possible_accuracy(correction, transition):
    assert fit(correction=correction, transition=transition).score(TEST.X, TEST.true) > 0.95


def test_no_correction_is_logistic_regression():
    X = TRAIN.X / np.sqrt(TRAIN.X.var(axis=0).sum())
    expected = LogisticRegression(C=1 / 5, tol=1e-8).fit(X, TRAIN.noisy).predict_proba(X)
    found = fit(X, correction="none", alpha=5)
    assert_allclose(found.predict_proba(X), expected, atol=3e-3)
    assert found.score(X, TRAIN.true) < 0.88


def test_probabilities_are_of_the_true_class_and_noisy_ones_of_the_label():
    model = fit(y=NAMES[TRAIN.noisy])
    assert_allclose(
        model.predict_proba(TEST.X[TEST.true == 0]).mean(axis=0), [0.95, 0.02, 0.02], atol=0.03
    )
    assert_allclose(
        model.predict_noisy_proba(TEST.X[TEST.true == 0]).mean(axis=0), STRONG[0], atol=0.05
    )


def test_correction_does_not_hurt_on_clean_labels():
    corrected, plain = fit(y=TRAIN.true), fit(y=TRAIN.true, correction="none")
    assert corrected.score(TEST.X, TEST.true) > plain.score(TEST.X, TEST.true) - 0.003


def test_a_matrix_follows_its_labels_and_may_name_classes_that_y_lacks():
    wider = np.eye(4)
    wider[1:, 1:] = STRONG[::-1, ::-1]
    model = fit(y=NAMES[TRAIN.noisy], transition=wider, labels=["yak", *NAMES[::-1]])
    assert_allclose(model.transition_matrix_, STRONG, atol=1e-9)
    table = pd.DataFrame(STRONG, NAMES, NAMES).iloc[::-1, ::-1]
    model = fit(y=NAMES[TRAIN.noisy], transition=table)
    assert_allclose(model.transition_matrix_, STRONG, atol=1e-9)
    scores = [corrected_accuracy(T)(model, TEST.X, NAMES[TEST.noisy]) for T in (table, STRONG)]
    assert scores[0] == pytest.approx(scores[1])
    with pytest.raises(ValueError, match="same order"):
        fit(transition=table.iloc[::-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["default", "manifold", "published", "frozen", "precomputed", "backward"]
)
def test_a_matrix_for_each_row_is_used(form):
    sample, rows = regional_blobs(3000)
    local = HOCTransitionEstimator(local=True, random_state=0)
    transition = {
        "manifold": ManifoldTransitionEstimator(max_epochs=3),
        "published": HOCTransitionEstimator(local=True, refine=False),
        "precomputed": "precomputed",
        "frozen": FrozenEstimator(local.fit(sample.X, sample.noisy)),
    }.get(form)
    model = NoiseCorrectedClassifier(transition=transition, random_state=0)
    model.set_params(correction="backward" if form == "backward" else "forward")
    if form == "precomputed":
        model = make_pipeline(local.set_params(passthrough=True), model)
    model.fit(sample.X, sample.noisy)
    assert model.score(sample.X, sample.true) > 0.98
    X, model = (
        (model[0].transform(sample.X), model[1]) if form == "precomputed" else (sample.X, model)
    )
    assert np.abs(model.predict_noisy_proba(X) - rows).sum(axis=1).mean() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"transition": STRONG}, {"correction": "reweight"}])
def test_a_scikit_learn_backbone(settings):
    backbone = HistGradientBoostingClassifier(max_iter=20, max_depth=3)
    assert fit(backbone=backbone, **settings).score(TEST.X, TEST.true) > 0.93
    assert not hasattr(backbone, "classes_")


def test_what_predictions_do_not_need_may_be_dropped():
    model = fit(transition=STRONG)
    del model.alpha_
    assert model.score(TEST.X, TEST.true) > 0.95


def test_sparse_unscaled_and_shaped_features():
    expected = fit(transition=STRONG).score(TEST.X, TEST.true)
    for convert in (
        sp.csr_matrix,
        lambda X: 1e6 + X * np.logspace(-3, 4, 12),
        lambda X: X.reshape(-1, 3, 4),
    ):
        found = fit(convert(TRAIN.X), transition=STRONG).score(convert(TEST.X), TEST.true)
        assert found == pytest.approx(expected, abs=0.01)


def test_streaming_gives_the_result_of_holding(monkeypatch, tmp_path):
    expected = fit(transition=STRONG, alpha=1).coef_
    monkeypatch.setattr(loss, "CACHE_BYTES", 0)
    monkeypatch.setattr(solver, "_SELECTION_ROWS", 1000)
    np.save(tmp_path / "X.npy", TRAIN.X)
    found = fit(np.load(tmp_path / "X.npy", mmap_mode="r"), transition=STRONG, alpha=1).coef_
    assert_allclose(found, expected, atol=0.01)


def test_weights_count_as_repeated_rows():
    weights = np.random.default_rng(9).integers(3, size=4000)
    repeated = TRAIN.part(np.arange(4000).repeat(weights))
    expected = fit(repeated.X, repeated.noisy, transition=STRONG, alpha=1).predict_proba(TEST.X)
    found = fit(weights=weights, transition=STRONG, alpha=1).predict_proba(TEST.X)
    assert_allclose(found, expected, atol=0.01)


def test_balanced_class_weights_follow_the_true_classes():
    X, _, noisy = noisy_blobs(6000, STRONG, gap=2, prior=[0.75, 0.1, 0.15])
    even = noisy_blobs(6000, gap=2, seed=1)
    predicted = fit(X, noisy, transition=STRONG, class_weight="balanced").predict(even.X)
    assert_allclose(np.bincount(predicted) / 6000, 1 / 3, atol=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transition": T3.T}, "transpose"),
        ({"transition": np.eye(4)}, "labels="),
        ({"transition": "precomputed"}, "passthrough=True"),
        ({"transition": "hoc"}, "transition must be"),
        ({"transition": StandardScaler()}, "no transition_matrix_"),
        ({"backbone": KNeighborsClassifier(), "correction": "reweight"}, "sample_weight"),
        ({"backbone": KNeighborsClassifier(), "weights": 1 + np.arange(4000)}, "sample_weight"),
        ({"backbone": RidgeClassifier()}, "predict_proba"),
        ({"backbone": "cnn"}, "backbone"),
        ({"recipe": "joint", "transition": T3}, "ManifoldTransitionEstimator"),
        ({"class_weight": {"ant": 2}}, "class_weight names 'ant'"),
        ({"weights": -np.ones(4000)}, "negative"),
        ({"alpha": np.nan}, "alpha"),
        ({"X": TRAIN.X * 1e170, "transition": T3}, "Rescale"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(**settings)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("transition", [None, "precomputed"])
@pytest.mark.parametrize("local", [False, True])
def test_a_forgotten_passthrough_is_named(transition, local):
    steps = HOCTransitionEstimator(local=local), NoiseCorrectedClassifier(transition=transition)
    with pytest.raises(ValueError, match=r"nothing but transition matrices.*passthrough=True"):
        make_pipeline(*steps).fit(*regional_blobs(1000)[0][::2])


def test_features_that_only_look_like_matrices_are_not_refused():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    chances = np.clip(y[:, None] + rng.normal(0, 0.2, (400, 2)), 0.01, 0.99)
    for values in (chances, chances.round()):
        X = np.c_[values[:, 0], 1 - values[:, 0], 1 - values[:, 1], values[:, 1]]
        assert fit(X, y).score(X, y) > 0.95


def test_corrected_scores_estimate_the_clean_ones():
    model, large = fit(correction="none"), noisy_blobs(50_000, STRONG, gap=3, seed=2)
    accuracy = pickle.loads(pickle.dumps(corrected_accuracy(STRONG)))
    assert accuracy(model, large.X, large.noisy) == pytest.approx(
        model.score(large.X, large.true), abs=0.01
    )
    clean_loss = log_loss(large.true, model.predict_proba(large.X))
    assert corrected_log_loss(STRONG)(model, large.X, large.noisy) == pytest.approx(
        -clean_loss, abs=0.02
    )


def test_corrected_scores_choose_the_corrected_model_and_log_loss_does_not():
    reference = HOCTransitionEstimator(random_state=0).fit(TRAIN.X, TRAIN.noisy)
    scoring = {
        "accuracy": corrected_accuracy(reference),
        "loss": corrected_log_loss(reference),
        "plain": "neg_log_loss",
    }
    model = NoiseCorrectedClassifier(transition=FrozenEstimator(reference), alpha=1)
    search = GridSearchCV(
        model, {"correction": ["none", "forward"]}, scoring=scoring, refit=False, cv=3
    )
    results = search.fit(TRAIN.X, TRAIN.noisy, sample_weight=np.ones(4000)).cv_results_
    assert [results[f"mean_test_{name}"].argmax() for name in scoring] == [1, 1, 0]


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("precomputed", [False, True])
def test_pipelines_in_a_parallel_search_with_a_class_missing_from_a_fold(precomputed):
    X, y = TRAIN.X[:900].copy(), np.r_[["yak"] * 4, NAMES[TRAIN.noisy[4:900]]]
    X[:4, 5] += 10
    pipeline = make_pipeline(
        HOCTransitionEstimator(passthrough=True) if precomputed else StandardScaler(),
        NoiseCorrectedClassifier(
            transition="precomputed" if precomputed else HOCTransitionEstimator()
        ),
    )
    reference = HOCTransitionEstimator(random_state=0).fit(X, y)
    scoring = {"accuracy": corrected_accuracy(reference), "loss": corrected_log_loss(reference)}
    grid = {"noisecorrectedclassifier__alpha": [0.3, 1e6]}
    search = GridSearchCV(
        pipeline, grid, scoring=scoring, refit="loss", cv=KFold(3), n_jobs=2, error_score="raise"
    )
    assert search.fit(X, y).best_index_ == 0
    assert np.mean(search.predict(TEST.X) == NAMES[TEST.true]) > 0.9


@allow_doubts
def test_groups_and_weights_are_routed():
    groups = np.arange(500).repeat(3)
    X, y = (
        TRAIN.X[groups] + np.random.default_rng(0).normal(0, 0.01, (1500, 12)),
        TRAIN.noisy[groups],
    )
    weights = 1.0 + groups % 2
    with sklearn.config_context(enable_metadata_routing=True):
        first = HOCTransitionEstimator(passthrough=True, random_state=0)
        last = NoiseCorrectedClassifier(transition="precomputed", random_state=0)
        pipeline = make_pipeline(first, last.set_fit_request(sample_weight=True))
        search = GridSearchCV(pipeline, {}, scoring=corrected_accuracy(STRONG), cv=KFold(2))
        found = search.fit(X, y, label_groups=groups, sample_weight=weights).best_estimator_
    last.fit(first.fit_transform(X, y, groups), y, sample_weight=weights, label_groups=groups)
    assert_array_equal(found[-1].coef_, last.coef_)
    assert found[0].noise_rate_ > 0.12


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["linear", "mlp", LogisticRegression()], ids=str)
def test_no_transition_is_exactly_the_default_estimator(backbone):
    X, _, y = regional_blobs(600)[0]
    settings = {"max_epochs": 2} if backbone == "mlp" else {}
    none, given = (
        NoiseCorrectedClassifier(backbone, transition=one, random_state=3, **settings).fit(X, y)
        for one in (None, HOCTransitionEstimator(random_state=3))
    )
    assert_array_equal(none.predict_proba(X), given.predict_proba(X))
    assert_array_equal(none.predict_noisy_proba(X), given.predict_noisy_proba(X))


@pytest.mark.parametrize("backbone", ["linear", "mlp", LogisticRegression()], ids=str)
def test_unlabelled_rows_are_not_trained_on(backbone, blobs):
    y = np.where(np.arange(1500) % 3, None, NAMES[blobs.noisy])
    y[1] = "?"
    transition = HOCTransitionEstimator(unlabeled=[None, "?"])
    model = NoiseCorrectedClassifier(backbone, transition=transition, random_state=0).fit(
        blobs.X, y
    )
    assert_array_equal(model.classes_, NAMES)
    assert_allclose(model.predict_proba(blobs.X).mean(axis=0), 1 / 3, atol=0.06)
    assert model.score(blobs.X, NAMES[blobs.true]) > 0.95
    labeled = np.arange(1500) % 3 == 0
    for score in (type(model).score, corrected_accuracy(model), corrected_log_loss(model)):
        expected = score(model, blobs.X[labeled], y[labeled])
        assert score(model, blobs.X, y) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"transition=HOCTransitionEstimator\(unlabeled"):
        model.set_params(transition=None).fit(blobs.X, y)


def test_each_row_trains_through_its_own_sources_noise():
    (X, true, _), test = (noisy_blobs(n, gap=2, n_features=40, seed=n) for n in (900, 3000))
    sources = np.arange(900) % 2
    y = (true + sources * (np.random.default_rng(0).random(900) < 0.8)) % 3
    model = NoiseCorrectedClassifier(random_state=0)
    without = log_loss(test.true, model.fit(X, y).predict_proba(test.X))
    assert log_loss(test.true, model.fit(X, y, sources=sources).predict_proba(test.X)) < without
    assert_allclose(model.transition_estimator_.source_noise_rates_, [0, 0.8], atol=0.15)
