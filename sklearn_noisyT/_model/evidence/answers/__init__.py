"""A person's answers: facts about their own rows, and a correction of all others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...._inputs.verified import VerifiedRows
from ...._labels import NO_LABEL
from ...._utils.blocks import map_blocks
from ...._utils.typing import BoolArray, FloatArray, HostMatrix, IntArray
from ...intervals import Draw, Sample
from ...posterior import ClassPosterior
from ...sampling import contradicts_chances, favours_a_stratum, lacks_confirmations
from ...state import Answered, State
from .correction import CorrectionInput, correct
from .training import CorrectionTrainer, TaughtRows

# Hand-picked rows show hidden errors if more of the labels that seem right were corrected than this
# factor on the errors expected among all those, plus so many. By judgement: far beyond chance.
HIDDEN_ERROR_LIMIT = (2, 5)
# The folds in which each answer is predicted from the others. By judgement: the usual number.
N_FOLDS = 5


class Answers(NamedTuple):
    classes: np.ndarray  # the state's, and any that only the answers have
    true_classes: IntArray  # (n,): NO_LABEL for a row without an answer
    # How the rows were chosen: by the draws on record, or as ``review_proba`` claims, or by hand.
    draws: Sequence[Draw] = ()
    claimed_chances: FloatArray | None = None
    is_asked: BoolArray | None = None  # (n,): the rows that an audit chose, besides the drawn ones
    # (n,) codes besides the labels by which a person may have picked rows, against such a claim.
    strata: Sequence[IntArray] = ()
    n_folds: int = N_FOLDS
    tags: IntArray | None = None  # (n, L), with several tags a row: each cell's answer, or NO_LABEL

    @classmethod
    def of(cls, classes: np.ndarray, review: VerifiedRows) -> "Answers":
        if review.audit is None:
            return cls(classes, review.true_classes, claimed_chances=review.chances)
        draws = [Draw(*draw) for draw in review.audit.draws]
        return cls(classes, review.true_classes, draws, is_asked=review.audit.is_asked)

    @classmethod
    def none(cls, classes: np.ndarray, n_rows: int) -> "Answers":
        """For new rows, to which only what other rows' answers have taught applies."""
        return cls(classes, np.full(n_rows, NO_LABEL))


class ChosenRows(NamedTuple):
    """How the answered rows of a state were chosen."""

    state: State
    true_classes: IntArray
    draws: Sequence[Draw] | None  # None if the answers can't have come from the claimed chances
    sample: Sample | None
    is_asked: BoolArray

    @classmethod
    def of(cls, state: State, answers: Answers) -> "ChosenRows":
        draws = answers.draws if answers.claimed_chances is None else _claimed_draws(state, answers)
        sample = Sample.of(draws or (), state.is_labeled)
        is_asked = np.zeros(len(state.labels), dtype=bool) if sample is None else sample.is_drawn
        if answers.is_asked is not None:
            is_asked = is_asked | answers.is_asked
        return cls(state, answers.true_classes, draws, sample, is_asked)

    @property
    def rows(self) -> IntArray:
        """All answered rows, in a random order."""
        shuffled = self.state.shuffled
        return shuffled[self.true_classes[shuffled] != NO_LABEL]

    def taught(self) -> TaughtRows:
        state, is_asked = self.state, self.is_asked & self.state.is_labeled
        return TaughtRows.of(CorrectionInput.of(state), self.true_classes, is_asked, state.shuffled)

    def answered(
        self, taught: TaughtRows, corrected: ClassPosterior, held_out: Callable[[], ClassPosterior]
    ) -> Answered:
        """``corrected`` is the posterior before the answers are made facts."""
        labels, true_classes = self.state.labels, self.true_classes
        return Answered(
            before=self.state,
            true_classes=true_classes,
            sample=self.sample,
            fair_rows=_fair_rows(taught.used, self.is_asked, true_classes == labels),
            held_out_rows=self.rows,
            held_out=cache(held_out),
            has_false_chances=self.draws is None,
            has_hidden_errors=_shows_hidden_errors(corrected, labels, true_classes),
            draws=self.draws or (),
        )


def with_answers(state: State, answers: Answers) -> State:
    """Learn a correction from the answers, apply it to all rows, and make the answers facts."""
    state = state.with_classes(answers.classes)
    rows = CorrectionInput.of(state)
    if learnt := state.learnt.get("answers"):
        return replace(state, posterior=correct(learnt["correction"], rows))

    chosen = ChosenRows.of(state, answers)
    trainer = CorrectionTrainer(rows, answers.true_classes, chosen.taught())
    correction = trainer.fit()
    corrected = correct(correction, rows)
    held_out = partial(_cross_fit, state, trainer, chosen.rows, answers.n_folds)
    return state.learning(
        "answers",
        {"correction": correction, "uncorrected_transition": state.transition},
        posterior=corrected.with_facts(with_copies(answers.true_classes, state.copies)),
        solution=None,
        review=chosen.answered(trainer.taught, corrected, held_out),
    )


def corrected_class_proba(state: State) -> HostMatrix:
    """Return the (n, K) probabilities without each row's own label, but with all the answers."""
    posterior = replace(state.posterior, proba=state.posterior.class_proba)
    if state.review is not None:
        rows = CorrectionInput.of(state.review.before).without_labels()
        posterior = correct(state.learnt["answers"]["correction"], rows)
        posterior = posterior.with_facts(with_copies(state.review.true_classes, state.copies))
    return posterior.candidates.to_matrix(posterior.proba)


def with_copies(true_classes: IntArray, copies: IntArray) -> IntArray:
    """Give each row without an answer that of its copies, unless theirs differ."""
    answered = np.flatnonzero(true_classes != NO_LABEL)
    by_original = np.full(copies.max() + 1, NO_LABEL)
    by_original[copies[answered]] = true_classes[answered]
    is_disputed = by_original[copies[answered]] != true_classes[answered]
    by_original[copies[answered[is_disputed]]] = NO_LABEL
    return np.where(true_classes == NO_LABEL, by_original[copies], true_classes)


def _fair_rows(learnt_rows: IntArray, is_asked: BoolArray, is_confirmed: BoolArray) -> IntArray:
    """If no hand-picked label was confirmed, the person may have recorded only corrections."""
    is_picked = ~is_asked[learnt_rows]
    return learnt_rows if is_confirmed[learnt_rows[is_picked]].any() else learnt_rows[~is_picked]


def _cross_fit(
    state: State, trainer: CorrectionTrainer, rows: IntArray, n_folds: int
) -> ClassPosterior:
    """Return the posterior that answered rows would have without the answers of their own fold."""

    def predict(fold: IntArray) -> ClassPosterior:
        other_answers = trainer.true_classes.copy()
        other_answers[fold] = NO_LABEL
        posterior = correct(trainer.fit(without=fold), trainer.rows.select(fold))
        return posterior.with_facts(with_copies(other_answers, state.copies)[fold])

    folds = np.array_split(rows, min(n_folds, len(rows)))
    return ClassPosterior.concatenate(map_blocks(predict, folds))


def _claimed_draws(state: State, answers: Answers) -> list[Draw] | None:
    """Read ``review_proba`` as one draw. Return None if the answers can't have come from it."""
    chances, is_verified = answers.claimed_chances, answers.true_classes != NO_LABEL
    assert chances is not None
    is_wrong = (answers.true_classes != state.labels) & state.is_labeled
    error_proba = state.posterior.error_proba(state.labels)
    if contradicts_chances(chances, is_verified, error_proba):
        return None
    if favours_a_stratum(chances, is_verified, [state.labels, *answers.strata]):
        return None
    if lacks_confirmations(chances, is_verified, is_wrong):
        return None
    is_open = chances < 1
    return [Draw(np.flatnonzero(is_open & is_verified), chances * is_open)]


def _shows_hidden_errors(
    posterior: ClassPosterior, labels: IntArray, true_classes: IntArray
) -> bool:
    """Whether far more of the labels that seem right were corrected than can be wrong at all.

    Then there are errors that the posterior is blind to, and nothing says how many.
    """
    error_proba = posterior.error_proba(labels)
    seems_right = (labels != NO_LABEL) & (error_proba < 0.5)
    is_corrected = (true_classes != NO_LABEL) & (true_classes != labels)
    factor, n_spare = HIDDEN_ERROR_LIMIT
    return bool(is_corrected[seems_right].sum() > factor * error_proba[seems_right].sum() + n_spare)
