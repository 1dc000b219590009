"""The entries of summary.json about the true classes: their shares, the matrix, models' scores."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from .._inputs.labels import positions_in
from .._labels import NO_LABEL
from .._model.evidence.answers import Answers
from .._model.intervals import CONFIDENCE, Draw
from .._model.measuring.matrix import transition_range
from .._model.measuring.measurement import Estimated, Measurement
from .._model.measuring.metrics import ACCURACY, MACRO_F1
from .._model.measuring.predictors import with_answers_and_predictors
from .._model.measuring.scores import estimate_scores
from .._model.measuring.shares import class_shares
from .._model.state import State
from .._utils.execution import execution_context
from .._utils.typing import FloatArray, IntArray
from .outlook import rounded
from .review import Review

METRICS = {"accuracy": ACCURACY, "macro_f1": MACRO_F1}
# Ranges are given up to so many rows times classes, and for the matrix up to so many classes.
# A bound on cost.
MAX_RANGE_CELLS, MAX_RANGE_CLASSES = 10**8, 100


def measures(review: Review, names: list[str], transition: FloatArray) -> dict[str, Any]:
    """They are about all rows, also those left out of the fit. The classes follow ``names``."""
    predictions = _predictions(review)
    with execution_context(None):
        measurement = _measure(review, list(predictions.values()))
        order = positions_in(review.state.classes, np.array(names, dtype=object), "classes")
        return {
            "measures_have_guarantee": measurement.has_guarantee,
            **_shares(measurement, order),
            "transition_matrix_range": _matrix_range(measurement, order, transition),
            **_scores(measurement, predictions),
        }


def _predictions(review: Review) -> dict[str, IntArray]:
    """A prediction that is no class gets the code after the last."""
    code = {name: index for index, name in enumerate(review.state.classes.tolist())}
    return {
        column: np.array([code.get(name, len(code)) for name in values])
        for column, values in review.analysis.data.predictions.items()
    }


def _measure(review: Review, predictions: list[IntArray]) -> Measurement:
    """The predictions enter a state of its own, so that they never change a label or a list."""
    state, n_rows = review.state.before_answers, len(review.analysis.data)
    code = {name: index for index, name in enumerate(state.classes.tolist())}
    left_out_share = 1 - len(review.analysis.used) / n_rows
    if left_out_share:
        codes, names = review.analysis.label_codes
        labels = np.array([code.get(name, NO_LABEL) for name in names])[codes]
        state = _with_left_out_rows(state, review.analysis.used, labels)

    true_classes = np.full(n_rows, NO_LABEL)
    for row, name in review.true_labels.items():
        true_classes[row] = code.get(name, NO_LABEL)
    draws = []
    if (true_classes != NO_LABEL).any():
        draws = [Draw(*draw) for draw in review.reached_draws()]
        answers = Answers(state.classes, true_classes, draws, is_asked=review.is_asked)
        state = with_answers_and_predictors(state, answers, predictions)
    measurement = Measurement.of(state, draws)
    return replace(measurement, doubtful_share=measurement.doubtful_share + left_out_share)


def _with_left_out_rows(state: State, used: IntArray, labels: IntArray) -> State:
    """Extend a state of the rows ``used`` to all. The others are expected to have right labels.

    Rows may lack features for a reason, as when a model gave no output. A score on the other rows
    alone could then be far off.
    """
    left_out = np.delete(np.arange(len(labels)), used)
    positions = np.argsort(np.concatenate([used, left_out]))

    def extend(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.concatenate([values, others])[positions]

    def pad(values: np.ndarray, value: float) -> np.ndarray:
        return extend(values, np.full((len(left_out), *values.shape[1:]), value, values.dtype))

    is_used = pad(np.ones(len(used), dtype=bool), False)
    posterior = state.posterior[pad(np.arange(len(used)), 0)]
    posterior = posterior.with_facts(np.where(is_used, NO_LABEL, labels))
    class_proba = np.where(is_used[:, None], posterior.class_proba, posterior.proba)
    own_numbers = np.arange(1, len(left_out) + 1)
    return replace(
        state,
        labels=labels,
        posterior=replace(posterior, class_proba=class_proba),
        groups=extend(state.groups, state.groups.max() + own_numbers),
        copies=extend(state.copies, state.copies.max() + own_numbers),
        shuffled=np.random.default_rng(0).permutation(len(labels)),
        points=None if state.points is None else pad(state.points, 0),
        given_probas=tuple(pad(proba, 1 / proba.shape[1]) for proba in state.given_probas),
        label_columns=None,
        sources=None,
    )


def _shares(measurement: Measurement, order: IntArray) -> dict[str, Any]:
    state, n_rows = measurement.state, measurement.n_rows
    counts = np.bincount(state.labels[state.is_labeled], minlength=len(order))
    if n_rows * len(order) <= MAX_RANGE_CELLS:
        shares = class_shares(measurement, np.zeros(n_rows, dtype=int), 1)
        true, ranges = shares.value[0], rounded(shares.range[0, order])
    else:
        true, ranges = state.posterior.candidates.sum_by_class(state.posterior.proba) / n_rows, None
    return {
        "given_class_shares": rounded(counts[order] / counts.sum()),
        "class_shares": rounded(true[order]),
        "class_shares_range": ranges,
    }


def _matrix_range(measurement: Measurement, order: IntArray, transition: FloatArray) -> Any:
    is_small = len(order) <= min(MAX_RANGE_CLASSES, MAX_RANGE_CELLS / measurement.n_rows)
    if not (measurement.has_guarantee and is_small) or measurement.state.votes is not None:
        return None
    low, high = (end[np.ix_(order, order)] for end in transition_range(measurement))
    return rounded(Estimated(transition, low, high).range)


def _scores(measurement: Measurement, predictions: dict[str, IntArray]) -> dict[str, Any]:
    """Without a sample there are only ranges, as nothing has shown how far to trust each model."""
    state, is_measured = measurement.state, measurement.has_guarantee
    if predictions and not is_measured:
        # The posterior has not seen the predictions, which may be right wherever it is unsure.
        unsure_share = 1 - state.posterior.proba.max(axis=1).mean()
        measurement = replace(measurement, doubtful_share=measurement.doubtful_share + unsure_share)
    pairs = list(combinations(predictions, 2))
    # One metric's intervals for the differences all hold together, by Bonferroni's inequality.
    jointly = replace(measurement, confidence=1 - (1 - CONFIDENCE) / max(len(pairs), 1))

    def apparent(metric: str, model: str) -> float:
        counts, rows = np.zeros((len(state.classes), len(state.classes) + 1)), state.is_labeled
        np.add.at(counts, (state.labels[rows], predictions[model][rows]), 1)
        return METRICS[metric].score(counts)

    def score(metric: str, model: str) -> dict[str, Any]:
        found = estimate_scores(measurement, METRICS[metric], [predictions[model]])
        return {
            "model": model,
            "metric": metric,
            "apparent": rounded(apparent(metric, model)),
            "score": rounded(found.value) if is_measured else None,
            "score_range": rounded(found.range),
        }

    def difference(metric: str, baseline: str, model: str) -> dict[str, Any]:
        models = [predictions[model], predictions[baseline]]
        found = estimate_scores(jointly, METRICS[metric], models)
        low, high = rounded(found.range)
        return {
            "model": model,
            "baseline": baseline,
            "metric": metric,
            "apparent": rounded(apparent(metric, model) - apparent(metric, baseline)),
            "difference": rounded(found.value) if is_measured else None,
            "difference_range": [low, high],
            "is_real": is_measured and (low > 0 or high < 0),
        }

    return {
        "model_scores": [score(metric, model) for metric in METRICS for model in predictions],
        "model_differences": [difference(metric, *pair) for metric in METRICS for pair in pairs],
    }
