import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from samples import T3
from sklearn_noisyT.nn import BackwardLoss, ForwardLoss, ManifoldLoss, ReweightLoss, TransitionHead

RNG = np.random.default_rng(0)
LOGITS, TARGET = torch.tensor(RNG.normal(size=(6, 3))), torch.tensor([0, 1, 2, 0, 1, 2])
PROBA = LOGITS.softmax(dim=1).numpy()
LOSSES = [ForwardLoss, BackwardLoss, ReweightLoss]


def test_forward_and_reweighted_losses_have_their_known_values():
    own, noisy = PROBA[range(6), TARGET], (PROBA @ T3)[range(6), TARGET]
    assert_allclose(ForwardLoss(T3, "none")(LOGITS, TARGET), -np.log(noisy), atol=1e-6)
    assert_allclose(ReweightLoss(T3, "none")(LOGITS, TARGET), -own / noisy * np.log(own), atol=1e-6)


def test_backward_loss_is_the_clean_loss_in_expectation():
    by_label = [BackwardLoss(T3, "none")(LOGITS, torch.full((6,), label)) for label in range(3)]
    assert_allclose(T3 @ np.array(by_label), -np.log(PROBA.T), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_row_may_have_its_own_matrix(loss):
    matrices = torch.tensor(np.array([T3, np.eye(3)] * 3))
    found = loss(reduction="none")(LOGITS, TARGET, matrices)
    assert_allclose(found[::2], loss(T3, "none")(LOGITS, TARGET)[::2], atol=1e-6)
    assert_allclose(found[1::2], -np.log(PROBA[range(6), TARGET])[1::2], atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("positions", [(7,), (3,), (2, 5)])
def test_tokens_and_pixels_count_as_rows_do(loss, positions):
    logits = torch.tensor(RNG.normal(size=(4, 3, *positions)))
    target = torch.tensor(RNG.choice([0, 1, 2, -100], size=(4, *positions)))
    for reduction in ("none", "mean", "sum"):
        expected = torch.nn.functional.cross_entropy(logits, target, reduction=reduction)
        assert_allclose(loss(np.eye(3), reduction)(logits, target), expected, atol=1e-5)
    matrices = torch.tensor(np.array([T3, np.eye(3)] * 2))
    found = loss(reduction="none")(logits, target, matrices)
    for row, matrix in enumerate(matrices):
        expected = loss(matrix, "none")(logits[row].flatten(1).T, target[row].flatten())
        assert_allclose(found[row].flatten(), expected, atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_zeros_and_extreme_half_precision_logits_stay_finite(loss):
    logits = torch.tensor([[6e4, -6e4, 0]] * 3, dtype=torch.float16, requires_grad=True)
    value = loss(T3)(logits, torch.arange(3))
    value.backward()
    assert value.isfinite()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ForwardLoss(T3.T), "transpose"),
        (lambda: ForwardLoss()(LOGITS, TARGET), "Pass a transition matrix"),
        (lambda: ForwardLoss(T3)(torch.zeros(2, 7, 3), torch.zeros(2, 7)), "movedim"),
        (lambda: ForwardLoss(np.eye(2))(LOGITS, TARGET), "shapes"),
        (lambda: BackwardLoss(np.ones((3, 3)) / 3)(LOGITS, TARGET), "invertible"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("sizes", [{}, {"hidden_size": 5}, {"rank": 2}])
def test_the_head_starts_at_its_matrix_and_stays_stochastic(sizes):
    head, features = TransitionHead(3, T3, **sizes), LOGITS.float()
    with torch.no_grad():
        assert_allclose(head(features)[4], T3, atol=0.003)
        for weights in head.parameters():
            weights.normal_()
        matrices = pickle.loads(pickle.dumps(head))(features)
        some = head.log_rows(features, TARGET[:, None]).exp()[:, 0]
    assert_allclose(matrices.sum(dim=2), 1, atol=1e-5)
    assert matrices.std(dim=0).min() > 0
    assert_allclose(some, matrices[range(6), TARGET], atol=1e-5)


@pytest.mark.parametrize(("affinity", "k1", "k2"), [("binary", 7, 7), ("rbf", 3, 9), ("rbf", 4, 0)])
def test_the_manifold_term_and_its_gradient_equal_equations_12_and_13(affinity, k1, k2):
    n_rows, sigma = 40, 0.9
    points, labels = RNG.normal(size=(n_rows, 5)), RNG.integers(3, size=n_rows)
    flat = RNG.dirichlet(np.ones(3), (n_rows, 3)).reshape(n_rows, 9)

    squares = ((points[:, None] - points) ** 2).sum(axis=2) + np.diag([np.inf] * n_rows)
    ranks, same = squares.argsort().argsort(), labels[:, None] == labels
    S = 1.0 * (same & (ranks < k1)) - (~same & (ranks < k2))
    if affinity == "rbf":
        S *= np.exp(-squares / np.quantile(squares[ranks == 6], 0.5, method="lower") / sigma**2)
    S = (S + S.T) / 2 / n_rows
    laplacian = np.diag(S.sum(axis=1)) - S

    matrices = torch.tensor(flat.reshape(-1, 3, 3), requires_grad=True)
    features = torch.tensor(1000 * points, requires_grad=True)
    value = ManifoldLoss(k1, k2, sigma, affinity, 1)(matrices, features, torch.tensor(labels))
    value.backward()
    assert value.item() == pytest.approx(2 * np.trace(flat.T @ laplacian @ flat), rel=1e-4)
    assert_allclose(matrices.grad.flatten(1), 4 * laplacian @ flat, atol=1e-6)
    assert features.grad is None


@pytest.mark.parametrize("kind", [ForwardLoss, BackwardLoss, ReweightLoss])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ignore_index_is_as_in_torch(kind, reduction):
    logits, target = torch.arange(12.0).reshape(4, 3).sin(), torch.tensor([0, -1, 2, -1])
    expected = torch.nn.CrossEntropyLoss(reduction=reduction, ignore_index=-1)(logits, target)
    found = kind(np.eye(3), reduction, ignore_index=-1)(logits, target)
    assert torch.allclose(found, expected, atol=1e-5)
    for wrong in (-1, 3):
        with pytest.raises(ValueError, match=f"from 0 to 2, or the ignore_index -100; got {wrong}"):
            kind(np.eye(3))(logits, torch.tensor([0, -100, wrong, 1]))


def test_the_manifold_loss_leaves_ignored_rows_out():
    matrices, features = torch.rand(9, 2, 2), torch.rand(9, 4)
    target = torch.tensor([0, 1, 0, 1, 0, 1, 0, -100, -100])
    expected = ManifoldLoss()(matrices[:7], features[:7], target[:7])
    assert ManifoldLoss()(matrices, features, target) == expected
