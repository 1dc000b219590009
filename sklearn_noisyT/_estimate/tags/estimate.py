"""The first state of rows that have tags: of the training rows, of new ones, or of tags alone."""

from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from ..._features.duplicates import hash_rows
from ..._features.order import N_FOLDS, SampleOrder, fold_numbers
from ..._features.outliers import FoundNeighbors
from ..._features.projection import Projection, leading_components
from ..._features.space import Rows
from ..._labels import NO_LABEL
from ..._model.chance import CHANCE_ROWS, few_columns_suffice
from ..._model.diagnostics import (
    MEMORIZED,
    MEMORIZED_AGREEMENT,
    PERHAPS_MEMORIZED,
    looks_memorized,
)
from ..._model.state import State
from ..._model.tags.cells import TagCells
from ..._model.tags.results import row_state
from ..._scores.cross_fitting import (
    FoldModel,
    naming_the_folds,
    predict_out_of_fold,
)
from ..._scores.reference import REFERENCE_ROWS
from ..._scores.user_model import UserModel
from ..._utils.blocks import row_blocks
from ..._utils.execution import no_progress, on_host, progress
from ..._utils.messages import first_few
from ..._utils.typing import ArrayLike, BoolArray, FloatArray, IntArray
from ..labels_alone import NOTHING_TO_CHECK, RANDOM_LABELS
from ..mixture import MAX_ROWS_PER_BLOCK
from ..training_set import CORRECTION_COMPONENTS, TrainingSet, state_points
from .noise import TagComponent, fit_tag_mixture, predict_cells
from .scores import StoredTagScorer, TagScorer, tag_shares


class StoredTagModel(TypedDict):
    """What judges new rows. It is stored in pickles, so its keys stay."""

    scorer: StoredTagScorer
    components: list[TagComponent]
    n_given: int  # how many of the rows' first probabilities are read
    keys: IntArray  # (n_reference,): a hash of each row and its tags
    has_signal: BoolArray
    rate_ranges: FloatArray
    point_projection: Projection | None  # if the state had points


class TagEstimate(NamedTuple):
    state: State
    model: StoredTagModel
    order: SampleOrder
    neighbors: FoundNeighbors


def rarest_tags(cells: IntArray) -> IntArray:
    """Return one label a row: its rarest tag, L if it has none, or ``NO_LABEL`` if all are unknown.

    They stand for the tags where rows are only compared, as in the choice of a distance.
    """
    n_tags = cells.shape[1]
    labels = np.where((cells == NO_LABEL).all(axis=1), NO_LABEL, n_tags)
    for tag in np.argsort(-(cells == 1).sum(axis=0), kind="stable"):
        labels[cells[:, tag] == 1] = tag
    return labels


def cross_fit_tags(
    class_model: UserModel, X: ArrayLike, order: SampleOrder, cells: IntArray
) -> list[list[FoldModel]]:
    """Fit a clone of the user's model for each tag, and without each fold of the reference rows."""
    reference = order.select(slice(min(order.n_representatives, REFERENCE_ROWS)))
    rows, folds = reference.indices, fold_numbers(reference.left_out)

    def fit_folds(tag: int) -> list[FoldModel]:
        model, labels = class_model.for_tag(tag), cells[:, tag]
        # With so few known cells that a fold might have them all, unknown ones count as absent.
        is_used = (labels[rows] != NO_LABEL) | (len(set(folds[labels[rows] != NO_LABEL])) < 2)
        parts = (rows[is_used & (folds != fold)] for fold in range(N_FOLDS))
        return [model.fit_fold(X, np.maximum(labels, 0), part) for part in parts]

    with naming_the_folds():
        return [fit_folds(tag) for tag in progress(range(cells.shape[1]), "Class model")]


def predict_tags(models: list[list[FoldModel]], X: ArrayLike, left_out: IntArray) -> FloatArray:
    """Return the (n, L) probabilities of ``cross_fit_tags``'s models."""
    folds = fold_numbers(left_out)
    with naming_the_folds():
        return np.column_stack([predict_out_of_fold(one, X, folds, 2)[:, 1] for one in models])


def tagged_row_keys(row_keys: IntArray, cells: IntArray) -> IntArray:
    return 3 * row_keys.astype(np.int64) + hash_rows(cells)


def estimate_tags(
    data: TrainingSet,
    names: np.ndarray,
    cells: IntArray,
    rng: np.random.Generator,
    *,
    metric: str,
    algorithm: str,
    has_own_scores: bool,
    doubts_last_proba: bool,
    keeps_points: bool,
) -> TagEstimate:
    """``doubts_last_proba`` means that the rows' last probabilities may have seen the labels."""
    rows, n_reference = data.rows, min(data.order.n_representatives, REFERENCE_ROWS)
    order = data.order.select(slice(None), n_reference)
    scorer, scores, neighbors = TagScorer.fit(rows, order, cells, metric, algorithm, rng)

    doubts = []
    if doubts_last_proba:
        given = _agreement(scores.given_probas[-1], scores.cells)
        if not has_own_scores:
            doubts += [PERHAPS_MEMORIZED] * (given > MEMORIZED_AGREEMENT)
        elif looks_memorized(given, _agreement(scores.ridge + scores.shares, scores.cells)):
            doubts.append(MEMORIZED)
            scores = replace(scores, given_probas=scores.given_probas[:-1])
            rows = rows._replace(class_probas=rows.class_probas[:-1])

    with on_host():
        components, has_signal, rate_ranges = fit_tag_mixture(scores)
    class_proba, proba = np.empty((2, cells.shape[1], len(cells)), np.float32).swapaxes(1, 2)
    reference = order.indices[:n_reference]
    class_proba[reference], proba[reference] = predict_cells(components, scores)
    del scores
    others = order.select(slice(n_reference, None))
    _predict_others(scorer, components, rows, others, cells, class_proba, proba)

    _discount_chance(rate_ranges, rows, reference[:CHANCE_ROWS], cells, class_proba)
    if not has_signal.all():
        doubts.append(
            f"The features say little or nothing about the tags {first_few(names[~has_signal])}, "
            "so their rates are only guessed from those of all tags."
        )
    projection = leading_components(scorer.space.projection, CORRECTION_COMPONENTS)
    model = StoredTagModel(
        scorer=scorer.get_state(order.representative_labels),
        components=components,
        n_given=len(rows.class_probas),
        keys=tagged_row_keys(data.row_keys[reference], cells[reference]),
        has_signal=has_signal,
        rate_ranges=rate_ranges,
        point_projection=projection if keeps_points else None,
    )
    state = row_state(
        TagCells(names, cells, class_proba, proba, has_signal, rate_ranges),
        groups=order.restore(order.acts),
        copies=order.restore(order.copies),
        shuffled=order.indices,
        doubts=tuple(doubts),
        points=state_points(rows.X, model["point_projection"]),
    )
    return TagEstimate(state, model, order, neighbors)


def _agreement(proba: FloatArray, cells: IntArray) -> float:
    """Return the F1 score of the given tags. Nearly all cells are absent, and easy to predict."""
    is_predicted, is_given = (proba > 0.5) & (cells != NO_LABEL), cells == 1
    return float(2 * (is_predicted & is_given).sum() / (is_predicted.sum() + is_given.sum() + 1))


def _discount_chance(
    rate_ranges: FloatArray, rows: Rows, tested: IntArray, cells: IntArray, class_proba: FloatArray
) -> None:
    """Take back what is proven of a tag that a few discrete columns decide. See ``chance``."""
    for tag in np.flatnonzero(rate_ranges[:, :, 0].any(axis=1)):
        known = tested[cells[tested, tag] != NO_LABEL]
        labels, predicted = cells[known, tag].astype(int), 1 * (class_proba[known, tag] > 0.5)
        if not len(known) or few_columns_suffice(rows.X, known, labels, predicted):
            rate_ranges[tag, :, 0] = 0


def _predict_others(
    scorer: TagScorer,
    components: list[TagComponent],
    rows: Rows,
    order: SampleOrder,
    cells: IntArray,
    class_proba: FloatArray,
    proba: FloatArray,
) -> None:
    """Fill in the probabilities of rows outside the reference set, reading X once, in blocks."""
    in_file_order = np.argsort(order.indices)
    for block in progress(row_blocks(len(order), 1, MAX_ROWS_PER_BLOCK), "Other rows"):
        part = order.select(in_file_order[block])
        with no_progress():
            scores = scorer.score(rows, part, cells)
            class_proba[part.indices], proba[part.indices] = predict_cells(components, scores)


def score_new_tags(
    model: StoredTagModel, rows: Rows, names: np.ndarray, cells: IntArray, left_out: IntArray
) -> State:
    space = model["scorer"]["space"]
    order = SampleOrder.of_new_rows(
        np.zeros(len(cells), dtype=int), left_out, len(space["labels"]), 1, space["by_fold"]
    )
    rows = rows._replace(class_probas=rows.class_probas[: model["n_given"]])
    scorer = TagScorer.from_state(model["scorer"], len(cells))
    class_proba, proba = np.empty((2, *cells.shape), np.float32)
    _predict_others(scorer, model["components"], rows, order, cells, class_proba, proba)
    found = TagCells(names, cells, class_proba, proba, model["has_signal"], model["rate_ranges"])
    return row_state(found, points=state_points(rows.X, model["point_projection"]))


def start_from_tags(names: np.ndarray, cells: IntArray, rng: np.random.Generator) -> State:
    """As ``start_from_labels``, for rows that have tags and nothing else."""
    is_known = cells != NO_LABEL
    class_proba = np.tile(tag_shares(cells), (len(cells), 1))
    proba = class_proba + (1 - RANDOM_LABELS) * is_known * (cells - class_proba)
    has_signal, ranges = np.zeros(len(names), bool), np.tile([0.0, 1.0], (len(names), 2, 1))
    found = TagCells(names, cells, class_proba, proba.astype(np.float32), has_signal, ranges)
    return row_state(found, shuffled=rng.permutation(len(cells)), doubts=(NOTHING_TO_CHECK,))
