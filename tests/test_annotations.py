import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from samples import NAMES, T3
from sklearn_noisyT import noise
from sklearn_noisyT.annotations import transition_from_annotations

PRIOR = [0.5, 0.3, 0.2]


def make_votes(n_items, n_annotators, absent):
    rng = np.random.default_rng(0)
    true = rng.choice(3, n_items, p=PRIOR)
    votes = noise.flip_by_matrix(true.repeat(n_annotators), T3, random_state=rng)
    return true, np.where(rng.random(votes.size) < absent, -1, votes).reshape(n_items, -1)


@pytest.mark.parametrize(("n_items", "n_annotators", "absent"), [(9000, 3, 0.1), (2000, 30, 0.6)])
def test_votes_give_back_the_matrix(n_items, n_annotators, absent):
    true, votes = make_votes(n_items, n_annotators, absent)
    found = transition_from_annotations(votes, unlabeled=[-1])
    assert_allclose(found.transition_matrix, T3, atol=0.02)
    assert_allclose(found.class_prior, PRIOR, atol=0.02)
    majority = (votes[:, :, None] == np.arange(3)).sum(axis=1).argmax(axis=1)
    assert np.mean(found.posterior.argmax(axis=1) == true) > np.mean(majority == true)


def test_every_way_to_say_no_vote():
    votes = make_votes(500, 4, 0.2)[1]
    votes = np.pad(votes, ((0, 1), (0, 1)), constant_values=-1)
    expected = transition_from_annotations(votes, unlabeled=[-1])
    assert_allclose(expected.posterior[-1], expected.class_prior)
    names = np.where(votes < 0, None, NAMES[votes])
    with_nan = [[name or np.nan for name in row] for row in names]
    tables = [
        np.where(votes < 0, np.nan, votes),
        names,
        with_nan,
        pd.DataFrame(names, dtype="string"),
    ]
    for table in tables:
        found = transition_from_annotations(table)
        assert_allclose(found.transition_matrix, expected.transition_matrix)
    assert_array_equal(found.classes, NAMES)


@pytest.mark.parametrize(
    ("votes", "message"),
    [([0, 1], "table"), ([[0, 1], [1, 1]], "three votes"), ([[None] * 3], "no labelled row")],
)
def test_votes_that_determine_nothing_are_refused(votes, message):
    with pytest.raises(ValueError, match=message):
        transition_from_annotations(votes)
