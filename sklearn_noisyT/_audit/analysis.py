"""The part of an audit that is made once: from a dataset to its state before any answer."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._estimate.leaks import find_leaks
from .._estimate.training_set import FitParams
from .._inputs.labels import MAX_CLASSES
from .._inputs.tables import describe_columns
from .._labels import NO_LABEL
from .._model.cleaning.guesses import proven_labels
from .._model.evidence import Evidence, update
from .._model.state import State
from .._model.tags.results import proven_changes
from .._utils.arrays import count_rows, select_rows
from .._utils.execution import execution_context
from .._utils.files import naming_the_file
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, BoolArray, IntArray
from ..embedding import ImageEmbedder, TextEmbedder
from .categories import (
    Categories,
    class_values,
    is_plain_integer,
    merge_spellings,
    read_classes,
    read_predictions,
)
from .dataset import Dataset, Request, TagSet, counted, shorten
from .duplicates import Duplicates
from .fits import Fitted, fit_labels, fit_labels_alone, fit_tags, fit_votes
from .keys import content_keys, digest, hash_texts
from .splits import groups_across_splits, held_out_rows
from .tags import to_cells
from .votes import VoteList, describes_items, number_items, to_items

_MAX_GROUPS = 10_000  # in the summary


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
        keys = hash_texts(names)[codes]
        return 3 * keys + hash_texts(self.data.ids) if self.data.ids else keys

    @cached_property
    def row_keys(self) -> IntArray:
        return self.label_keys + self.content_keys

    def labels_digest(self, n_rows: int | None = None) -> str:
        """Return a hash of the labels and ids of the first rows, or of all."""
        if n_rows in (None, len(self.data)):
            return self._labels_digest
        return digest(self.label_keys[:n_rows])

    @cached_property
    def _labels_digest(self) -> str:
        return digest(self.label_keys)

    @cached_property
    def rows_digest(self) -> str:
        """A hash of all rows' labels, ids and content."""
        return digest(self.row_keys)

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
    def proven(self) -> np.ndarray:
        """The used rows' labels with the changes that need no answer, or those cells of tags."""
        return (proven_changes if self.data.tags else proven_labels)(self.unanswered)

    @cached_property
    def is_held_out(self) -> BoolArray:
        """Whether each row may serve to test models, so that only a person may change its label."""
        return held_out_rows(self.data.splits or [""] * len(self.data))

    @cached_property
    def duplicates(self) -> Duplicates:
        links = self.fitted.duplicates
        return Duplicates(self.data, links._replace(pairs=self.used[links.pairs]))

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
    cells: IntArray | None = None  # of the used rows' tags, whose names the classes then have


def _prepare_tags(data: Dataset, tags: TagSet, request: Request, notes: list[str]) -> Prepared:
    where = f"The label column of {request.labels or request.input}"
    if data.are_votes or data.predictions:
        other = "several annotators' votes" if data.are_votes else "a --prediction-column"
        raise ValueError(f"{where} has several tags a row, which do not go with {other}.")
    if len(tags.names) > min(max(len(data), 20), MAX_CLASSES):
        raise ValueError(
            f"{where} has {len(tags.names):,} tags in {len(data):,} rows. Is it free text?"
        )
    if data.sources is not None:
        notes.append("The sources were not used, as the rows have several tags.")
    rows = _usable_rows(data, notes)
    cells = to_cells(data.labels, tags.names)[rows]
    if not (cells == 1).any() or not (cells == 0).any():
        raise ValueError(f"{where} gives no row a tag, or every row all of them.")
    # The names of columns stay text, or a list of them could pass for a row of 0 and 1.
    are_numbers = not tags.is_indicator and all(map(is_plain_integer, tags.names))
    data = replace(data, label_values={name: int(name) for name in tags.names if are_numbers})
    classes = Categories(tags.names, np.where((cells == NO_LABEL).all(axis=1), NO_LABEL, 0))
    return Prepared(data, rows, np.arange(len(data)), classes, None, cells)


def prepare(data: Dataset, request: Request, notes: list[str]) -> Prepared:
    if data.splits is not None:
        splits = merge_spellings([name.rstrip(" .") for name in data.splits], "split", notes)
        data = replace(data, splits=splits.values("").tolist())
    if data.tags is not None:
        return _prepare_tags(data, data.tags, request, notes)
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
    data, rows, places, classes, votes, cells = prepared
    used = data.take(rows.tolist()) if data.empty_rows else replace(data)
    sources, groups = _read_sources(used, notes), _number_groups(used)
    labels = classes.codes if cells is None else cells
    leaks = [] if votes else _leave_out_leaks(used, labels, request, notes)
    X, model = _features(used, request)
    is_bare = X is None and class_proba is None and not votes
    known, has_splits = data.label_values or {}, bool(data.splits)

    with warnings.catch_warnings(record=True, action="default") as caught:
        if votes:
            fitted, row_keys = fit_votes(X, votes, class_proba, groups, request)
        elif cells is not None:
            params = FitParams(groups=groups, class_proba=_select(class_proba, rows, len(data)))
            fitted, row_keys = fit_tags(X, classes.names, cells, params, request, has_splits)
        elif is_bare:
            if sources is not None:
                notes.append("The sources were not used, as there are no features.")
            fitted, row_keys = fit_labels_alone(classes, known, request)
        else:
            params = FitParams(
                sources=sources, groups=groups, class_proba=_select(class_proba, rows, len(data))
            )
            fitted, row_keys = fit_labels(X, classes, known, params, request, has_splits)

    spanning = groups_across_splits(data.groups or (), data.splits or ())
    about = {
        "input": shorten(request.input.absolute().name, 255),
        "model": model,
        "seed": request.seed,
        "n_rows": len(rows),
        "n_votes": int((votes.classes.codes != NO_LABEL).sum()) if votes else None,
        "n_unlabeled": int((classes.codes == NO_LABEL).sum()),
        "n_features": X.shape[1] if len(getattr(X, "shape", ())) == 2 else 0,
        "feature_columns": used.feature_names,
        "n_groups_across_splits": len(spanning),
        "groups_across_splits": spanning[:_MAX_GROUPS],
        "warnings": [*used.doubts, *(str(warning.message) for warning in caught)],
        "notes": notes,
    }
    shown = replace(data, features=None, cells=data.cells and data.cells.without(leaks))
    keys = content_keys(data, rows, row_keys, is_bare)
    return Analysis(shown, classes.names, rows, places, keys, about, fitted)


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
    data: Dataset, labels: IntArray, request: Request, notes: list[str]
) -> list[str]:
    """Drop such columns from the features, and return them. Chosen ones only get a warning."""
    table = data.features
    if not isinstance(table, pd.DataFrame) or request.has_class_model:
        return []
    named = np.flatnonzero(table.columns.isin(data.feature_names)).tolist()
    with execution_context(None):
        leaks = find_leaks(table, describe_columns(table), labels, named)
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
