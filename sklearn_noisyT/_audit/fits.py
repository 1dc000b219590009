"""The fit to an audit's labels, tags or votes."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._estimate.estimate import Estimate
from .._estimate.inputs import Inputs
from .._estimate.labels_alone import start_from_labels
from .._estimate.tags.estimate import TagEstimate, start_from_tags
from .._estimate.training_set import FitParams, TrainingSet
from .._estimate.votes import read_features, start_votes
from .._features.duplicate_sets import Links, find_duplicates
from .._features.duplicates import hash_rows, number_copies
from .._features.outliers import find_outliers, may_have_near_copy
from .._features.search import work_device
from .._inputs.labels import recode
from .._labels import NO_LABEL
from .._model.evidence.votes import Voting
from .._model.state import State
from .._transition.hoc import HOCTransitionEstimator
from .._transition.multilabel import MultiLabelTransitionEstimator
from .._utils.devices import check_device
from .._utils.execution import execution_context
from .._utils.typing import ArrayLike, FloatArray, IntArray
from .categories import Categories, class_values
from .dataset import Request
from .keys import hash_texts
from .votes import VoteList


class Fitted(NamedTuple):
    """What a fit to labels or to votes gives. Its rows are those that were not left out."""

    state: State  # whose classes are names
    voting: Voting | None = None
    estimator: HOCTransitionEstimator | MultiLabelTransitionEstimator | None = None
    outliers: IntArray = np.empty(0, dtype=int)  # oddest first
    outlier_distances: FloatArray = np.empty(0)
    duplicates: Links = Links(np.empty((0, 2), dtype=int), np.empty(0, dtype=int))


def fit_labels(
    X: ArrayLike,
    classes: Categories,
    known: dict[str, Any],
    params: FitParams,
    request: Request,
    has_splits: bool,
) -> tuple[Fitted, IntArray]:
    """Return too a hash of each row of X."""
    values = class_values(classes.names, known)
    y = values[classes.codes]
    if (classes.codes == NO_LABEL).any():
        y = np.where(classes.codes == NO_LABEL, np.array(None), y)
    estimator = HOCTransitionEstimator(
        unlabeled=[None],
        device=request.device,
        random_state=request.seed,
        class_model=request.class_model,
    )
    data, estimate, state = estimator._fit(
        X, y, params, expects_answers=True, seeks_leaks=request.has_class_model
    )
    names = np.array(classes.names, dtype=object)[np.argsort(values)]
    fitted = Fitted(replace(state, classes=names), estimator=estimator)
    return _with_odd_rows(fitted, data, estimate, request, has_splits), data.row_keys


def fit_tags(
    X: ArrayLike,
    names: list[str],
    cells: IntArray,
    params: FitParams,
    request: Request,
    has_splits: bool,
) -> tuple[Fitted, IntArray]:
    """Return too a key for each row, as the fits to labels do."""
    tags, set_keys = np.array(names, dtype=object), hash_rows(cells)
    if X is None and params.class_proba is None:
        state = start_from_tags(tags, cells, np.random.default_rng(request.seed))
        return Fitted(state), _running_keys(set_keys)
    estimator = MultiLabelTransitionEstimator(
        class_model=request.class_model if request.has_class_model else None,
        unlabeled=[NO_LABEL],
        device=request.device,
        random_state=request.seed,
    )
    Y = pd.DataFrame(cells, columns=names)
    data, estimate, state = estimator._fit(
        X, Y, params, expects_answers=True, seeks_leaks=request.has_class_model
    )
    fitted = Fitted(state, None, estimator)
    return _with_odd_rows(fitted, data, estimate, request, has_splits), data.row_keys


def _with_odd_rows(
    fitted: Fitted,
    data: TrainingSet,
    estimate: Estimate | TagEstimate,
    request: Request,
    has_splits: bool,
) -> Fitted:
    """Add the outliers and the duplicates. With splits, every row is searched for a leak."""
    assert fitted.estimator is not None
    if data.given is None:
        return fitted
    order, found, X, suspects = estimate.order, estimate.neighbors, None, None
    device = work_device("auto", check_device(request.device, data.given))
    with execution_context(None, device=device):
        if found is not None and fitted.estimator._input_model["encoding"]["has_features"]:
            X, neighborhoods = data.rows.X, found.measure(data.rows, order)
            outliers, distances = find_outliers(neighborhoods, order)
            fitted = fitted._replace(outliers=outliers, outlier_distances=distances)
            if not has_splits:
                suspects = may_have_near_copy(neighborhoods, order, len(found.of_reference))
        copies, labels = order.restore(order.copies), order.restore(order.labels)
        links = find_duplicates(X, data.row_keys, copies, labels, suspects)
    return fitted._replace(duplicates=links)


def _duplicate_items(X: ArrayLike, state: State) -> Links:
    features = read_features(X, len(state.classes))
    inputs = Inputs(features, features, None, [])
    keys = inputs.row_keys()
    copies = number_copies(keys, state.labels, len(state.classes), inputs.log_chance())[0]
    return find_duplicates(features, keys, copies, state.labels)


def _running_keys(label_keys: IntArray) -> IntArray:
    """Hash all labels up to each row's own, for rows that have nothing else.

    So rows may be added at the end, but after a sort no answer is taken for that of another row
    with the same label.
    """
    return np.cumsum(hash_rows(np.arange(len(label_keys))[:, None]) * label_keys)


def fit_labels_alone(
    classes: Categories, known: dict[str, Any], request: Request
) -> tuple[Fitted, IntArray]:
    """Return too a key for each row, which stands in for the hash of its features."""
    names = np.array(classes.names, dtype=object)
    ordered = names[np.argsort(class_values(classes.names, known))]
    labels = recode(classes.codes, names, ordered)
    state = start_from_labels(ordered, labels, np.random.default_rng(request.seed))
    label_keys = hash_texts([*classes.names, ""])[classes.codes]
    return Fitted(state), _running_keys(label_keys)


def fit_votes(
    X: ArrayLike, votes: VoteList, class_proba: ArrayLike, groups: IntArray | None, request: Request
) -> tuple[Fitted, IntArray]:
    """Return too a hash of each row of X, if that is an array."""
    if class_proba is not None or request.has_class_model:
        raise ValueError("A table of votes takes neither class_proba nor a class_model.")
    table = votes.table()
    if X is None and table.votes.per_item.max() < 3:
        raise ValueError(
            f"No item of {request.input} has three votes, and two can't show who is wrong. Add "
            "columns of features, or name a --text-column or an --image-column."
        )
    no_gold = np.full(len(table.item_ids), NO_LABEL)
    with execution_context(None, device=work_device("auto", check_device(request.device, X))):
        state, voting = start_votes(table, X, no_gold, np.random.default_rng(request.seed), groups)
        fitted = Fitted(state, voting)
        if X is not None:
            fitted = fitted._replace(duplicates=_duplicate_items(X, state))
    if X is not None and not state.has_signal:
        warnings.warn(
            "The features say little or nothing about the votes, and were left out.", stacklevel=1
        )
    is_array = X is not None and not isinstance(X, pd.DataFrame)
    return fitted, hash_rows(X) if is_array else np.zeros(len(no_gold), dtype=int)
