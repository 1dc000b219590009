"""What else may tell of a row's true class. The answers show how far to trust each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._labels import NO_LABEL
from ..._utils.memory import require_memory
from ..._utils.typing import FloatArray, IntArray
from ..evidence.answers import N_FOLDS, Answers, with_answers
from ..state import State

# The logit of another judge's or a model's class, and that of a label per standard deviation of a
# feature. With the correction's prior on their weights, each is expected to count about half that.
# Nearby values do as well.
OPINION_LOGIT = 3.0
FEATURE_LOGIT = 1.0
# Up to so many features may each say how far a label can be trusted, as a judge's confidence does.
# By judgement: more weights could not be learnt from 100 answers.
MAX_TRUST_FEATURES = 8
# A group's label shares are shrunk towards the overall ones by so many rows. Set by judgement.
GROUP_PSEUDO_ROWS = 20
# With few answers, more folds make the intervals both narrower and likelier to hold. They are so
# many at most, and their number times that of the answers is about this. A bound on cost.
MAX_FOLDS, HELD_OUT_WORK = 20, 4000


def with_answers_and_predictors(
    state: State, answers: Answers, opinions: Sequence[IntArray], groups: IntArray | None = None
) -> State:
    """Add terms to the answers' correction, which learns a weight for the logarithm of each.

    ``opinions`` are (n,) classes or ``NO_LABEL``, from other judges or from the models under test.
    The state must have the answers' classes, and no answers yet.
    """
    terms = _terms(state, opinions, groups)
    n_answers = np.count_nonzero(answers.true_classes != NO_LABEL)
    n_folds = int(np.clip(HELD_OUT_WORK // n_answers, N_FOLDS, MAX_FOLDS))
    # People like to pick the rows on which two judges or models disagree.
    pairs = combinations([state.labels, *opinions], 2)
    strata = [*opinions, *(1 * (first != second) for first, second in pairs)]
    answers = answers._replace(
        n_folds=n_folds, strata=strata if groups is None else [*strata, groups]
    )
    return with_answers(replace(state, given_probas=(*state.given_probas, *terms)), answers)


def _terms(
    state: State, opinions: Sequence[IntArray], groups: IntArray | None
) -> Iterator[FloatArray]:
    """Yield (n, K) positive values."""
    n_rows, n_classes = len(state.labels), len(state.classes)

    def favouring(classes: IntArray, logits: FloatArray | float) -> FloatArray:
        require_memory(
            4 * n_rows * n_classes,
            f"A value for each of {n_rows:,} rows and {n_classes:,} classes",
            "Measure on a random sample of the rows.",
        )
        odds = np.exp(np.reshape(logits, (-1, 1)), dtype=np.float32)
        return np.where(classes[:, None] == np.arange(n_classes), odds, np.float32(1))

    for classes in opinions:
        yield favouring(classes, OPINION_LOGIT)
    if state.points is not None and state.points.shape[1] <= MAX_TRUST_FEATURES:
        for feature in state.points.T.astype(float):
            standard = (feature - feature.mean()) / (feature.std() or 1)
            yield favouring(state.labels, FEATURE_LOGIT * standard.clip(-3, 3))
    if groups is not None:
        counts = np.zeros((groups.max() + 1, n_classes), dtype=np.float32)
        np.add.at(counts, (groups[state.is_labeled], state.labels[state.is_labeled]), 1)
        overall = (counts.sum(axis=0) + 1) / (counts.sum() + n_classes)
        counts += GROUP_PSEUDO_ROWS * overall
        yield (counts / counts.sum(axis=1, keepdims=True) / overall)[groups]
