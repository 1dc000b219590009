"""From an audit's labels, which are text, to values of the type that the caller gave."""

import numpy as np
import pandas as pd

from .._labels import NO_LABEL
from .findings import Findings
from .tags import tags_in, to_cells
from .writers.spreadsheets import LABEL_COLUMNS, Columns


def as_values(labels: np.ndarray, findings: Findings) -> np.ndarray:
    """Return classes, or lists of tags. A row without a label gets None."""
    analysis = findings.review.analysis
    if findings.data.tags:
        value = dict(zip(findings.names, analysis.values(findings.names).tolist(), strict=True))
        lists = ([value[tag] for tag in tags_in(label)] if label else None for label in labels)
        return np.fromiter(lists, dtype=object, count=len(labels))

    codes, distinct = pd.factorize(labels)
    is_named = distinct != ""
    known = analysis.values([*distinct[is_named], *findings.names])
    if is_named.all():
        return known[codes]
    values = np.full(len(distinct), None)
    values[is_named] = known[: is_named.sum()].tolist()
    return values[codes]


def as_tag_table(labels: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Return an indicator matrix, with NaN for an unknown cell."""
    table = pd.DataFrame(to_cells(labels, names), columns=names)
    return (
        table.where(table != NO_LABEL) if (table == NO_LABEL).any(axis=None) else table.astype(int)
    )


def as_frame(columns: Columns, findings: Findings) -> pd.DataFrame:
    for name in set(columns) & set(LABEL_COLUMNS):
        columns[name] = as_values(columns[name], findings)
    return pd.DataFrame(columns)
