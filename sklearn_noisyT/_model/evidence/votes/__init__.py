"""Several votes on each item: the sources' noise model, with rules beside it.

Docstrings give shapes with these letters: n items, v votes, K classes, and p pairs of an annotator
and a label. ``proba`` is the items' (n, K) posterior.
"""

from typing import NamedTuple

import numpy as np

from ...._inputs.labels import recode_known
from ...._inputs.votes import VoteTable
from ...._labels.candidates import CandidateClasses
from ...._labels.matrices import PROBABILITY_FLOOR, agreement_gain
from ...._utils.algebra import normalize_rows
from ...._utils.typing import FloatArray
from ...posterior import ClassPosterior
from ...state import State
from ..answers import Answers
from .em import VoteEvidence, VoteFit, fit_votes
from .start import start_from_gold
from .summary import NO_AGREEMENT, find_vote_doubts, fitted_annotators, plausible_range

# The start from agreement gives way if that from gold items gains so many standard errors. By
# judgement: the usual level of a test.
GOLD_START_GAIN = 2.0


class Voting(NamedTuple):
    table: VoteTable
    # A few distinct rows of features are like one more annotator, and can't check a lone vote.
    has_varied_features: bool = False
    unproven_share: float = 1.0  # of the noise, by the features


def with_votes(state: State, voting: Voting, answers: Answers | None) -> State:
    """Run EM from the state's posterior. Its class scores, if it has any, are the items' priors.

    Answered items, which are called gold, teach how each annotator errs. They become facts later,
    in the answers' own step.
    """
    votes = voting.table.votes
    answers = answers or Answers.none(state.classes, votes.n_items)
    gold = recode_known(answers.true_classes, answers.classes, state.classes)
    evidence, scores = VoteEvidence.of(votes, gold, voting.unproven_share), None
    if state.has_signal:
        scores = np.log(normalize_rows(state.posterior.class_proba + PROBABILITY_FLOOR))
    fit = _fit_from_best_start(evidence, state.posterior.proba, scores)

    proba = evidence.with_facts(fit.proba)
    annotators = fitted_annotators(votes, proba, fit.n_pseudo)
    rates = annotators.rates(annotators.count(proba))
    checks_lone_votes = state.has_signal and voting.has_varied_features
    doubts = find_vote_doubts(evidence, proba, rates, state.classes, checks_lone_votes)
    has_signal = NO_AGREEMENT not in doubts
    return state.learning(
        "votes",
        {"n_pseudo": fit.n_pseudo},
        posterior=ClassPosterior(CandidateClasses(votes.n_classes), fit.prior, fit.proba),
        votes=votes,
        has_signal=has_signal,
        plausible_range=plausible_range(votes) if has_signal else (0.0, 1.0),
        doubts=doubts,
    )


def _fit_from_best_start(
    evidence: VoteEvidence, start: FloatArray, scores: FloatArray | None
) -> VoteFit:
    """Start from the gold items instead, if that predicts them clearly better."""
    fit, is_gold = fit_votes(evidence, start, scores), evidence.is_gold
    predicted, gold = fit.proba[is_gold].argmax(axis=1), evidence.true_classes[is_gold]
    if np.array_equal(predicted, gold):
        return fit
    other = fit_votes(evidence, start_from_gold(evidence), scores)
    gain = agreement_gain(other.proba[is_gold].argmax(axis=1), predicted, gold)
    return other if gain > GOLD_START_GAIN else fit
