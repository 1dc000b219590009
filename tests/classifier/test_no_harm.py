"""The classifier on tables and text, with any scikit-learn backbone, and backing off."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from samples import noisy_blobs, noisy_texts, orders, regional_blobs, text_model
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier, noise

STRONG = np.array([[0.55, 0.45, 0], [0, 0.9, 0.1], [0, 0, 1]])


def classifier(*backbone, **settings):
    return NoiseCorrectedClassifier(*backbone, random_state=0, **settings)


def test_clean_ordered_classes_are_learnt():
    X = np.random.default_rng(0).standard_normal((2000, 10))
    y = np.digitize(X[:, 0], [-0.43, 0.43])
    assert classifier().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize(
    "transition", [None, [[0.9, 0.1], [0.25, 0.75]]], ids=["estimated", "given"]
)
def test_boosting_gains_on_a_table(transition):
    (X, _, y), (X_test, true, _) = orders(1500), orders(1000, seed=1)
    X, X_test = X.drop(columns="placed"), X_test.drop(columns="placed")
    boosting = HistGradientBoostingClassifier(max_iter=40, random_state=0)
    model = pickle.loads(pickle.dumps(classifier(boosting, transition=transition).fit(X, y)))
    assert 1 - model.score(X_test, true) < (1 - boosting.fit(X, y).score(X_test, true)) / 2
    assert_allclose(model.predict_noisy_proba(X_test).mean(axis=0)[1], y.mean(), atol=0.04)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("backbone", ["linear", "mlp"])
@pytest.mark.parametrize("form", ["default", "frozen", "precomputed"])
def test_the_built_in_backbones_read_a_table(backbone, form):
    X, true, y = noisy_blobs(600)
    # One category alone would prove no noise, so it tells only the third class.
    table = orders(600).X.assign(kind=np.array(["a", "a", "c"])[true], x=X[:, 0] - X[:, 1])
    estimator = HOCTransitionEstimator(local=True, random_state=0)
    model = classifier(backbone, max_epochs=20 if backbone == "mlp" else None)
    if form == "frozen":
        model.set_params(transition=FrozenEstimator(estimator.fit(table, y)))
    if form == "precomputed":
        estimator.set_params(passthrough=True)
        model = make_pipeline(estimator, model.set_params(transition="precomputed"))
    assert model.fit(table, y).score(table, true) > 0.99


def test_a_pipeline_reads_columns_by_name_with_precomputed_matrices():
    X, true, y = noisy_blobs(600)
    table = orders(600).X.assign(kind=np.array(["a", "b", "c"])[true], x=X[:, 0])
    backbone = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression()
    )
    model = make_pipeline(
        HOCTransitionEstimator(passthrough=True), classifier(backbone, transition="precomputed")
    )
    assert model.fit(table, y).score(table, true) == 1


def test_a_matrix_for_each_row_of_a_table():
    (X, _, y), rows = regional_blobs(2000)
    table = orders(2000).X[["size"]].assign(**{f"x{i}": X[:, i] for i in range(6)})
    found = classifier().fit(table, y).predict_noisy_proba(table)
    assert np.abs(found - rows).sum(axis=1).mean() < 0.2


@pytest.mark.parametrize("routing", [False, True])
def test_raw_text_through_a_pipeline(routing, tmp_path):
    train, test = noisy_texts(900, STRONG), noisy_texts(300, seed=1)
    backbone = text_model().set_params(memory=str(tmp_path))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = classifier(backbone).fit(list(train.X), train.noisy)
        assert model.score(list(test.X), test.true) > 0.97
        assert model.predict_noisy_proba(list(test.X)).shape == (300, 3)
    assert backbone.fit(train.X, train.noisy).score(test.X, test.true) < 0.92


def test_a_backbone_without_weights_learns_the_likeliest_classes():
    train, test = (noisy_blobs(1500, STRONG, gap=4, seed=seed) for seed in (0, 1))
    backbone = make_pipeline(StandardScaler(), KNeighborsClassifier())
    assert classifier(backbone).fit(train.X, train.noisy).score(test.X, test.true) > 0.95
    assert backbone.fit(train.X, train.noisy).score(test.X, test.true) < 0.85


def test_no_correction_is_the_backbone_itself(blobs):
    backbone = make_pipeline(StandardScaler(), LogisticRegression())
    found = classifier(backbone, correction="none").fit(blobs.X, blobs.noisy).predict_proba(blobs.X)
    assert_allclose(found, backbone.fit(blobs.X, blobs.noisy).predict_proba(blobs.X), atol=1e-6)


def test_given_probabilities_reach_the_estimate():
    X, true, y = sample = noisy_blobs(900, gap=1)
    proba = 0.9 * np.eye(3)[true] + 0.1 / 3
    assert sample.error(classifier().fit(X, y, class_proba=proba).transition_matrix_) < 0.03


class Mistaken(HOCTransitionEstimator):
    """Estimates the noise of other labels than the classifier has."""

    def __noisyt_fit__(self, X, y):
        return super().__noisyt_fit__(X, noise.flip_pairs(y, 0.4, random_state=0))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("backbone", ["linear", LogisticRegression()], ids=str)
def test_the_default_backs_off_from_a_correction_that_fits_worse(backbone):
    X, y, _ = noisy_blobs(900, gap=3)
    assert classifier(backbone).fit(X, y).correction_ == "forward"
    assert (
        classifier(backbone, transition=Mistaken(), recipe="once").fit(X, y).correction_
        == "forward"
    )

    with pytest.warns(UserWarning, match="trained on the labels as given"):
        model = classifier(backbone, transition=Mistaken()).fit(X, y)
    assert model.correction_ == "none"
    plain = classifier(backbone, correction="none").fit(X, y)
    assert np.abs(model.predict_proba(X) - plain.predict_proba(X)).mean() < 0.005
    assert_allclose(model.predict_noisy_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_a_fit_is_reproduced_from_its_attributes():
    X, _, y = regional_blobs(1500, gap=2.5)[0]
    first = classifier().fit(X, y)
    again = classifier(
        transition=clone(first.transition_estimator_),
        correction=first.correction_,
        recipe=first.recipe_,
        alpha=first.alpha_,
        sharpness=first.sharpness_,
        soft_label_weight=0.15,
    )
    assert_allclose(again.fit(X, y).predict_proba(X), first.predict_proba(X), atol=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"max_epochs": 3, "batch_size": 9},
            "max_epochs, batch_size have no effect with the linear",
        ),
        ({"backbone": LogisticRegression(), "alpha": 2}, "alpha has no effect"),
        ({"soft_label_weight": 0.5, "correction": "none"}, "soft_label_weight has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(blobs, settings, message):
    with pytest.warns(UserWarning, match=message):
        classifier(**settings).fit(blobs.X, blobs.noisy)


def test_a_backbone_that_works_only_on_all_rows(blobs):
    X = np.c_[blobs.X[:, :3] > 2.5, np.arange(1500) == 0].astype(int)  # a value that occurs once
    with pytest.warns(UserWarning, match="without the backbone's own predictions"):
        assert (
            classifier(CategoricalNB(), recipe="once").fit(X, blobs.noisy).score(X, blobs.true)
            > 0.97
        )


@pytest.mark.parametrize("backbone", ["linear", LogisticRegression()], ids=str)
def test_noise_that_cannot_be_estimated_is_not_corrected(backbone):
    X, y, _ = noisy_blobs(600, gap=0, prior=[0.6, 0.2, 0.2])
    with pytest.warns(UserWarning) as caught:
        model = classifier(backbone).fit(X, y)
    assert "trained on the labels as given" in str(caught[-1].message)
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / 600, atol=0.03)
