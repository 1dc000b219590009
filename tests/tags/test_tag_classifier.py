"""Training through the noise of several tags a row."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from tag_cases import TAGS, as_lists, tagged
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from samples import allow_doubts
from sklearn_noisyT import (
    HOCTransitionEstimator,
    MultiLabelTransitionEstimator,
    NoiseCorrectedClassifier,
)
from sklearn_noisyT.nn import MultiLabelForwardLoss

DATA, TEST = tagged(1500, gap=4, missing=0.45, spurious=0.01), tagged(1000, gap=4, seed=1)
T = [[0.99, 0.01], [0.45, 0.55]]
QUICK = {"max_epochs": 12, "learning_rate": 0.02}


def fit(backbone="linear", X=DATA.X, Y=DATA.noisy, given=None, **parameters):
    model = NoiseCorrectedClassifier(backbone, random_state=0, **parameters)
    return model.fit(X, Y, **given or {})


def f1(model, X=TEST.X):
    return f1_score(TEST.true, model.predict(X), average="micro")


def flat_network(n_features, n_tags):
    return nn.Sequential(nn.Flatten(), nn.Linear(n_features, 32), nn.ReLU(), nn.Linear(32, n_tags))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("backbone", "parameters"),
    [
        ("linear", {}),
        ("mlp", QUICK),
        (LogisticRegression(), {}),
        (KNeighborsClassifier(15), {}),
    ],
    ids=repr,
)
def test_the_correction_finds_the_tags_that_were_left_out(backbone, parameters):
    model = pickle.loads(pickle.dumps(fit(backbone, **parameters)))
    assert f1(model) > 0.93
    assert f1(fit(backbone, correction="none", **parameters)) < 0.8
    assert_allclose(model.transition_matrix_, [T] * 4, atol=0.08)
    assert_array_equal(model.predict(TEST.X), model.predict_proba(TEST.X) > 0.5)
    assert_allclose(model.predict_noisy_proba(DATA.X).mean(0), DATA.noisy.mean(0), atol=0.03)
    assert model.score(TEST.X, TEST.true) == (model.predict(TEST.X) == TEST.true).all(1).mean()


def test_a_module_on_images_estimates_the_noise_on_its_own_features():
    model = fit(flat_network, DATA.X.reshape(-1, 3, 4), **QUICK)
    assert (model.recipe_, type(model.transition_estimator_)) == (
        "staged",
        MultiLabelTransitionEstimator,
    )
    assert f1(model, TEST.X.reshape(-1, 3, 4)) > 0.92


def test_a_dataset_has_its_tags_in_its_items_and_resumes(tmp_path):
    items = torch.utils.data.TensorDataset(torch.tensor(DATA.X).float(), torch.tensor(DATA.noisy))
    first, second = (fit(flat_network, items, None, checkpoint_dir=tmp_path, **QUICK) for _ in "12")
    assert f1(first) > 0.92
    assert_array_equal(first.predict_proba(TEST.X), second.predict_proba(TEST.X))


def test_a_pipeline_backbone_reads_raw_text():
    texts, test_texts = (
        [f"{' '.join(tags)} r{row}" for row, tags in enumerate(as_lists(part.true))]
        for part in (DATA, TEST)
    )
    backbone = make_pipeline(CountVectorizer(min_df=5), LogisticRegression())
    assert f1(fit(backbone, texts, sp.csr_matrix(DATA.noisy)), test_texts) > 0.98


def test_the_linear_backbone_without_correction_is_a_logistic_regression():
    found = fit(correction="none", alpha=1e-6)
    expected = [LogisticRegression(C=1e9, tol=1e-8).fit(DATA.X, y).coef_[0] for y in DATA.noisy.T]
    assert_allclose(found.coef_, expected, atol=0.01)


@pytest.mark.parametrize("backbone", ["linear", LogisticRegression()], ids=repr)
def test_the_matrices_may_be_given_or_frozen(backbone):
    table = pd.DataFrame(DATA.noisy, columns=TAGS)
    estimator = MultiLabelTransitionEstimator(random_state=0).fit(DATA.X, table[TAGS[::-1]])
    frozen = fit(backbone, Y=table, transition=FrozenEstimator(estimator))
    assert_array_equal(frozen.transition_matrix_, estimator.transition_matrix_[::-1])
    assert min(f1(frozen), f1(fit(backbone, transition=T))) > 0.93


@pytest.mark.parametrize("backbone", ["linear", "mlp", LogisticRegression()], ids=repr)
def test_unknown_cells_are_not_learnt_as_absent_and_verified_ones_are_true(backbone):
    parameters = {"correction": "none"} | (QUICK if backbone == "mlp" else {})
    is_hidden = np.random.default_rng(7).random(DATA.true.shape) < 0.6
    assert f1(fit(backbone, Y=np.where(is_hidden, np.nan, DATA.true), **parameters)) > 0.93
    verified = np.where(DATA.true != DATA.noisy, DATA.true, np.nan)
    assert f1(fit(backbone, given={"verified": verified}, **parameters)) > 0.93


@allow_doubts
@pytest.mark.parametrize("backbone", ["linear", LogisticRegression()], ids=repr)
def test_a_tag_that_no_row_has_is_never_predicted(backbone):
    model = fit(backbone, Y=np.column_stack([DATA.noisy, np.zeros(1500)]))
    assert model.predict_proba(TEST.X)[:, 4].max() < 0.05


def test_unknown_cells_can_be_cross_validated():
    Y = np.where(np.random.default_rng(7).random(DATA.true.shape) < 0.3, np.nan, DATA.true)
    assert cross_val_score(NoiseCorrectedClassifier(), DATA.X, Y, cv=KFold(2)).min() > 0.85


def test_a_search_reaches_the_estimators_parameters():
    model = NoiseCorrectedClassifier(transition=MultiLabelTransitionEstimator(), random_state=0)
    grid = {"transition__metric": ["cosine", "euclidean"]}
    search = GridSearchCV(model, grid, scoring="f1_micro", cv=2).fit(DATA.X, DATA.noisy)
    used = search.best_estimator_.transition_estimator_
    assert (used.metric, f1(search) > 0.93) == (search.best_params_["transition__metric"], True)


@pytest.mark.parametrize("backbone", ["linear", "mlp"])
def test_cuda_gives_as_good_a_model(backbone, cuda):
    X, Y = (torch.tensor(values, device=cuda) for values in (DATA.X, DATA.noisy))
    assert f1(fit(backbone, X, Y, **(QUICK if backbone == "mlp" else {}))) > 0.93


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"correction": "backward"}, "correction must be 'forward' or 'none'"),
        ({"recipe": "joint"}, "recipe must be"),
        ({"class_weight": "balanced"}, "class_weight must be None"),
        ({"transition": HOCTransitionEstimator()}, "MultiLabelTransitionEstimator"),
        ({"transition": np.eye(4)}, r"\(4, 2, 2\)"),
        ({"given": {"sources": np.zeros(1500)}}, "no sources"),
        ({"backbone": nn.Sequential(nn.Linear(12, 4), nn.Sigmoid())}, "last sigmoid"),
        ({"backbone": MultiOutputClassifier(LogisticRegression())}, "classifier inside"),
        ({"Y": DATA.noisy[:, 0], "transition": MultiLabelTransitionEstimator()}, "several tags"),
    ],
)
def test_what_does_not_go_with_tags_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(**parameters)


def test_the_loss_is_the_cross_entropy_of_the_given_tags():
    logits = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    target = torch.tensor(DATA.noisy[:50, :2]).float()
    plain = binary_cross_entropy_with_logits(logits, target)
    assert MultiLabelForwardLoss([np.eye(2)] * 2)(logits, target) == pytest.approx(plain)

    given = torch.tensor([0.01, 0]) + torch.tensor([0.54, 1]) * logits.sigmoid()
    expected = -torch.where(target == 1, given, 1 - given).log()
    target[0, 0], target[1, 1] = torch.nan, -100
    expected[0, 0] = expected[1, 1] = 0
    assert_allclose(MultiLabelForwardLoss([T, np.eye(2)], "none")(logits, target), expected, 1e-4)
    assert MultiLabelForwardLoss([T, np.eye(2)])(logits, target) == pytest.approx(
        expected.sum() / 98
    )


def test_the_loss_is_finite_at_any_logit_and_refuses_other_targets():
    logits = torch.tensor([[-1e4], [1e4]], dtype=torch.half, requires_grad=True)
    loss = MultiLabelForwardLoss([np.eye(2)])
    loss(logits, torch.tensor([[1], [0]])).backward()
    assert logits.grad.isfinite().all()
    with pytest.raises(ValueError, match=r"got 0\.5"):
        loss(logits, torch.full((2, 1), 0.5))
    with pytest.raises(ValueError, match=r"shape \(n, 1\)"):
        loss(torch.zeros(2, 3), torch.zeros(2, 3))
