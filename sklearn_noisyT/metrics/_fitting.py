"""From the arguments that all estimates share to a measurement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from .._estimate.labels_alone import start_from_labels
from .._estimate.training_set import FitParams
from .._inputs.labels import as_values, check_class_count, encode_labels, recode
from .._inputs.parameters import make_rng
from .._inputs.verified import VerifiedRows, add_verified, warn_if_reordered
from .._inputs.votes import read_votes
from .._labels import NO_LABEL
from .._model.evidence.answers import Answers
from .._model.measuring.measurement import Measurement
from .._model.measuring.predictors import with_answers_and_predictors
from .._model.results import warn_if_unreliable
from .._model.state import State
from .._transition.hoc import HOCTransitionEstimator
from .._utils.execution import execution_context
from .._utils.typing import ArrayLike, FloatArray, IntArray, RandomState

# Each of so many judges gets a weight of its own. By judgement: more could not be learnt.
MAX_JUDGES = 20


@dataclass(frozen=True)
class Judged:
    """Validated labels, answers and predictions, all as (n,) positions in ``classes``."""

    classes: np.ndarray
    labels: IntArray  # with several judges, each row's commonest verdict
    verdicts: Sequence[IntArray]  # of each judge, if there are several
    predictions: Sequence[IntArray]
    review: VerifiedRows | None

    @classmethod
    def read(
        cls, y: ArrayLike, verified: ArrayLike, review_proba: ArrayLike, **predictions: ArrayLike
    ) -> Self:
        judged_classes, labels, verdicts = _read_verdicts(y)
        if len(judged_classes) != 1:  # as a judge may well pass every row
            check_class_count(judged_classes, labels)
        warn_if_reordered(y, verified)
        answered, labels, review = add_verified(judged_classes, labels, verified, review_proba)

        classes, predicted = answered, []
        for name, values in predictions.items():
            found, codes = encode_labels(values, len(labels), name=name)
            classes = encode_labels([*classes, *found], name=f"y with {name}")[0]
            predicted.append((codes, found))
        if len(classes) == len(answered):
            classes = answered  # which has the labels' own type
        if len(classes) == 1 and predictions:
            classes = _with_another_class(classes)
        if review is not None:
            review = replace(review, true_classes=recode(review.true_classes, answered, classes))
        return cls(
            classes,
            recode(labels, answered, classes),
            [recode(codes, judged_classes, classes) for codes in verdicts],
            [recode(codes, found, classes) for codes, found in predicted],
            review,
        )


def _with_another_class(classes: np.ndarray) -> np.ndarray:
    """If only one class was ever named, an unchecked row may still be of another."""
    (known,) = classes.tolist()
    other = f"not {known}" if isinstance(known, str) else type(known)(not known)
    return np.array(sorted([known, other]))


def _read_verdicts(y: ArrayLike) -> tuple[np.ndarray, IntArray, list[IntArray]]:
    if y is None or sp.issparse(y) or np.ndim(y) != 2 or np.shape(y)[1] == 1:
        return *encode_labels(y, unlabeled=[None]), []
    table = read_votes(y, None, ())
    votes = table.votes
    if votes.n_items != len(y):
        raise ValueError("y must have one row for each item, and a column for each judge.")
    verdicts = [
        np.full(votes.n_items, NO_LABEL) for _ in range(min(votes.n_annotators, MAX_JUDGES))
    ]
    for judge, codes in enumerate(verdicts):
        is_own = votes.annotators == judge
        codes[votes.items[is_own]] = votes.labels[is_own]
    return table.classes, votes.commonest(), verdicts


def measure(
    X: ArrayLike, judged: Judged, random_state: RandomState, groups: IntArray | None = None
) -> Measurement:
    """Fit the labels, learn from the answers, and warn if the result means little."""
    state = _first_state(X, judged, random_state)
    with execution_context(None):
        if judged.review is not None:
            opinions = [*judged.verdicts, *judged.predictions]
            answers = Answers.of(judged.classes, judged.review)
            state = with_answers_and_predictors(state, answers, opinions, groups)
        warn_if_unreliable(state)
        return Measurement.of(state, state.review.draws if state.review else ())


def _first_state(X: ArrayLike, judged: Judged, random_state: RandomState) -> State:
    rng, labels = make_rng(random_state), judged.labels
    given = np.unique(labels[labels != NO_LABEL])
    if X is None or len(given) == 1:
        return start_from_labels(judged.classes, labels, rng)
    X = as_values(X) if isinstance(X, list | tuple) else X
    if len(getattr(X, "shape", ())) == 1:
        X = X.to_frame() if hasattr(X, "to_frame") else X[:, None]

    y, review = judged.classes[labels], judged.review
    if (labels == NO_LABEL).any():
        y = np.where(labels == NO_LABEL, np.array(None), y)
    # A sample shows better than the labels can how far to trust the predictions.
    is_sampled = review is not None and (review.chances is not None or review.audit is not None)
    params = FitParams(
        class_proba=None if is_sampled else _as_class_proba(judged.predictions, given)
    )
    estimator = HOCTransitionEstimator(unlabeled=[None], random_state=rng)
    state = estimator._fit(X, y, params, expects_answers=review is not None).state
    return replace(state, classes=judged.classes[given]).with_classes(judged.classes)


def _as_class_proba(predictions: Sequence[IntArray], given: IntArray) -> FloatArray | None:
    """Let the predictions join the class scores. A class that no label has says nothing.

    Otherwise a model that is better than those scores would be marked down wherever they differ.
    """
    if not predictions:
        return None
    one_hot = np.mean([codes[:, None] == given for codes in predictions], axis=0, dtype=np.float32)
    return one_hot + (1 - one_hot.sum(axis=1, keepdims=True)) / len(given)
