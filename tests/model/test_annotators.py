"""The annotators' model against the sources' dense matrices, and against refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_noisyT._inputs.votes import read_votes
from sklearn_noisyT._model.evidence.votes import annotators
from sklearn_noisyT._model.evidence.votes.annotators import AnnotatorModel


@pytest.fixture
def fitted(monkeypatch):
    monkeypatch.setattr(annotators, "_BLOCK_SIZE", 21)  # which parts some items' votes
    rng = np.random.default_rng(0)
    votes = read_votes(rng.integers(-1, 3, size=(30, 5)), None, [-1]).votes
    proba = rng.dirichlet(np.ones(3), size=30)
    return AnnotatorModel.pool(votes, votes.counts(proba)), proba


def by_dense_matrices(model, proba):
    votes, matrices = (
        model.votes,
        model.matrices(model.count(proba), np.arange(model.votes.n_annotators)),
    )
    total = np.zeros_like(proba)
    np.add.at(total, votes.items, np.log(matrices[votes.annotators, :, votes.labels]))
    return total


def test_the_columns_are_those_of_the_sources_matrices(fitted):
    model, proba = fitted
    assert_allclose(model.log_likelihood(proba), by_dense_matrices(model, proba))
    counts = model.count(proba)
    assert_allclose(
        model.diagonals(counts),
        model.matrices(counts, np.arange(model.votes.n_annotators)).diagonal(axis1=1, axis2=2),
    )


def test_leaving_an_item_out_equals_a_refit_without_it(fitted):
    model, proba = fitted
    refits = [by_dense_matrices(model, proba * (np.arange(30) != i)[:, None])[i] for i in range(30)]
    assert_allclose(model.left_out_log_likelihood(proba), refits)
