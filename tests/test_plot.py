import io
import sys
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT.plot import NoiseMapDisplay, TrainingHistoryDisplay, TransitionMatrixDisplay

X, TRUE = make_blobs(300, n_features=5, centers=3, random_state=0)
WRONG = (TRUE == 0) & (np.arange(300) % 4 == 0)
LABELS = np.array(["ant", "bee", "cat"])[TRUE + WRONG]
HISTORY = [
    {"stage": "warm-up", "epoch": 1, "train_loss": 3.0},
    {"stage": "warm-up", "epoch": 2, "train_loss": 2.0},
    {"stage": "main", "epoch": 1, "train_loss": 1.0, "validation_loss": 1.5, "gain": 0.7},
]


@pytest.fixture(autouse=True)
def figures():
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    return make_pipeline(StandardScaler(), HOCTransitionEstimator(random_state=0)).fit(X, LABELS)


def test_the_matrix_has_true_classes_down_the_side(fitted):
    _, ax = plt.subplots()
    display = TransitionMatrixDisplay.from_estimator(fitted, ax=ax, cmap="Reds")
    assert display.ax_ is ax
    assert display.im_.get_cmap().name == "Reds"
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("True class", "Given label")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["ant", "bee", "cat"]
    ant_as_bee = display.text_[0, 1]
    assert ant_as_bee.get_position() == (1, 0)
    assert int(ant_as_bee.get_text()) == pytest.approx(WRONG.sum(), abs=3)
    assert display.text_[1, 0].get_text() == ""
    assert [display.text_[1, 1].get_color(), display.text_[1, 0].get_color()] == ["white", "black"]


def test_names_are_not_read_as_mathematics():
    names = ["$5 to $10", r"$\oops$"]
    display = TransitionMatrixDisplay(np.eye(2), display_labels=names).plot()
    display.figure_.savefig(io.BytesIO())
    assert [label.get_text() for label in display.ax_.get_xticklabels()] == names


def test_a_large_matrix_gets_few_ticks_and_no_figures():
    display = TransitionMatrixDisplay(np.eye(150)).plot(colorbar=False)
    assert display.text_ is None
    assert_array_equal(display.ax_.get_xticks(), np.arange(0, 150, 5))
    assert display.figure_.axes == [display.ax_]


def test_the_map_keeps_each_row_with_its_value(fitted):
    own = np.column_stack([np.arange(300), TRUE])
    display = NoiseMapDisplay.from_estimator(fitted, X, projection=own, subsample=100)
    rows, values = display.scatter_.get_offsets()[:, 0].astype(int), display.scatter_.get_array()
    assert len(set(rows)) == 100
    assert_array_equal(values > 0.5, WRONG[rows])
    assert (np.diff(values) >= 0).all()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("projection", "convert"),
    [("tsne", np.asarray), ("pca", pd.DataFrame), ("pca", sp.coo_matrix), ("pca", torch.tensor)],
)
def test_projections_keep_clusters_apart(projection, convert):
    estimator = HOCTransitionEstimator(random_state=0).fit(convert(X), LABELS)
    points = NoiseMapDisplay.from_estimator(
        estimator, convert(X), projection=projection, random_state=0
    ).coordinates
    assert points.shape == (300, 2)
    assert KNeighborsClassifier().fit(points, TRUE).score(points, TRUE) > 0.95


def test_flip_rates_follow_each_rows_matrix():
    estimator = SimpleNamespace(
        label_error_proba_=np.zeros(9),
        class_prior_=np.array([0.25, 0.75]),
        predict_transition=lambda rows: np.array([[[1 - x, x], [0, 1]] for x, _ in rows]),
    )
    rows = [[0.0, 1], [0.4, 2], [0.2, 3]]
    display = NoiseMapDisplay.from_estimator(estimator, rows, values="flip_rate")
    assert_allclose(display.values, [0, 0.1, 0.05])
    assert_array_equal(display.coordinates, rows)
    estimator.classes_ = np.array(["a", "b"])
    display = NoiseMapDisplay.from_estimator(
        estimator, rows, values="flip_rate", classes=list("aab")
    )
    assert_allclose(display.values, [0, 0.4, 0])


def test_the_history_runs_through_its_stages():
    pipeline = Pipeline([("skip", "passthrough"), ("last", SimpleNamespace(history_=HISTORY))])
    display = TrainingHistoryDisplay.from_estimator(SimpleNamespace(best_estimator_=pipeline))
    assert list(display.lines_) == ["train_loss", "validation_loss"]
    assert_array_equal(display.lines_["train_loss"].get_xdata()[:4], [1, 2, np.nan, 3])
    assert_array_equal(display.lines_["train_loss"].get_ydata()[:4], [3, 2, np.nan, 1])
    stages = display.ax_.child_axes[0].get_xticklabels()
    assert {text.get_text(): text.get_position()[0] for text in stages} == {
        "warm-up": 1.5,
        "main": 3,
    }
    assert np.nansum(display.plot(metrics="gain").lines_["gain"].get_ydata()) == 0.7


def test_bad_input_is_named_and_opens_no_figure(fitted):
    with pytest.raises(NotFittedError):
        TransitionMatrixDisplay.from_estimator(HOCTransitionEstimator())
    with pytest.raises(ValueError, match="Pass its transpose"):
        TransitionMatrixDisplay([[0.7, 0], [0.3, 1]]).plot()
    with pytest.raises(ValueError, match="display_labels has 1 rows"):
        TransitionMatrixDisplay.from_estimator(fitted, display_labels=["ant"])
    with pytest.raises(ValueError, match="Pass the X of fit"):
        NoiseMapDisplay.from_estimator(fitted, X[:10])
    with pytest.raises(ValueError, match=r"not \(300, 2\)"):
        NoiseMapDisplay.from_estimator(fitted, X, projection=X)
    with pytest.raises(ValueError, match="needs history_"):
        TrainingHistoryDisplay.from_estimator(fitted)
    with pytest.raises(ValueError, match="among 'gain', 'train_loss'"):
        TrainingHistoryDisplay(HISTORY).plot(metrics="loss")
    assert not plt.get_fignums()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        TransitionMatrixDisplay(np.eye(2)).plot()
