"""The linear solver's hand-written losses against the public ones."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gradients import assert_gradient
from samples import T3, noisy_blobs
from sklearn_noisyT._model.row_noise import RowNoise
from sklearn_noisyT._training.linear.loss import LinearLoss, LinearProblem
from sklearn_noisyT.nn import BackwardLoss, ForwardLoss, ReweightLoss

X, _, LABELS = noisy_blobs(40, gap=1, n_features=4)
NOISE = RowNoise(T3, LABELS)
RNG = np.random.default_rng(0)
PARAMETERS, WEIGHTS = RNG.normal(size=(5, 3)), RNG.uniform(0.5, 2, 40)
LOGITS = torch.tensor(X @ PARAMETERS[:-1] + PARAMETERS[-1])


def reweighted_labels(rows):
    weights = NOISE.importance_weights(LOGITS.softmax(dim=1).numpy()[rows], rows)
    return NOISE.soft_labels(rows) * weights[:, None]


LOSSES = {
    ForwardLoss: LinearLoss(3, NOISE.columns, 1.0),
    BackwardLoss: LinearLoss(3, soft_labels=NOISE.unmixed_labels()),
    ReweightLoss: LinearLoss(3, soft_labels=reweighted_labels),
    "both terms": LinearLoss(3, NOISE.columns, 0.6, NOISE.soft_labels),
}


def problem(loss, features=X):
    return LinearProblem(features, np.arange(40), {"mean": np.zeros(4), "scale": np.ones(4)}, loss)


@pytest.mark.parametrize("public", [ForwardLoss, BackwardLoss, ReweightLoss])
def test_the_value_is_that_of_the_public_loss(public):
    expected = public(T3, "none")(LOGITS, torch.tensor(LABELS)).numpy() @ WEIGHTS
    value = problem(LOSSES[public]).evaluate(PARAMETERS, WEIGHTS).value
    assert value == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient(name, form):
    evaluate = problem(LOSSES[name], form(X)).evaluate
    assert_gradient(lambda x: evaluate(x, WEIGHTS)[:2], PARAMETERS, step=0.01, tolerance=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_curvature_is_the_gradients_slope_in_each_bias(form):
    evaluate = problem(LinearLoss(3, soft_labels=NOISE.soft_labels), form(X)).evaluate
    found = evaluate(PARAMETERS, WEIGHTS, with_curvature=True)
    np.testing.assert_array_equal(found.gradient, evaluate(PARAMETERS, WEIGHTS).gradient)
    for index in range(3):
        step = np.zeros((5, 3))
        step[-1, index] = 0.01
        above, below = (evaluate(PARAMETERS + sign * step, WEIGHTS).gradient for sign in (1, -1))
        slope = (above - below)[:, index] / 0.02
        np.testing.assert_allclose(found.curvature[:, index], slope, atol=2e-3)
