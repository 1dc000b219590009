"""The part of an audit that is made once: from a dataset to its state before any answer."""

import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._estimate.labels_alone import start_from_labels
from .._estimate.leaks import find_leaks
from .._estimate.training_set import FitParams
from .._estimate.votes import start_votes
from .._features.duplicates import hash_rows
from .._features.outliers import find_conflicting_duplicates, find_outliers
from .._features.search import work_device
from .._inputs.labels import recode
from .._inputs.tables import describe_columns
from .._labels import NO_LABEL
from .._model.cleaning.guesses import proven_labels
from .._model.evidence import Evidence, update
from .._model.evidence.votes import Voting
from .._model.state import State
from .._transition.hoc import HOCTransitionEstimator
from .._utils.arrays import count_rows, select_rows
from .._utils.devices import check_device
from .._utils.execution import execution_context
from .._utils.files import naming_the_file
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, FloatArray, IntArray
from ..embedding import ImageEmbedder, TextEmbedder
from .categories import (
    Categories,
    class_values,
    is_plain_integer,
    merge_spellings,
    read_classes,
    read_predictions,
)
from .dataset import Dataset, Request, counted, shorten
from .votes import VoteList, describes_items, number_items, to_items


class Fitted(NamedTuple):
    """What a fit to labels or to votes gives. Its rows are those that were not left out."""

    state: State  # whose classes are names
    voting: Voting | None = None
    estimator: HOCTransitionEstimator | None = None
    outliers: IntArray = np.empty(0, dtype=int)  # oddest first
    outlier_distances: FloatArray = np.empty(0)
    duplicates: IntArray = np.empty((0, 2), dtype=int)


@dataclass(frozen=True)
class Analysis:
    """Rows are those of ``data``. For votes, that has a row for each item."""

    data: Dataset  # with each label under its class's name, and without the features
    names: list[str]  # of the classes, in the order that people expect
    used: IntArray  # the rows that were not left out
    places: IntArray  # for each row of the input, its row of ``data``
    content_keys: IntArray  # a hash of each row's text or features
    about: dict[str, Any]  # the entries of the summary that no answer changes
    fitted: Fitted

    @cached_property
    def label_codes(self) -> tuple[IntArray, list[str]]:
        """Each row's label as a position among the distinct labels, and those."""
        codes, names = pd.factorize(np.array(self.data.labels, dtype=object))
        return codes, names.tolist()

    @cached_property
    def label_keys(self) -> IntArray:
        """A hash of each row's label and id."""
        codes, names = self.label_codes
        keys = _hash_texts(names)[codes]
        return 3 * keys + _hash_texts(self.data.ids) if self.data.ids else keys

    @cached_property
    def row_keys(self) -> IntArray:
        return self.label_keys + self.content_keys

    def labels_digest(self, n_rows: int | None = None) -> str:
        """Return a hash of the labels and ids of the first rows, or of all."""
        if n_rows in (None, len(self.data)):
            return self._labels_digest
        return _digest(self.label_keys[:n_rows])

    @cached_property
    def _labels_digest(self) -> str:
        return _digest(self.label_keys)

    @cached_property
    def rows_digest(self) -> str:
        """A hash of all rows' labels, ids and content."""
        return _digest(self.row_keys)

    @cached_property
    def first_places(self) -> IntArray:
        """For each row of ``data``, its first row of the input."""
        rows, firsts = np.unique(self.places, return_index=True)
        return firsts[rows >= 0]

    @cached_property
    def unanswered(self) -> State:
        """The state before any answer."""
        with execution_context(None):
            return update(self.fitted.state, Evidence(votes=self.fitted.voting))

    @cached_property
    def proven(self) -> IntArray:
        """The used rows' labels with the changes that need no answer, in that state's classes."""
        return proven_labels(self.unanswered)

    @property
    def is_for_measuring(self) -> bool:
        """Whether there are models to score, or nothing by which a doubtful row could be picked."""
        state = self.fitted.state
        is_bare = state.points is None and not state.has_signal and self.fitted.voting is None
        return is_bare or bool(self.data.predictions)

    def values(self, names: list[str]) -> np.ndarray:
        """Return some classes as the caller has them."""
        return class_values(names, self.data.label_values or {})


class Prepared(NamedTuple):
    """A dataset whose rows and classes are settled, before the slow work."""

    data: Dataset  # with each label under its class's name; for votes, a row for each item
    used: IntArray
    places: IntArray
    classes: Categories  # of the used rows
    votes: VoteList | None  # on the used rows


def prepare(data: Dataset, request: Request, notes: list[str]) -> Prepared:
    places, votes = np.arange(len(data)), _read_votes(data, request, notes)
    if votes:
        places = np.full(max(data.numbers()) + 1, -1)
        places[data.numbers()] = votes.items
        data = replace(to_items(data, notes), labels=votes.commonest().values("").tolist())

    rows = _usable_rows(data, notes)
    if votes:
        votes = votes.select(rows)
        classes = votes.commonest()
    else:
        classes = read_classes([data.labels[row] for row in rows.tolist()], request, notes)
    known = data.label_values
    if known is None:  # as a file's labels are text
        are_numbers = all(map(is_plain_integer, classes.names))
        known = {name: int(name) for name in classes.names} if are_numbers else {}
    data = replace(data, labels=_given_labels(data, rows, classes, request), label_values=known)
    data = replace(data, predictions=read_predictions(data, classes.names, request, notes))
    return Prepared(data, rows, places, classes, votes)


def analyse(
    prepared: Prepared, request: Request, notes: list[str], class_proba: ArrayLike
) -> Analysis:
    data, rows, places, classes, votes = prepared
    used = data.take(rows.tolist()) if data.empty_rows else replace(data)
    sources, groups = _read_sources(used, notes), _number_groups(used)
    leaks = [] if votes else _leave_out_leaks(used, classes, request, notes)
    X, model = _features(used, request)
    is_bare = X is None and class_proba is None and not votes

    with warnings.catch_warnings(record=True, action="default") as caught:
        if votes:
            fitted, row_keys = _fit_votes(X, votes, class_proba, groups, request)
        elif is_bare:
            if sources is not None:
                notes.append("The sources were not used, as there are no features.")
            fitted, row_keys = _fit_labels_alone(classes, data.label_values or {}, request)
        else:
            params = FitParams(
                sources=sources, groups=groups, class_proba=_select(class_proba, rows, len(data))
            )
            fitted, row_keys = _fit_labels(X, classes, data.label_values or {}, params, request)

    about = {
        "input": shorten(request.input.absolute().name, 255),
        "model": model,
        "seed": request.seed,
        "n_rows": len(rows),
        "n_votes": int((votes.classes.codes != NO_LABEL).sum()) if votes else None,
        "n_unlabeled": int((classes.codes == NO_LABEL).sum()),
        "n_features": X.shape[1] if len(getattr(X, "shape", ())) == 2 else 0,
        "feature_columns": used.feature_names,
        "warnings": [*used.doubts, *(str(warning.message) for warning in caught)],
        "notes": notes,
    }
    shown = replace(data, features=None, cells=data.cells and data.cells.without(leaks))
    content_keys = _content_keys(data, rows, row_keys, is_bare)
    return Analysis(shown, classes.names, rows, places, content_keys, about, fitted)


def _fit_labels(
    X: ArrayLike, classes: Categories, known: dict[str, Any], params: FitParams, request: Request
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
        verbose=request.verbose,
        class_model=request.class_model,
    )
    data, estimate, state = estimator._fit(
        X, y, params, expects_answers=True, seeks_leaks=request.has_class_model
    )
    names = np.array(classes.names, dtype=object)[np.argsort(values)]
    fitted = Fitted(replace(state, classes=names), estimator=estimator)
    if estimate.neighbors is None or not estimator._input_model["encoding"]["has_features"]:
        return fitted, data.row_keys

    with estimator._fit_context(X):
        neighborhoods = estimate.neighbors.measure(data.rows, estimate.order)
    outliers, distances = find_outliers(neighborhoods, estimate.order)
    duplicates = find_conflicting_duplicates(neighborhoods, estimate.order)
    fitted = fitted._replace(outliers=outliers, outlier_distances=distances, duplicates=duplicates)
    return fitted, data.row_keys


def _fit_labels_alone(
    classes: Categories, known: dict[str, Any], request: Request
) -> tuple[Fitted, IntArray]:
    """Return too a key for each row, which stands in for the hash of its features.

    It hashes all labels up to the row's own. So rows may be added at the end, but after a sort no
    answer is taken for that of another row with the same label.
    """
    names = np.array(classes.names, dtype=object)
    ordered = names[np.argsort(class_values(classes.names, known))]
    labels = recode(classes.codes, names, ordered)
    state = start_from_labels(ordered, labels, np.random.default_rng(request.seed))
    label_keys = _hash_texts([*classes.names, ""])[classes.codes]
    return Fitted(state), np.cumsum(hash_rows(np.arange(len(labels))[:, None]) * label_keys)


def _fit_votes(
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
    if X is not None and not state.has_signal:
        warnings.warn(
            "The features say little or nothing about the votes, and were left out.", stacklevel=1
        )
    is_array = X is not None and not isinstance(X, pd.DataFrame)
    return Fitted(state, voting), hash_rows(X) if is_array else np.zeros(len(no_gold), dtype=int)


def _select(class_proba: ArrayLike, rows: IntArray, n_rows: int) -> ArrayLike:
    if class_proba is None or len(rows) == n_rows:
        return class_proba
    if count_rows(class_proba) != n_rows:
        raise ValueError(
            f"class_proba has {count_rows(class_proba):,} rows, but data has {n_rows:,}."
        )
    return select_rows(class_proba, rows)


def _usable_rows(data: Dataset, notes: list[str]) -> IntArray:
    if data.empty_rows and not (data.images and data.features is None):
        content = "text" if data.features is None else "any feature"
        notes.append(f"Left out {counted(len(data.empty_rows), 'row')} without {content}.")
    return np.delete(np.arange(len(data)), list(data.empty_rows))


def _leave_out_leaks(
    data: Dataset, classes: Categories, request: Request, notes: list[str]
) -> list[str]:
    """Drop such columns from the features, and return them. Chosen ones only get a warning."""
    table = data.features
    if not isinstance(table, pd.DataFrame) or request.has_class_model:
        return []
    named = np.flatnonzero(table.columns.isin(data.feature_names)).tolist()
    with execution_context(None):
        leaks = find_leaks(table, describe_columns(table), classes.codes, named)
    if request.feature_column:
        leaks = leaks.as_possible()
    data.doubts += leaks.doubts(table.columns.tolist(), "name them with --ignore-column")
    if not (names := table.columns[list(leaks.certain)].tolist()):
        return []
    notes.append(f"Not used as features, as they give the label away: {first_few(names, 10)}.")
    data.features = table.drop(columns=names) if len(names) < table.shape[1] else None
    data.feature_names = [name for name in data.feature_names if name not in names]
    return names


def _features(data: Dataset, request: Request) -> tuple[Any, str | None]:
    """Return the features, and the model that made them. Votes may have neither."""
    items: Any = data.images or data.texts
    if data.features is not None or not items:
        if request.model or request.save_embeddings:
            raise ValueError("--model and --save-embeddings need images or a --text-column.")
        return data.features, None
    if request.has_class_model and not data.images:
        return items, None
    embedder = (ImageEmbedder if data.images else TextEmbedder)(
        device=request.device, verbose=request.verbose
    )
    embedder.set_params(model=request.model or embedder.model)
    if request.save_embeddings is None:
        return embedder.transform(items), embedder.model
    with naming_the_file(request.save_embeddings):
        request.save_embeddings.parent.mkdir(parents=True, exist_ok=True)
        return embedder.transform_to_file(items, request.save_embeddings), embedder.model


def _read_sources(data: Dataset, notes: list[str]) -> np.ndarray | None:
    if data.sources is None:
        return None
    return merge_spellings(data.sources, "source", notes).values("(none)")


def _number_groups(data: Dataset) -> IntArray | None:
    """A row whose cell is empty is a group by itself."""
    if data.groups is None:
        return None
    names = np.array([name.strip() for name in data.groups], dtype=object)
    groups = np.where(names == "", -1 - np.arange(len(names)), pd.factorize(names)[0])
    return np.unique(groups, return_inverse=True)[1]


def _read_votes(data: Dataset, request: Request, notes: list[str]) -> VoteList | None:
    if not (data.are_votes and describes_items(data)):
        return None
    sources = _read_sources(data, notes)
    assert sources is not None
    return VoteList(number_items(data), sources, read_classes(data.labels, request, notes))


def _given_labels(
    data: Dataset, rows: IntArray, classes: Categories, request: Request
) -> list[str]:
    """Name each row's label by its class. A row that was left out may have one of its own."""
    labels = np.empty(len(data), dtype=object)
    labels[rows] = classes.values("")
    if left_out := list(data.empty_rows):
        typed = [*classes.names, *(data.labels[row] for row in left_out)]
        merged = merge_spellings(typed, "label", [], request.unlabeled, exact=request.exact_labels)
        names = np.array([*merged.names, ""], dtype=object)
        names[merged.codes[: len(classes.names)]] = classes.names
        labels[left_out] = names[merged.codes[len(classes.names) :]]
    return labels.tolist()


def _content_keys(data: Dataset, rows: IntArray, feature_keys: IntArray, is_bare: bool) -> IntArray:
    """Hash each row by itself, so that no other row changes the result.

    A row with an id needs no features to be known again, so those may change. A picture has one.
    ``is_bare`` means that the rows have only their labels, and keys that stand in for features.
    """
    keys = np.zeros(len(data), dtype=np.int64)
    if data.texts:
        keys += _hash_texts(data.texts)
    elif data.ids:
        return keys
    elif isinstance(data.features, pd.DataFrame) and not is_bare:
        for _, column in data.features.items():
            keys = 31 * keys + _hash_column(column)
    elif data.features is not None or is_bare:
        keys[rows] = feature_keys
    return keys


def _digest(keys: IntArray) -> str:
    return hashlib.sha256(keys.astype("<i8").tobytes()).hexdigest()


def _hash_column(column: pd.Series) -> IntArray:
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):  # in single precision, which a trip through a file keeps
            return hash_rows(column.to_numpy(np.float32, na_value=np.inf)[:, None])
    codes, distinct = pd.factorize(column.astype(object).map(str))
    return _hash_texts(distinct)[codes]


def _hash_texts(texts: Iterable[str]) -> IntArray:
    """Records hold these values, so they must never change."""
    encoded = (text.encode(errors="backslashreplace") for text in texts)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, dtype="<i8").astype(np.int64)
