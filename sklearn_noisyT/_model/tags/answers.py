"""A person's answers about tags: facts about their own cells, and a correction of all others.

For a cell of tag l with the label y, the posterior q and the chance p without its label::

    logit = logit(q) + weights[y] . (1, logit(q), logit(p)) + offsets[y, l] + point . refit[:, l]
    corrected = q + support (sigmoid(logit) - q)

All tags share the weights, so that a few answers teach them. ``evidence.answers`` explains the
support and the refitted scores, and which answers are learnt from.
"""

from dataclasses import replace
from typing import TypedDict

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ..._labels import NO_LABEL
from ..._labels.matrices import PROBABILITY_FLOOR
from ..._utils.algebra import sum_by
from ..._utils.blocks import map_blocks, row_blocks
from ..._utils.typing import FloatArray, IntArray
from ..evidence.answers import Answers, ChosenRows
from ..evidence.answers.correction import CorrectionInput, doubt_ranks, doubts
from ..evidence.answers.refit import refit_scores
from ..evidence.answers.training import (
    CORRECTION_TOLERANCE,
    LABEL_PRIOR_SCALE,
    LOG_PROBA_PRIOR_SCALE,
    PAIR_PRIOR_SCALE,
    REFIT_PRIOR_SCALE,
    TaughtRows,
)
from ..state import State
from .cells import TagCells, with_facts
from .results import cells_of

_N_LABELS = 3  # 0, 1 and, as the last, NO_LABEL
_WEIGHT_SCALES = np.array([LABEL_PRIOR_SCALE, LOG_PROBA_PRIOR_SCALE, LOG_PROBA_PRIOR_SCALE])


class TagCorrection(TypedDict):
    """The module's equation names these. It is stored in pickles, so its keys stay."""

    weights: FloatArray  # (3, 3)
    offsets: FloatArray  # (3, L)
    refit: FloatArray  # (d, L)
    doubt_quantiles: FloatArray
    support: FloatArray


def _terms(cells: TagCells, rows: IntArray) -> FloatArray:
    """Return the (3, len(rows), L) values that the weights multiply."""
    floor = PROBABILITY_FLOOR / 10
    q, p = (logit(proba[rows].clip(floor, 1 - floor)) for proba in (cells.proba, cells.class_proba))
    return np.stack([np.ones_like(q), q, p])


def _fit_correction(
    state: State, answers: IntArray, taught: TaughtRows, rows: IntArray
) -> TagCorrection:
    """Maximise the posterior of the coefficients, given the answers of some rows."""
    cells, n_tags = cells_of(state), answers.shape[1]
    terms, targets = _terms(cells, rows), answers[rows].astype(np.float32)
    points = CorrectionInput.of(state).points[rows].astype(np.float32)
    refit = refit_scores(points, targets, taught.variances.sum() or 1)
    labels = cells.labels[rows] % _N_LABELS
    places = (labels.astype(int) * n_tags + np.arange(n_tags)).ravel()

    def sum_by_place(values: FloatArray) -> FloatArray:
        return sum_by(places, values.ravel(), _N_LABELS * n_tags).reshape(_N_LABELS, n_tags)

    def project(values: FloatArray, power: int = 1) -> FloatArray:
        """Return the sum of the cells' values times each coefficient's term."""
        by_weight = [sum_by_place(values * term**power).sum(axis=1) for term in terms]
        by_refit = (values * refit.left_out**power).sum()
        return np.concatenate([np.ravel(by_weight), sum_by_place(values).ravel(), [by_refit]])

    def unpack(parameters: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        weights, offsets = np.split(parameters[:-1].astype(np.float32), [3 * _N_LABELS])
        return weights.reshape(3, -1), offsets.reshape(_N_LABELS, -1), float(parameters[-1])

    offset_scales = np.full(_N_LABELS * n_tags, PAIR_PRIOR_SCALE)
    scales = np.concatenate([_WEIGHT_SCALES.repeat(_N_LABELS), offset_scales, [REFIT_PRIOR_SCALE]])
    # In units of the rough standard errors, L-BFGS needs few steps.
    start = (expit(terms[1]) + targets) / 2
    units = 1 / np.sqrt(scales**-2 + project(start * (1 - start), power=2))

    def loss(scaled: FloatArray) -> tuple[float, FloatArray]:
        parameters = scaled * units
        weights, offsets, refit_weight = unpack(parameters)
        logits = _logits(terms, labels, weights, offsets) + refit_weight * refit.left_out
        value = (np.logaddexp(0, logits) - targets * logits).sum(dtype=float)
        gradient = project(expit(logits) - targets) + parameters / scales**2
        return value + ((parameters / scales) ** 2).sum() / 2, gradient * units

    options = {"ftol": CORRECTION_TOLERANCE}
    result = minimize(loss, 0 * units, jac=True, method="L-BFGS-B", options=options)
    weights, offsets, refit_weight = unpack(result.x * units)
    return TagCorrection(
        weights=weights,
        offsets=offsets,
        refit=(refit_weight * refit.coef).astype(np.float32),
        doubt_quantiles=taught.quantiles,
        support=taught.support,
    )


def _logits(
    terms: FloatArray, labels: IntArray, weights: FloatArray, offsets: FloatArray
) -> FloatArray:
    logits = terms[1] + (weights[:, labels] * terms).sum(axis=0)
    return logits + offsets[labels, np.arange(labels.shape[1])]


def _correct(correction: TagCorrection | None, state: State, rows: IntArray) -> FloatArray:
    """Return the (len(rows), L) corrected posterior."""
    cells, inputs = cells_of(state), CorrectionInput.of(state)
    if correction is None or not len(rows):
        return cells.proba[rows]

    def correct(block: slice) -> FloatArray:
        part = rows[block]
        coefficients = correction["weights"], correction["offsets"]
        logits = _logits(_terms(cells, part), cells.labels[part], *coefficients)
        logits += inputs.points[part].astype(np.float32) @ correction["refit"]
        row_doubts = doubts(state.posterior[part], state.labels[part])
        support = correction["support"][
            doubt_ranks(correction["doubt_quantiles"], row_doubts), None
        ]
        return (1 - support) * cells.proba[part] + support * expit(logits)

    return np.vstack(map_blocks(correct, row_blocks(len(rows), len(cells.names) + 32, 2**18)))


def _with_copies(answers: IntArray, copies: IntArray) -> IntArray:
    """Give each cell without an answer that of its copies, unless theirs differ."""
    rows = np.flatnonzero((answers != NO_LABEL).any(axis=1))
    originals, positions = np.unique(copies[rows], return_inverse=True)
    has_answer = np.zeros((2, len(originals), answers.shape[1]), dtype=bool)
    for value in (0, 1):
        np.logical_or.at(has_answer[value], positions, answers[rows] == value)
    agreed = np.where(has_answer[0] != has_answer[1], has_answer[1], np.int8(NO_LABEL))

    known, related = answers.copy(), np.flatnonzero(np.isin(copies, originals))
    of_copies = agreed[np.searchsorted(originals, copies[related])]
    known[related] = np.where(answers[related] == NO_LABEL, of_copies, answers[related])
    return known


def wrong_rows(labels: IntArray, answers: IntArray) -> IntArray:
    """Return each row's class in the rows' state. It is known once all its cells are answered."""
    is_wrong = ((answers != labels) & (labels != NO_LABEL)).any(axis=1)
    return np.where((answers != NO_LABEL).all(axis=1), is_wrong, NO_LABEL)


def with_tag_answers(state: State, answers: Answers) -> State:
    """As ``with_answers``. A row that is only partly answered gives facts, and teaches nothing."""
    cells, all_rows = cells_of(state), np.arange(len(state.labels))
    if learnt := state.learnt.get("answers"):
        cells = replace(cells, proba=_correct(learnt["correction"], state, all_rows))
        return replace(state, tags=cells, posterior=cells.by_row())

    known, chosen = answers.tags, ChosenRows.of(state, answers)
    assert known is not None
    taught = chosen.taught()

    def fit(rows: IntArray) -> TagCorrection | None:
        return _fit_correction(state, known, taught, rows) if len(rows) else None

    used = taught.used
    correction = fit(used)
    corrected = _correct(correction, state, all_rows)
    before_facts = replace(cells, proba=corrected).by_row()
    proba = with_facts(corrected, _with_copies(known, state.copies))

    def hold_out(fold: IntArray) -> None:
        others = known.copy()
        others[fold] = NO_LABEL
        without_fold = _correct(fit(used[~np.isin(used, fold)]), state, fold)
        held_out[fold] = with_facts(without_fold, _with_copies(others, state.copies)[fold])

    held_out, answered = proba.copy(), chosen.rows
    if len(answered):
        map_blocks(hold_out, np.array_split(answered, min(answers.n_folds, len(answered))))
    held_out_cells = replace(cells, labels=cells.labels[answered], proba=held_out[answered])
    cells = replace(cells, proba=proba, answers=known, held_out=held_out)
    return state.learning(
        "answers",
        {"correction": correction},
        tags=cells,
        posterior=cells.by_row().with_facts(answers.true_classes),
        review=chosen.answered(taught, before_facts, held_out_cells.by_row),
    )
