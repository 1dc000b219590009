"""The first state of items that have votes, with or without their features."""

from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from .._features.projection import is_wide_sparse
from .._inputs.encoding import fit_encoding
from .._inputs.votes import VoteTable
from .._labels import NO_LABEL
from .._labels.candidates import CandidateClasses
from .._model.bounds import unproven_share
from .._model.diagnostics import MIN_CLASS_SIZE
from .._model.evidence.answers import Answers
from .._model.evidence.votes import Voting, with_votes
from .._model.evidence.votes.em import VoteEvidence
from .._model.evidence.votes.start import start_from_agreement
from .._model.posterior import ClassPosterior
from .._model.results import noise_rate, noise_rate_range
from .._model.state import State
from .._scores.reference import default_reference_size
from .._utils.arrays import values_per_row
from .._utils.execution import current_context
from .._utils.memory import require_memory
from .._utils.typing import ArrayLike, IntArray, Matrix
from .inputs import Inputs
from .memory import refined_memory, require_fit_memory
from .refined import ScoreSettings, estimate_refined
from .training_set import make_training_set, point_projection, state_points


def start_votes(
    table: VoteTable,
    X: ArrayLike,
    gold: IntArray,
    rng: np.random.Generator,
    groups: IntArray | None = None,
) -> tuple[State, Voting]:
    """Return the state from which the votes' EM starts, and the votes as its evidence.

    The state has class scores, and ``has_signal``, if X says anything about the votes. ``gold``
    has each item's known class, or ``NO_LABEL``. ``groups`` is as in an estimator's fit.
    """
    n_items, n_classes = len(table.item_ids), len(table.classes)
    require_memory(
        100 * n_items * n_classes,
        f"The posterior of {n_items:,} items and {n_classes:,} classes",
        "Split the items, or merge classes.",
    )
    evidence = VoteEvidence.of(table.votes, gold)
    if X is None and evidence.n_observers.max() < 3 and not evidence.is_gold.any():
        raise ValueError(
            "No item has three votes, and pairs alone don't determine a matrix. Pass the items' "
            "features as X, or gold items as verified. If votes has a row for each vote, pass "
            "columns=."
        )
    features = None if X is None else read_features(X, n_classes)

    start = start_from_agreement(evidence, rng)
    posterior = ClassPosterior(CandidateClasses(n_classes), start, start)
    state = State.of_separate_rows(
        table.classes, table.votes.commonest(), posterior, shuffled=rng.permutation(n_items)
    )
    if features is None:
        return state, Voting(table)
    return _with_class_scores(state, table, evidence, features, groups, rng)


def read_features(X: ArrayLike, n_classes: int) -> Matrix:
    """Validate X as an estimator would."""
    device = current_context().device
    _, features = fit_encoding(X, BaseEstimator(), has_model=False, keep_device=device is not None)
    assert features is not None
    n_items, size = features.shape[0], default_reference_size(n_classes)
    width = values_per_row(features) if is_wide_sparse(features) else features.shape[1]
    require_fit_memory(n_items, n_classes, refined_memory(n_items, width, n_classes, size), device)
    return features


def _with_class_scores(
    state: State,
    table: VoteTable,
    evidence: VoteEvidence,
    features: Matrix,
    groups: IntArray | None,
    rng: np.random.Generator,
) -> tuple[State, Voting]:
    """Run the default estimate on the consensus of the votes alone.

    Each item's scores leave its own label out. The other labels owe nothing to the features, so
    its votes can't come back through them.
    """
    gold = Answers(table.classes, evidence.true_classes)
    by_votes = with_votes(state, Voting(table), gold).posterior
    consensus = evidence.with_facts(by_votes.proba)
    labels = np.where(state.is_labeled | evidence.is_gold, consensus.argmax(axis=1), NO_LABEL)
    n_classes = len(table.classes)
    size, inputs = default_reference_size(n_classes), Inputs(features, features, None, [])
    data = make_training_set(inputs, labels, n_classes, rng, reference_size=size, groups=groups)
    estimate = estimate_refined(data.rows, data.order, ScoreSettings(), rng, size)
    scored = estimate.first_state(table.classes, data.rows)
    if not scored.has_signal:
        return state, Voting(table)

    as_dense = scored.posterior.candidates.to_distribution
    # The scores also set the start where votes are too few for one.
    unproven = unproven_share(noise_rate_range(scored)[0], noise_rate(scored))
    has_start = evidence.n_observers >= 3
    if unproven == 1 and evidence.has_checked_votes:
        has_start |= ~evidence.is_checked
    start = np.where(has_start[:, None], consensus, as_dense(scored.posterior.proba))
    state = replace(
        state,
        posterior=ClassPosterior(
            by_votes.candidates, as_dense(scored.posterior.class_proba), start
        ),
        copies=scored.copies,
        has_signal=True,
        points=state_points(features, point_projection(estimate, features, "auto", rng)),
    )
    n_distinct = len(np.unique(data.row_keys))
    return state, Voting(table, n_distinct >= MIN_CLASS_SIZE * n_classes, unproven)
