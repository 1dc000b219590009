"""The sequential test by itself, against exact results, and the rule for changing labels."""

from itertools import combinations

import numpy as np
import pytest

from sklearn_noisyT._model.cleaning.certificate import SequentialTest, UniformDraw, risk_of_test
from sklearn_noisyT._model.cleaning.guesses import least_helpful_gain
from sklearn_noisyT._model.cleaning.picking import varied_order
from sklearn_noisyT._model.cleaning.planning import cheapest_plan

ROWS = np.arange(1000)
NONE = ROWS < 0


def test_the_risks_of_all_tests_add_up_to_five_percent():
    assert 0.0499 < sum(map(risk_of_test, range(1000))) < 0.05


def test_the_evidence_against_the_truth_has_the_mean_1():
    """Over all placings of 3 errors in 10 rows, with a row picked between two draws."""
    rows, evidence = np.arange(10), []
    for wrong in combinations(rows, 3):
        is_right = ~np.isin(rows, wrong)
        draws = [
            UniformDraw(rows[:2], rows >= 0, 0.3),
            UniformDraw(rows[3:6], rows >= 3, 0.2 if is_right[:3].all() else 0.7),
        ]
        test = SequentialTest.of(draws, is_right, rows >= 6, 0.05)
        evidence.append(np.exp(test.log_evidence(np.array([3]))[0][0]))
    assert np.mean(evidence) == pytest.approx(1)


def test_the_bound_holds_although_it_is_looked_at_after_every_row():
    rng, is_right, n_failed = np.random.default_rng(0), ROWS >= 50, 0
    for _ in range(1500):
        # Stop just when the evidence against the truth is greatest.
        rows = rng.permutation(1000)[:600]
        is_wrong = ~is_right[rows]
        chances = (50 - np.cumsum(is_wrong) + is_wrong) / (1000 - np.arange(600))
        evidence = np.cumprod(np.where(is_wrong, 0.6, (1 - 0.6 * chances) / (1 - chances)))
        draw = UniformDraw(rows[: evidence.argmax() + 1], ~NONE, 0.6)
        n_failed += SequentialTest.of([draw], is_right, NONE, 0.05).most_errors(1000) < 50
    assert 0.025 < n_failed / 1500 < 0.06


def test_a_skipped_row_counts_as_wrong_and_a_repeated_draw_not_at_all():
    draw = UniformDraw(ROWS[:200], ~NONE, 0.1)
    clean, wrong = (SequentialTest.of([draw], right, NONE, 0.05) for right in (~NONE, ROWS != 5))
    # The hypergeometric test at this one look gives 13, and none can give less.
    assert 13 <= clean.most_errors(1000) <= 15 < wrong.most_errors(1000)
    skipped = SequentialTest.of([draw], ROWS != 5, ROWS == 5, 0.05)
    assert skipped.most_errors(1000) == wrong.most_errors(1000)
    twice = SequentialTest.of([draw, draw], ~NONE, NONE, 0.05)
    assert twice.most_errors(1000) == clean.most_errors(1000)


def test_a_plan_picks_the_sure_errors_and_then_draws():
    doubts = np.where(np.arange(100_000) < 5000, 1 - 1e-9, 1e-9)
    plan = cheapest_plan(doubts, 1000, 0, SequentialTest.of([], NONE, NONE, 0.05), 0)
    assert 4000 < plan.n_picked < 5200
    assert 300 < plan.n_drawn < 600
    assert plan.n_reviews < 5000 + 1.1 * 333  # with which one could pick all, and find no error


@pytest.mark.parametrize(
    ("outcomes", "least"),
    [([1, 1, 1], np.inf), ([1, 1, 1, 1, 0, -1, 1, -1], 0.6), ([1, -1] * 4, np.inf), ([], np.inf)],
)
def test_labels_change_only_as_far_as_changes_have_helped(outcomes, least):
    gains = 0.9 - np.arange(len(outcomes)) / 10
    assert least_helpful_gain(gains, np.array(outcomes)) == pytest.approx(least)


def test_each_cluster_is_visited_before_any_is_visited_again():
    points = np.repeat(np.eye(3), 10, axis=0) + np.random.default_rng(0).normal(0, 0.02, (30, 3))
    order = list(varied_order(np.linspace(0.9, 0.3, 30), points))
    assert (order[:3], sorted(order)) == ([0, 10, 20], list(range(30)))


def test_a_row_that_a_reviewer_still_holds_does_not_count_against_the_labels():
    draw, is_held = UniformDraw(ROWS[:200], ~NONE, 0.1), ROWS == 190
    held = SequentialTest.of([draw], ~is_held, is_held, 0.05, n_errors=20)
    assert (len(held.is_wrong), held.is_wrong.any()) == (190, False)
    passed_over = SequentialTest.of([draw], ROWS != 5, ROWS == 5, 0.05, n_errors=20)
    assert (len(passed_over.is_wrong), passed_over.is_wrong.sum()) == (200, 1)
