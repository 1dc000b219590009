"""An audit's analysis as plain arrays and dicts, and back. Nothing is pickled."""

import io
import os
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._features.duplicate_sets import Links
from .._inputs.votes import VoteTable
from .._labels.candidates import CandidateClasses, SampledClasses
from .._labels.votes import Votes
from .._model.evidence.votes import Voting
from .._model.posterior import ClassPosterior
from .._model.sampling import review_weights
from .._model.state import State
from .._model.tags.cells import TagCells
from .._stored import FORMAT_VERSIONS, upgrade
from .._stored.arrays import pack, unpack
from .._stored.audit_folder import FirstFolder
from .._transition.hoc import HOCTransitionEstimator
from .._transition.multilabel import MultiLabelTransitionEstimator
from .analysis import Analysis
from .cells import Cells
from .dataset import STATE, Dataset, TagSet
from .fits import Fitted
from .original import Original
from .pictures import Pictures
from .record import Record, RecordedDraw

_DATA_LISTS = (
    "labels",
    "texts",
    "ids",
    "sources",
    "splits",
    "spreadsheet_rows",
    "row_numbers",
    "class_depths",
)
_ODD_ROWS = ("outliers", "outlier_distances")
# The estimator's attributes with an entry a row, which follow from the state.
_PER_ROW = ("label_error_proba_", "suggested_labels_", "label_issues_", "_review_state")


class Settings(NamedTuple):
    """The arguments that still matter after the fit."""

    unlabeled: list[str]
    exact_labels: bool
    review_size: int | None
    max_error: float | None


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def write_analysis(analysis: Analysis, settings: Settings, origin: str, file: BinaryIO) -> None:
    fitted, voting = analysis.fitted, analysis.fitted.voting
    stored = {
        "format_version": FORMAT_VERSIONS["audit state"],
        "origin": origin,
        "settings": settings._asdict(),
        "data": _store_data(analysis.data),
        "names": analysis.names,
        "used": analysis.used,
        "places": analysis.places,
        "content_keys": analysis.content_keys,
        "about": analysis.about,
        "state": _store_state(fitted.state),
        "voting": voting and _store_voting(voting),
        "estimator": fitted.estimator and _store_estimator(fitted.estimator),
        **{name: getattr(fitted, name) for name in _ODD_ROWS},
        "duplicates": fitted.duplicates._asdict(),
    }
    pack(stored, file)


def read_stored(folder: Path) -> dict[str, Any]:
    if not (folder / STATE).is_file():
        raise FileNotFoundError(
            f"{folder} has no {STATE}, so it is not an audit's folder, or not a whole one. Run the "
            "audit again into that folder, which keeps its answers."
        )
    with (folder / STATE).open("rb") as file:
        return unpack_analysis(file, str(folder / STATE))


def unpack_analysis(file: BinaryIO, name: str) -> dict[str, Any]:
    try:
        stored = unpack(file)
        version = stored["format_version"]
    except Exception as error:  # of which zipfile and NumPy raise many kinds
        raise ValueError(f"{name} is damaged. Run the audit again: {error}") from error
    return upgrade("audit state", stored, version, name)


def restore_analysis(stored: dict[str, Any]) -> Analysis:
    fitted = Fitted(
        _restore_state(stored["state"]),
        stored["voting"] and _restore_voting(stored["voting"]),
        stored["estimator"]
        and _restore_estimator(stored["estimator"], bool(stored["data"]["tags"])),
        **{name: stored[name] for name in _ODD_ROWS},
        duplicates=Links(**stored["duplicates"]),
    )
    plain = (stored[name] for name in ("names", "used", "places", "content_keys", "about"))
    return Analysis(_restore_data(stored["data"]), *plain, fitted=fitted)  # type: ignore[misc]


def first_record(first: FirstFolder, *, has_own_state: bool) -> Record:
    """Return the record of a folder that kept none.

    Its answered draw proves nothing if rows were left out of it. Nor does it with the folder's own
    state, which has already learnt from those answers. The draw is then recorded as of other data.
    """
    analysis = restore_analysis(first.stored)
    state, digest = analysis.fitted.state, analysis.labels_digest()
    weights = np.zeros(len(analysis.data))
    weights[analysis.used] = review_weights(
        state.posterior.error_proba(state.labels), state.is_labeled
    )

    def as_recorded(stated: dict[int, float], closed: list[int], digest: str) -> RecordedDraw:
        rows, known = np.array(list(stated)), np.array(list(stated.values()))
        chances = weights * np.mean(known / weights[rows])
        chances[closed], chances[rows] = 0, known
        chances = np.minimum(chances * len(rows) / chances.sum(), 1).astype(np.float32)
        return RecordedDraw(rows, chances, digest, is_ordered=stated is first.waiting_draw)

    draws = []
    if first.answered_draw:
        is_valid = first.is_whole and not has_own_state
        draws.append(
            as_recorded(first.answered_draw, list(first.answers), digest if is_valid else "")
        )
    if first.waiting_draw:
        draws.append(as_recorded(first.waiting_draw, list(first.answers), digest))
    return Record(tuple(draws)).with_answers(first.answers, analysis.row_keys, reviewer=None)


def _store_data(data: Dataset) -> dict[str, Any]:
    """Pictures are stored by their paths or their table's, so those in memory are not."""
    has_paths = isinstance(data.images, list) and isinstance(data.images[0], Path)
    has_parts = isinstance(data.images, Pictures) and data.images.parts
    return {
        **{name: getattr(data, name) for name in _DATA_LISTS},
        "images": list(map(os.path.abspath, data.images)) if has_paths else None,
        "pictures": data.images.to_plain() if has_parts else None,
        "original": data.original and data.original.to_plain(),
        "cells": data.cells and data.cells.to_plain(),
        "predictions": list(data.predictions.items()),
        "tags": data.tags and data.tags._asdict(),
        "label_values": list((data.label_values or {}).items()),
    }


def _restore_data(stored: dict[str, Any]) -> Dataset:
    pictures = stored["pictures"] and Pictures.from_plain(stored["pictures"])
    return Dataset(
        **{name: stored[name] for name in _DATA_LISTS},
        images=list(map(Path, stored["images"])) if stored["images"] else pictures,
        original=stored["original"] and Original.from_plain(stored["original"]),
        cells=stored["cells"] and Cells.from_plain(stored["cells"]),
        predictions=dict(stored["predictions"]),
        tags=stored["tags"] and TagSet(**stored["tags"]),
        label_values=dict(stored["label_values"]),
    )


def _store_state(state: State) -> dict[str, Any]:
    posterior = state.posterior
    sampled = None if posterior.candidates.indices is None else _fields(posterior.candidates)
    probas = {"class_proba": posterior.class_proba, "proba": posterior.proba, "sampled": sampled}
    tags = state.tags and _fields(state.tags)
    return _fields(state) | {"posterior": probas, "label_columns": None, "tags": tags}


def _restore_state(stored: dict[str, Any]) -> State:
    probas, candidates = stored["posterior"], CandidateClasses(len(stored["classes"]))
    if probas["sampled"] is not None:
        candidates = SampledClasses(**probas["sampled"])
    posterior = ClassPosterior(candidates, probas["class_proba"], probas["proba"])
    values: dict[str, Any] = stored | {"posterior": posterior}
    values["tags"] = stored["tags"] and TagCells(**stored["tags"])
    return State(**values)


def _store_voting(voting: Voting) -> dict[str, Any]:
    table = voting.table._asdict() | {"votes": _fields(voting.table.votes)}
    return voting._asdict() | {"table": table}


def _restore_voting(stored: dict[str, Any]) -> Voting:
    table = VoteTable(**stored["table"] | {"votes": Votes(**stored["table"]["votes"])})
    return Voting(table, stored["has_varied_features"], stored["unproven_share"])


def _store_estimator(
    estimator: HOCTransitionEstimator | MultiLabelTransitionEstimator,
) -> dict[str, Any]:
    """scikit-learn's models could only be pickled. An estimator with any can't score new rows."""
    stored = {
        name: value for name, value in estimator.__getstate__().items() if name not in _PER_ROW
    }
    stored["device"] = str(stored["device"])
    try:
        pack(stored, io.BytesIO())
    except TypeError:
        if isinstance(estimator, MultiLabelTransitionEstimator):
            return stored | {"_model": None, "class_model": None, "_tag_models": []}
        inputs = stored["_input_model"] | {"fold_models": []}
        stored |= {"_scores": None, "class_model": "auto", "_input_model": inputs}
    return stored


def _restore_estimator(
    stored: dict[str, Any], has_tags: bool
) -> HOCTransitionEstimator | MultiLabelTransitionEstimator:
    estimator = MultiLabelTransitionEstimator() if has_tags else HOCTransitionEstimator()
    estimator.__setstate__(stored)
    return estimator
