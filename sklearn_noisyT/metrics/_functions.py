"""From a metric in scikit-learn's form to a score of a confusion matrix."""

import inspect
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from .._model.measuring.metrics import ACCURACY, Metric, by_finite_differences
from .._utils.typing import FloatArray

# scikit-learn's names for an argument that takes scores or probabilities.
_SCORE_ARGUMENTS = {"y_score", "y_prob", "y_proba", "pred_decision"}
_N_TRIAL_ROWS = 200


def _refusal(function: Any, reason: str) -> ValueError:
    inner = function.func if isinstance(function, partial) else function
    name = getattr(inner, "__name__", None) or repr(inner)[:80]
    return ValueError(f"The metric {name} can't be estimated: {reason}")


def check_signature(function: Any) -> None:
    if not callable(function):
        raise _refusal(function, "pass a function, such as sklearn.metrics.f1_score.")
    if _SCORE_ARGUMENTS & set(inspect.signature(function).parameters):
        raise _refusal(function, "it takes scores or probabilities, and not predicted classes.")


def as_metric(function: Callable[..., Any], classes: np.ndarray) -> Metric:
    """Each cell of the confusion matrix becomes one row, with its count as the weight."""
    if function is accuracy_score:
        return ACCURACY

    def score(counts: FloatArray) -> float:
        true, predicted = np.nonzero(counts)
        value = function(classes[true], classes[predicted], sample_weight=counts[true, predicted])
        if not np.isfinite(value):
            raise _refusal(function, f"it is {value} for classes that these rows may have.")
        return float(value)

    _try_on_random_rows(function, classes)
    return by_finite_differences(score)


def _try_on_random_rows(function: Callable[..., Any], classes: np.ndarray) -> None:
    """Refuse what would otherwise get a wrong estimate, or an interval without any width."""
    rng, n_rows = np.random.default_rng(0), _N_TRIAL_ROWS + 2 * len(classes)
    true = np.resize(classes, n_rows)
    predicted = np.where(np.arange(n_rows) < len(classes), true, rng.permutation(true))
    predicted[-len(classes) :] = np.roll(true[-len(classes) :], 1)
    weights = rng.integers(1, 6, n_rows)

    def call(rows: Any, sample_weight: FloatArray) -> float:
        try:
            value = function(true[rows], predicted[rows], sample_weight=sample_weight)
        except (TypeError, ValueError, IndexError) as error:
            reason = f"metric(y_true, y_pred, sample_weight=...) failed with: {error}"
            raise _refusal(function, reason) from error
        if not isinstance(value, numbers.Real):
            raise _refusal(function, "it must return one number. Set its average, if it has one.")
        return float(value)

    weighted = call(slice(None), 1.0 * weights)
    repeated = call(rng.permutation(np.repeat(np.arange(n_rows), weights)), np.ones(weights.sum()))
    if not np.isclose(weighted, repeated, rtol=1e-9, atol=1e-12):
        raise _refusal(function, "a row with a sample_weight of 2 must count as two such rows do.")
    if weighted == call(slice(None), weights + 1e-6 * rng.random(n_rows)):
        raise _refusal(
            function,
            "it must change smoothly with sample_weight, as a median does not.",
        )
