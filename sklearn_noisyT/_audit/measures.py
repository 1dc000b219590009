"""The entries of summary.json about the true classes: their shares, the matrix, models' scores."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from .._inputs.labels import positions_in
from .._model.intervals import CONFIDENCE, Draw
from .._model.measuring.matrix import transition_range
from .._model.measuring.measurement import Estimated, Measurement
from .._model.measuring.metrics import ACCURACY, MACRO_F1
from .._model.measuring.predictors import with_answers_and_predictors
from .._model.measuring.scores import estimate_scores
from .._model.measuring.shares import class_shares
from .._utils.execution import execution_context
from .._utils.typing import FloatArray, IntArray
from .outlook import rounded
from .review import Review

METRICS = {"accuracy": ACCURACY, "macro_f1": MACRO_F1}
# Ranges are given up to so many rows times classes, and for the matrix up to so many classes.
# A bound on cost.
MAX_RANGE_CELLS, MAX_RANGE_CLASSES = 10**8, 100


def measures(review: Review, names: list[str], transition: FloatArray) -> dict[str, Any]:
    """They are about the rows that were not left out. The classes follow ``names``."""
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
        column: np.array([code.get(name, len(code)) for name in values])[review.analysis.used]
        for column, values in review.analysis.data.predictions.items()
    }


def _measure(review: Review, predictions: list[IntArray]) -> Measurement:
    """The predictions enter a state of its own, so that they never change a label or a list."""
    used, answers = review.analysis.used, review.evidence()
    if answers is None:
        return Measurement.of(review.state, ())
    draws = [
        Draw(np.searchsorted(used, rows[np.isin(rows, used)]), chances[used])
        for rows, chances in review.reached_draws()
    ]
    before = review.state.before_answers
    return Measurement.of(with_answers_and_predictors(before, answers, predictions), draws)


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
