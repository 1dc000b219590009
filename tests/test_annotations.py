import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from samples import NAMES, T3
from sklearn_noisyT import UnreliableEstimateWarning, annotations, metrics, noise
from sklearn_noisyT._model.evidence.votes import matrices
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


def crowd(accuracies, n_items=3000, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.integers(n_classes, size=n_items)
    shape = n_items, len(accuracies)
    shifts = (rng.random(shape) > accuracies) * rng.integers(1, n_classes, shape)
    return true, (true[:, None] + shifts) % n_classes


def long_table(items, workers, labels):
    return pd.DataFrame({"task": items, "worker": workers, "label": labels})


def features_of(true):
    return np.random.default_rng(1).normal(size=(len(true), 8)) + 2.5 * np.eye(8)[true]


def accuracy(found, true):
    return np.mean(found.labels == true)


def excess_confidence(found, true):
    return found.posterior.max(axis=1).mean() - accuracy(found, true)


@pytest.mark.parametrize(
    ("accuracies", "n_classes"),
    [([0.97, 0.85, 0.55, 0.55, 0.55], 2), ([0.9, 0.9, *[0.5] * 20], 2), ([0.95, 0.6, 0.5], 4)],
)
@pytest.mark.filterwarnings("ignore:.*by chance")  # as twenty guessers do agree that little
def test_experts_are_told_from_guessers(accuracies, n_classes):
    true, votes = crowd(accuracies, n_classes=n_classes)
    found = transition_from_annotations(votes)
    assert accuracy(found, true) > max(accuracies) - 0.03
    assert_allclose(found.annotator_noise_rates, 1 - np.array(accuracies), atol=0.06)
    assert abs(excess_confidence(found, true)) < 0.03


def test_each_annotator_gets_their_own_matrix():
    rng = np.random.default_rng(0)
    true = rng.choice(3, 6000, p=PRIOR)
    matrices = [T3, T3[::-1, ::-1], 0.85 * np.eye(3) + 0.05, T3]
    votes = [NAMES[noise.flip_by_matrix(true, T, random_state=rng)] for T in matrices]
    table = pd.DataFrame(dict(zip("dcba", votes, strict=True)), index=np.arange(6000) + 7)
    table["new"] = table.d.where(np.arange(6000) < 2)
    found = transition_from_annotations(table)
    assert found.annotators.tolist() == [*"dcba", "new"]
    assert_array_equal(found.item_ids, table.index)
    assert_allclose(found.annotator_transition_matrices[:4], matrices, atol=0.04)
    assert_allclose(found.annotator_transition_matrices[4], found.transition_matrix, atol=0.15)


@pytest.mark.parametrize("share_with_three", [1, 0.1])
def test_annotators_with_one_vote_each_do_not_confirm_themselves(share_with_three):
    true, votes = make_votes(3000, 3, 0)
    votes[int(3000 * share_with_three) :, 1:] = -1
    items, slots = np.nonzero(votes >= 0)
    found = transition_from_annotations(
        long_table(items, np.arange(len(items)), votes[items, slots])
    )
    assert accuracy(found, true) > np.mean(votes[:, 0] == true) - 0.01
    assert_allclose(found.class_prior, PRIOR, atol=0.1)
    assert abs(excess_confidence(found, true)) < 0.05


def test_lone_votes_do_not_drive_a_class_out():
    """Each annotator sees mostly one class, which is no sign of their errors."""
    true, votes = crowd([0.8] * 3, 1500, 5)
    workers = np.where(np.arange(1500) % 3, true, np.arange(1500) % 5)
    table = long_table(np.arange(1500), workers, votes[:, 0])
    more = [long_table(np.arange(150), 5 + slot, votes[:150, slot]) for slot in (1, 2)]
    assert accuracy(transition_from_annotations(pd.concat([table, *more])), true) > 0.79


def fire_rules(n_items=4000):
    rng = np.random.default_rng(0)
    true, says = rng.integers(2, size=n_items), np.array([1, 1, 1, 1, 0, 0])
    chances = np.where(np.arange(2)[:, None] == says, 0.4, [0.02, 0.02, 0.02, 0.2, 0.02, 0.02])
    return true, says, chances, rng.random((n_items, 6)) < chances[true]


def test_rules_get_the_posterior_of_bayes_rule_with_their_silence():
    true, says, chances, fired = fire_rules()
    found = transition_from_annotations(np.where(fired, says, -1), unlabeled=[-1])
    joint = np.exp(fired @ np.log(chances).T + ~fired @ np.log1p(-chances).T)
    assert np.abs(found.posterior - joint / joint.sum(axis=1, keepdims=True)).mean() < 0.02
    assert (found.labels[~fired.any(axis=1)] == 0).all()

    wrong_shares = (fired & (true[:, None] != says)).sum(axis=0) / fired.sum(axis=0)
    assert_allclose(found.annotator_noise_rates, wrong_shares, atol=0.03)
    assert_array_equal(found.annotator_transition_matrices[0], [[0, 1], [0, 1]])
    items, rules = np.nonzero(fired)
    realised = metrics.realised_transition_matrix(true[items], says[rules])
    assert_allclose(found.transition_matrix, realised, atol=0.04)


@pytest.mark.parametrize("share", [1, 0.7])
def test_a_copy_or_a_narrower_version_of_a_rule_changes_little(share):
    rng = np.random.default_rng(0)
    true, says = rng.integers(2, size=2000), np.array([0, 0, 0, 1, 1, 1])
    votes = np.where(
        rng.random((2000, 6)) < np.where(true[:, None] == says, 0.3, 0.04), says, np.nan
    )
    narrower = np.where(rng.random(2000) < share, votes[:, 0], np.nan)
    found = transition_from_annotations(np.column_stack([votes, narrower]))
    assert accuracy(found, true) > accuracy(transition_from_annotations(votes), true) - 0.02
    assert_allclose(found.class_prior, 0.5, atol=0.05)
    assert_allclose(found.annotator_noise_rates, 0.04 / 0.34, atol=0.07)


def test_gold_items_add_the_class_that_no_rule_names():
    true, _, _, fired = fire_rules()
    votes = np.where(fired[:, :3], 1, np.nan)
    with pytest.raises(ValueError, match="only one class"):
        transition_from_annotations(votes)
    assert (
        accuracy(transition_from_annotations(votes, verified=dict(enumerate(true[:200]))), true)
        > 0.8
    )


def test_someone_who_always_gives_one_label_changes_little():
    true, votes = crowd([0.8] * 3)
    found = transition_from_annotations(np.column_stack([votes, np.ones((3000, 2), int)]))
    assert np.mean(found.labels == transition_from_annotations(votes).labels) > 0.99
    assert_allclose(found.annotator_noise_rates[3:], np.mean(true == 0), atol=0.05)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("n_votes", [1, 2, 3])
def test_features_give_the_matrix_with_any_number_of_votes(n_votes):
    true, votes = make_votes(3000, n_votes, 0.05)
    found = transition_from_annotations(votes, unlabeled=[-1], X=features_of(true))
    assert accuracy(found, true) > 0.93
    assert_allclose(found.transition_matrix, T3, atol=0.06)
    assert abs(excess_confidence(found, true)) < 0.03
    is_unvoted = (votes < 0).all(axis=1)
    assert n_votes > 1 or np.mean(found.labels[is_unvoted] == true[is_unvoted]) > 0.85


def test_an_items_votes_stay_out_of_its_class_scores(monkeypatch):
    scores, update = [], annotations.update

    def record(state, evidence):
        scores.append(state.posterior)
        return update(state, evidence)

    monkeypatch.setattr(annotations, "update", record)
    true, votes = crowd([0.9] * 3, 600, 3)
    # With so many columns, a model that saw an item's label would fit it.
    X = np.column_stack([features_of(true), np.random.default_rng(2).normal(size=(600, 400)) / 4])
    votes[:30] = (true[:30, None] + 1) % 3
    transition_from_annotations(votes, X=X)
    assert scores[0].class_proba[np.arange(30), votes[:30, 0]].mean() < 0.15


@pytest.mark.parametrize("convert", [sp.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_features_in_other_forms(convert):
    true, votes = crowd([0.7] * 2, 500, 3)
    assert accuracy(transition_from_annotations(votes, X=convert(features_of(true))), true) > 0.9


def test_features_on_a_gpu(cuda):
    torch = pytest.importorskip("torch")
    true, votes = crowd([0.7] * 2, 500, 3)
    X = torch.as_tensor(features_of(true)).to(cuda)
    assert accuracy(transition_from_annotations(votes, X=X), true) > 0.9


def test_one_category_can_not_check_one_vote():
    votes = crowd([0.8, 0.65], 2000, 3)[1]
    with pytest.warns(UnreliableEstimateWarning):
        transition_from_annotations(votes[:, :1], X=np.eye(3)[votes[:, 1]])


@pytest.mark.parametrize("spoil", [np.flipud, np.zeros_like])
def test_useless_features_are_left_out(spoil):
    true, votes = crowd([0.8] * 3, 600, 3)
    with pytest.warns(UserWarning, match="follow item_ids"):
        found = transition_from_annotations(votes, X=spoil(features_of(true)))
    assert_allclose(found.posterior, transition_from_annotations(votes).posterior)


def test_gold_items_are_facts_and_overturn_a_wrong_majority():
    true, votes = crowd([0.9, 0.9, 0.15, 0.15, 0.15])
    found = transition_from_annotations(votes, verified=dict(enumerate(true[:20])))
    assert_array_equal(found.posterior[:20], np.eye(2)[true[:20]])
    assert accuracy(found, true) > 0.97
    assert set(found.relabel_order[-20:]) == set(range(20))


def test_shared_errors_lower_the_confidence_and_gold_items_more():
    true, votes = crowd([0.9] * 9)
    rng = np.random.default_rng(1)
    is_hard = rng.random(3000) < 0.3
    votes[is_hard] = rng.integers(2, size=(is_hard.sum(), 9))
    found = transition_from_annotations(votes)
    # Independent votes that are right 78% of the time would put six against three at 0.978.
    assert found.posterior[votes.sum(axis=1) == 6, 1].mean() < 0.96
    checked = transition_from_annotations(votes, verified=dict(enumerate(true[:300])))
    # Taken for independent, these votes would be about 0.1 too sure.
    assert abs(excess_confidence(checked, true)) < excess_confidence(found, true) < 0.04


def test_relabel_order_beats_a_random_one():
    true, votes = crowd([0.9, 0.7, 0.6, 0.8], n_classes=3)
    order = transition_from_annotations(votes[:, :3]).relabel_order
    assert_array_equal(np.sort(order), np.arange(3000))

    def accuracy_after(asked):
        shown = votes.copy()
        shown[~np.isin(np.arange(3000), asked), 3] = -1
        return accuracy(transition_from_annotations(shown, unlabeled=[-1]), true)

    assert accuracy_after(order[:600]) > accuracy_after(np.arange(600)) + 0.015


def test_votes_that_show_nothing_warn():
    random_rules = np.where(np.random.default_rng(0).random((2000, 6)) < 0.3, [0, 1] * 3, -1)
    for votes in crowd([0.5] * 5)[1], random_rules:
        with pytest.warns(UnreliableEstimateWarning, match="by chance"):
            transition_from_annotations(votes, unlabeled=[-1])
    votes = crowd([0.8] * 3)[1]
    votes[2:, 2] = -1
    with pytest.warns(UnreliableEstimateWarning, match="have three votes"):
        transition_from_annotations(votes, unlabeled=[-1])


def test_nothing_has_the_size_of_items_by_annotators():
    true, votes = crowd([0.8] * 3, 20_000)
    workers = np.random.default_rng(0).integers(10_000, size=votes.size)
    table = long_table(np.arange(20_000).repeat(3), workers, votes.ravel())
    tracemalloc.start()
    found = transition_from_annotations(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 10_000 / 4
    assert accuracy(found, true) > 0.88


@pytest.fixture(scope="module")
def eager_and_lazy():
    votes = np.column_stack([crowd([0.8] * 3, 300)[1], np.ones(300, int)])
    eager = transition_from_annotations(votes).annotator_transition_matrices
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrices, "_MAX_EAGER_BYTES", 0)
        return eager, transition_from_annotations(votes).annotator_transition_matrices


@pytest.mark.parametrize(
    "index", [0, -1, (3, 1), slice(None, None, -2), [3, 0, 3], (slice(1, 4), [0, 1], 0), (..., 1)]
)
def test_large_matrices_are_computed_when_they_are_read(index, eager_and_lazy):
    expected, found = eager_and_lazy
    assert not isinstance(found, np.ndarray) and found.shape == expected.shape
    assert_array_equal(found[index], expected[index])
    assert_array_equal((1 - found).mean(axis=0), (1 - expected).mean(axis=0))
    assert_array_equal(found.diagonal(axis1=1, axis2=2), expected.diagonal(axis1=1, axis2=2))
    assert b"noisyT" not in pickle.dumps(found)
    assert_array_equal(pickle.loads(pickle.dumps(found)), expected)


@pytest.mark.parametrize("n_repeated", [0, 100])
def test_weak_features_do_not_overrule_good_lone_votes(n_repeated):
    true, votes = crowd([0.96] * 2, 1500, 3)
    votes[n_repeated:, 1] = -1
    X = np.random.default_rng(1).normal(size=(1500, 12)) + 0.6 * np.eye(12)[true]
    found = transition_from_annotations(votes, X=X, unlabeled=[-1])
    assert accuracy(found, true) > np.mean(votes[:, 0] == true) - 0.005


def test_second_votes_on_the_doubtful_items_do_not_inflate_the_noise():
    true, votes = crowd([0.85] * 2, 3000, 3)
    X = np.random.default_rng(1).normal(size=(3000, 12)) + 1.6 * np.eye(12)[true]
    order = transition_from_annotations(votes[:, :1], X=X).relabel_order
    votes[order[600:], 1] = -1
    found = transition_from_annotations(votes, X=X, unlabeled=[-1])
    assert abs(found.annotator_noise_rates[0] - np.mean(votes[:, 0] != true)) < 0.04


def test_rules_that_share_words_do_not_overturn_a_right_majority():
    rng = np.random.default_rng(0)
    true, topics = rng.integers(2, size=2000), rng.integers(3, size=2000)
    says = np.arange(12) % 2
    # Three of each class's rules read the same word, which marks a topic and hardly the class.
    words = rng.random((2000, 2)) < np.where(topics[:, None] == [0, 1], 0.8, 0.02)
    words &= rng.random((2000, 2)) < np.where(true[:, None] == [0, 1], 0.9, 0.5)
    fired = rng.random((2000, 12)) < np.where(true[:, None] == says, 0.4, 0.03)
    fired[:, :6] = (fired[:, :6] & (rng.random((2000, 6)) < 0.5)) | (
        words[:, says[:6]] & (rng.random((2000, 6)) < 0.7)
    )
    found = transition_from_annotations(np.where(fired, says, -1), unlabeled=[-1])
    lead = fired @ (2 * says - 1)
    assert_array_equal(found.labels[lead != 0], lead[lead != 0] > 0)
    assert abs(excess_confidence(found, true)) < 0.08


def test_positive_rules_beside_a_default_are_tested_by_firing_together():
    rng = np.random.default_rng(0)
    true = (rng.random(2000) < 0.3).astype(int)

    def consensus(chances):
        fired = np.where(rng.random((2000, 5)) < chances, 1, -1)
        return transition_from_annotations(np.c_[fired, np.zeros(2000, int)], unlabeled=[-1])

    assert accuracy(consensus(np.where(true[:, None], 0.5, 0.02)), true) > 0.92
    with pytest.warns(UnreliableEstimateWarning, match="by chance"):
        consensus(0.2)


# The worked examples of Krippendorff (2011), Computing Krippendorff's alpha-reliability, and that
# of Wikipedia's article on it. Each text has one annotator's votes.
@pytest.mark.filterwarnings("ignore:The estimate is unreliable")
@pytest.mark.parametrize(
    ("annotators", "alpha"),
    [
        (["0100000010", "1110010000"], 0.095),
        (["aabbdcccedda", "babbbccceddd"], 0.692),
        (["123321412...", "1233224125.3", ".3332342251.", "12332441251."], 0.743),
        ([".....34121133.3", "1.213343.......", "..21344.21133.4"], 0.691),
    ],
)
def test_agreement_in_published_examples(annotators, alpha):
    votes = np.transpose([list(text) for text in annotators])
    gold = {2: votes[2, 1]}  # as two annotators alone are refused
    found = transition_from_annotations(votes, unlabeled=["."], verified=gold)
    assert found.agreement == pytest.approx(alpha, abs=5e-4)


@pytest.mark.filterwarnings("ignore:The estimate is unreliable")
def test_agreement_needs_pairs_of_votes():
    votes = [["a", None], [None, "b"]] * 20
    assert transition_from_annotations(votes, verified={0: "a"}).agreement is None
