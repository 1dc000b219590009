"""A row as a reviewer sees it, in the report's form and on the live page."""

import io
from collections import Counter
from typing import Any

import numpy as np

from ...embedding._images import open_image
from ..analysis import Analysis
from ..answers import RecordedAnswer, Verdict
from ..review import Review

# A page has a button for each class up to this number, as there are ten digit keys. With more, it
# has buttons for so many likely classes, and a search.
_MAX_BUTTONS, _N_LIKELY = 10, 5
# A reviewer has to think of every tag, so more of them are shown.
_MAX_TAG_BUTTONS, _N_LIKELY_TAGS = 40, 10


def encode_picture(picture: Any, row: int, size: int) -> tuple[bytes, str] | None:
    """Return a picture of at most ``size`` pixels a side, and its media type."""
    try:
        image = open_image(picture, row, draft=size).copy()
    except ValueError:  # as the file may be gone when an audit is loaded
        return None
    image.thumbnail((size, size))
    content = io.BytesIO()
    # The pixels alone: a photograph's metadata may say where it was taken.
    image.info.clear()
    kind = "png" if max(image.size) <= 64 else "jpeg"  # whose blocks would show when enlarged
    image.save(content, kind, quality=80)
    return content.getvalue(), f"image/{kind}"


def _place_in_fit(analysis: Analysis, row: int) -> int | None:
    place = int(np.searchsorted(analysis.used, row))
    return place if place < len(analysis.used) and analysis.used[place] == row else None


def votes_of(analysis: Analysis, row: int) -> list[tuple[str, str]]:
    """Return each vote's annotator and label."""
    if not (voting := analysis.fitted.voting) or (item := _place_in_fit(analysis, row)) is None:
        return []
    table, votes = voting.table, voting.table.votes
    own = slice(*np.searchsorted(votes.items, [item, item + 1]))
    annotators = map(str, table.annotator_ids[votes.annotators[own]])
    return list(zip(annotators, table.classes[votes.labels[own]].tolist(), strict=True))


def given_labels(analysis: Analysis, row: int) -> list[str]:
    """Return the row's label, or all of its commonest votes if they are tied, or nothing."""
    if counts := Counter(label for _, label in votes_of(analysis, row)):
        return sorted(label for label, count in counts.items() if count == max(counts.values()))
    return [label] if (label := analysis.data.labels[row]) else []


def button_classes(analysis: Analysis) -> list[str] | None:
    """Return the classes whose buttons every row has. A new class does not change their keys."""
    limit = _MAX_TAG_BUTTONS if analysis.data.tags else _MAX_BUTTONS
    return analysis.names if len(analysis.names) <= limit else None


def _likely_classes(review: Review, row: int) -> list[str]:
    """They come in alphabetical order, which shows neither the label nor our suggestion."""
    state, place = review.state, _place_in_fit(review.analysis, row)
    if button_classes(review.analysis) or place is None:
        return []
    if (cells := state.before_answers.tags) is not None:
        chances = cells.class_proba[place] + (cells.labels[place] == 1)
        return sorted(cells.names[np.argsort(-chances, kind="stable")[:_N_LIKELY_TAGS]])
    posterior = state.posterior[place : place + 1]
    indices = posterior.candidates.indices
    # Another reviewer's answer would leave the posterior with one class.
    order = np.argsort(-(posterior.proba + posterior.class_proba)[0], kind="stable")
    ranking = state.classes[order if indices is None else np.asarray(indices)[0, order]].tolist()
    return sorted([*dict.fromkeys([*given_labels(review.analysis, row), *ranking])][:_N_LIKELY])


def describe_answer(answer: RecordedAnswer) -> dict[str, Any]:
    return {"reviewer": answer.reviewer, "label": answer.label, "comment": answer.comment}


def card(review: Review, row: int, verdict: Verdict | None = None) -> dict[str, Any]:
    """Random rows and picked ones have the same entries. Each page adds the picture's address."""
    data = review.analysis.data
    return {
        "key": row,
        "row": data.numbers()[row],
        "spreadsheetRow": data.spreadsheet_rows and data.spreadsheet_rows[row],
        "id": data.ids and data.ids[row],
        "text": data.texts and data.texts[row],
        "cells": data.cells.of_row(row) if data.cells else [],
        "votes": votes_of(review.analysis, row),
        "given": given_labels(review.analysis, row),
        "likely": _likely_classes(review, row),
        "answers": list(map(describe_answer, verdict.standing)) if verdict else [],
    }
