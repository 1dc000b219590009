"""HOC as published."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from gradients import assert_gradient
from samples import T3, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, noise
from sklearn_noisyT._consensus.counts import count_consensus
from sklearn_noisyT._consensus.em import fit_triples
from sklearn_noisyT._consensus.solver import ConsensusLoss, solve_consensus, solve_global
from sklearn_noisyT._labels.matrices import dominant_order


def exact_consensus(T, prior):
    triples = np.array(list(itertools.product(range(len(T)), repeat=3)))
    return count_consensus(triples, len(T), np.einsum("i,ia,ib,ic->abc", prior, T, T, T).ravel())


def draw_triples(rng, T, prior, n_rows):
    true = rng.choice(len(T), n_rows, p=prior)
    return np.column_stack([noise.flip_by_matrix(true, T, random_state=rng) for _ in range(3)])


@settings(max_examples=15)
@given(n_classes=st.integers(2, 7), seed=st.integers(0, 10**6))
def test_exact_statistics_give_back_the_matrix_and_the_prior(n_classes, seed):
    rng = np.random.default_rng(seed)
    kept = rng.uniform(0.4, 0.95, (n_classes, 1))
    T = kept * np.eye(n_classes) + (1 - kept) * rng.dirichlet(np.ones(n_classes), n_classes)
    prior = rng.dirichlet(np.full(n_classes, 5))
    found, found_prior = solve_global(exact_consensus(T, prior))
    assert_allclose(found, T, atol=1e-3)
    assert_allclose(found_prior, prior, atol=1e-3)


def test_error_falls_as_the_square_root_of_the_rows():
    rng = np.random.default_rng(0)
    T, sizes = 0.9 * T3 + 0.1 / 3, [500, 4000, 32000]
    errors = []
    for n_rows in sizes:
        triples = np.array([draw_triples(rng, T, [0.5, 0.3, 0.2], n_rows) for _ in range(30)])
        errors.append(np.abs(solve_consensus(count_consensus(triples, 3))[0] - T).mean())
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.07)


def test_loss_and_gradient_equal_the_dense_form():
    rng = np.random.default_rng(0)
    triples = rng.integers(4, size=(200, 3))
    third = np.zeros((4, 4, 4))
    np.add.at(third, tuple(triples.T), 1 / 200)
    first, second = third.sum(axis=(1, 2)), third.sum(axis=2)
    third = np.mean([third.transpose(axes) for axes in itertools.permutations(range(3))], axis=0)

    def dense_loss(values):
        T, prior = values[:16].reshape(4, 4), values[16:]
        gaps = (
            prior @ T - first,
            np.einsum("i,ia,ib->ab", prior, T, T) - (second + second.T) / 2,
            np.einsum("i,ia,ib,ic->abc", prior, T, T, T) - third,
        )
        return sum(np.linalg.norm(gap) for gap in gaps)

    values = rng.dirichlet(np.ones(4), 5)
    loss, *gradients = ConsensusLoss(count_consensus(triples, 4)).loss_and_gradients(
        values[None, :4], values[4:]
    )
    assert loss[0] == pytest.approx(dense_loss(values.ravel()))
    expected = approx_fprime(values.ravel(), dense_loss)
    assert_allclose(np.concatenate([part.ravel() for part in gradients]), expected, atol=1e-5)


def test_many_classes_need_no_cube():
    n_classes = 400
    triples = draw_triples(
        np.random.default_rng(0), noise.pair_flip_matrix(n_classes, 0.2), None, 20_000
    )
    tracemalloc.start()
    solve_global(count_consensus(triples, n_classes), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_classes**3 / 10


def test_rows_are_put_in_diagonal_dominant_order():
    shuffled = T3[[1, 2, 0]]
    assert_allclose(shuffled[dominant_order(shuffled)], T3)


@pytest.mark.parametrize("rounds", [{}, {"n_rounds": 10, "sample_size": 1000}])
def test_published_estimator_recovers_matrix_and_prior(rounds):
    sample = noisy_blobs(5000, prior=[0.5, 0.3, 0.2])
    found = HOCTransitionEstimator(refine=False, random_state=0, **rounds).fit(*sample[::2])
    assert sample.error(found.transition_matrix_) < 0.04
    assert_allclose(found.class_prior_, [0.5, 0.3, 0.2], atol=0.025)


def test_the_gradient_in_a_batchs_logits_with_the_sparsity_term():
    rng = np.random.default_rng(0)
    loss = ConsensusLoss(count_consensus(rng.integers(3, size=(2, 50, 3)), 3), sparsity=0.05)
    assert_gradient(loss.of_logits, rng.normal(size=(2, 4, 3)), step=1e-6, tolerance=1e-6)


def test_em_finds_the_matrix_and_the_prior():
    triples = draw_triples(np.random.default_rng(0), T3, [0.5, 0.3, 0.2], 30_000)
    found = fit_triples(triples, 3)
    assert_allclose(found.transition, T3, atol=0.02)
    assert_allclose(found.prior, [0.5, 0.3, 0.2], atol=0.02)
