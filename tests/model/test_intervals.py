"""The guarantee, by simulation: 1,000 draws for each of several models, most of them wrong."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, poisson
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from samples import many_classes
from sklearn_noisyT import metrics
from sklearn_noisyT._labels.candidates import CandidateClasses, candidates_from_scores
from sklearn_noisyT._model import sampling as design
from sklearn_noisyT._model.evidence.answers import training
from sklearn_noisyT._model.evidence.answers.correction import CorrectionInput
from sklearn_noisyT._model.evidence.answers.refit import REFIT_PENALTY, refit_scores
from sklearn_noisyT._model.evidence.answers.training import Regression
from sklearn_noisyT._model.intervals import Draw, RowValues, Sample, UpperEnd
from sklearn_noisyT._model.posterior import ClassPosterior
from sklearn_noisyT._model.results import _measured_range, matrix_errors
from sklearn_noisyT._model.state import Answered, State
from sklearn_noisyT._utils.algebra import softmax

N_ROWS, N_CHECKED = 2000, 150
ALL = np.ones(N_ROWS, dtype=bool)
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=N_ROWS)
DOUBT = RNG.beta(0.1, 0.4, N_ROWS)
CHANCE = RNG.random(N_ROWS)
# The model's chance of each error, and the errors.
MODELS = {
    "right": (DOUBT, CHANCE < DOUBT),
    "reversed": (1 - DOUBT, CHANCE < DOUBT),
    "blind to a class": (DOUBT * (LABELS > 0), np.where(LABELS, DOUBT, 0.9) > CHANCE),
    "blames clean labels": (DOUBT, ~ALL),
    "blind to 1%": (0 * DOUBT, CHANCE < 0.01),
    "blind to 2%": (0 * DOUBT, CHANCE < 0.02),
    "right but for 2%": (DOUBT.round(), DOUBT.round() + (CHANCE < 0.02) > 0),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", MODELS)
def test_the_interval_and_the_standard_errors_hold(name):
    error_proba, is_wrong = MODELS[name]
    true = (LABELS + is_wrong) % 3
    identity, chance = np.eye(3), error_proba[:, None]
    proba = (1 - chance) * identity[LABELS] + chance * identity[(LABELS + 1) % 3]
    model = ClassPosterior(CandidateClasses(3), proba, proba)
    before = State.of_separate_rows(np.arange(3), LABELS, model)
    realised = metrics.realised_transition_matrix(true, LABELS)
    weights = design.review_weights(error_proba, ALL)
    chances = design.chances_for_size(weights, N_CHECKED, ALL)

    rng, draws = np.random.default_rng(0), []
    for _ in range(1000):
        drawn, answers = design.draw_systematically(chances, LABELS, rng), np.full(N_ROWS, -1)
        answers[drawn] = true[drawn]
        assert not design.contradicts_chances(chances, answers >= 0, error_proba)
        sample = Sample.of([Draw(drawn, chances)], ALL)
        held_out = partial(model.__getitem__, drawn)
        review = Answered(before, answers, sample, drawn, drawn, held_out, False, False)
        state = replace(before, posterior=model.with_facts(answers), review=review)
        low, high = _measured_range(state)
        is_near = abs(state.transition - realised) <= 1.96 * matrix_errors(state)
        draws.append([low <= is_wrong.mean() <= high, is_near.mean(), high - low])
    covered, entries_covered, width = np.mean(draws, axis=0)
    assert covered >= 0.94
    assert entries_covered >= 0.93
    if name == "right":
        assert width < 0.8 * 3.92 * np.sqrt(is_wrong.var() * (1 / N_CHECKED - 1 / N_ROWS))


@pytest.mark.parametrize("guess", [None, 0.1])
def test_with_no_model_the_exact_coverage_is_that_of_the_manual(guess):
    n_rows, n_checked = 20_000, 200
    rows, sizes = np.arange(n_rows), np.ones(n_rows)
    sample = Sample.of([Draw(rows[:n_checked], sizes)], sizes > 0)
    counts, ends = np.arange(n_checked + 1), []
    for count in counts:
        expected = np.full(n_rows, guess or count / n_checked)
        values = RowValues.of_events(expected, rows < count, rows < n_checked)
        ends.append(np.subtract(sample.total_range(values), count))
    low, high = np.transpose(ends) / (n_rows - n_checked)
    assert high[0] == pytest.approx(-np.log(0.025) / n_checked, rel=0.01)

    rates = np.linspace(0.001, 0.999, 2000)[:, None]
    coverage = (binom.pmf(counts, n_checked, rates) * ((low <= rates) & (rates <= high))).sum(
        axis=1
    )
    assert coverage.min() > 0.94
    assert 0.95 < coverage.mean() < 0.965


def test_the_exact_coverage_of_rare_errors_of_either_sign():
    """A judge passes some rows wrongly and fails others, and the sample sees few of each."""
    too_many, too_few = np.meshgrid(np.arange(40.0), np.arange(40.0), indexing="ij")
    net, seen = too_many - too_few, too_many + too_few
    low, high = (
        sign * UpperEnd(sign * net, seen, sign * net, 1, -np.inf, np.inf).value()
        for sign in (-1, 1)
    )
    expected = np.arange(0, 15, 0.25)
    truth, chances = expected[:, None] - expected, poisson.pmf(np.arange(40), expected[:, None])
    is_covered = (low <= truth[..., None, None]) & (truth[..., None, None] <= high)
    coverage = np.einsum("ijab,ia,jb->ij", is_covered, chances, chances)
    assert coverage.min() > 0.93
    assert 0.945 < coverage.mean() < 0.96


def test_a_few_rows_that_could_be_large_are_not_taken_for_many():
    rows = np.arange(N_ROWS)
    sample = Sample.of([Draw(rows[:100], np.ones(N_ROWS))], ALL)
    nothing, most = np.zeros(N_ROWS), np.where(rows >= N_ROWS - 5, 20.0, 1.0)
    _, high = sample.total_range(RowValues(nothing, np.where(rows < 100, 0, np.nan), nothing, most))
    # 100 rows of 2,000 miss all of 72 rows once in 40 times.
    assert high == pytest.approx(5 * 20 + 67, rel=0.05)


def test_rows_that_had_no_chance_may_be_anything():
    sample = Sample.of([Draw(np.arange(500), np.repeat([0.5, 0], 1000))], ALL)
    values = RowValues.of_events(np.zeros(N_ROWS), ~ALL, np.arange(N_ROWS) < 500)
    low, high = sample.total_range(values)
    assert low == 0
    assert 1000 < high < 1010


def test_a_draw_that_is_counted_twice_proves_no_more():
    draw, is_open = Draw(np.arange(200), np.ones(N_ROWS)), np.arange(N_ROWS) >= 200
    values = RowValues.of_events(DOUBT, CHANCE < 0.2, ~is_open)
    once, twice = (Sample.of(draws, ALL).total_range(values) for draws in ([draw], [draw, draw]))
    assert twice == pytest.approx(once, rel=0.02)


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), st.floats(0, 1))
def test_a_draw_has_its_size_whatever_the_weights(weights, share):
    weights, size = np.array(weights), max(1, round(share * len(weights)))
    chances = design.chances_for_size(weights, size, np.ones(len(weights), dtype=bool))
    assert chances.sum() == pytest.approx(size)
    rows = design.draw_systematically(chances, weights > 1, np.random.default_rng(0))
    assert len(set(rows)) == len(rows) == size


@pytest.mark.parametrize("n_classes", [4, 60])
def test_the_corrections_gradient(n_classes):
    X, true, labels = many_classes(1000).part(slice(12))
    true, labels = true % n_classes, np.r_[-1, labels[1:] % n_classes]
    scores, candidates = X[:, :n_classes].astype(np.float32), CandidateClasses(n_classes)
    if n_classes == 60:
        candidates = candidates_from_scores(scores, labels, np.random.default_rng(0))
    proba = candidates.softmax(candidates.select(scores))
    rows = CorrectionInput(
        ClassPosterior(candidates, proba, proba), labels, X[:, :3], (softmax(-scores),)
    )
    regression = Regression(rows, true, training._choose_landmarks(rows, np.ones(3)), 3.0)
    terms = np.concatenate([regression.scores, [proba[:, :1] * regression.targets]])
    units = regression._rough_errors(terms)
    loss = partial(regression.loss, units=units, scores=terms, is_used=np.arange(12) != 3)
    point, direction = np.random.default_rng(0).standard_normal((2, len(units))) / 3
    ahead, behind = (loss(point + step * direction)[0] for step in (0.01, -0.01))
    slope = loss(point)[1] @ direction
    assert (ahead - behind) / 0.02 == pytest.approx(slope, rel=0.01)


def test_the_refitted_scores_are_those_of_a_ridge_without_each_row():
    points, true = np.random.default_rng(0).normal(size=(30, 40)), LABELS[:30]
    targets = np.eye(3)[true] - np.eye(3)[true].mean(axis=0)
    ridge, refit = (
        Ridge(40 * REFIT_PENALTY, fit_intercept=False),
        refit_scores(points, np.eye(3)[true], 40),
    )
    left_out = cross_val_predict(ridge, points, targets, cv=LeaveOneOut())
    assert refit.left_out == pytest.approx(left_out, abs=1e-5)
    assert refit.coef == pytest.approx(ridge.fit(points, targets).coef_.T, abs=1e-5)
