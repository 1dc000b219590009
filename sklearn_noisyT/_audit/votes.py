"""From a dataset with a row for each vote to its votes, and a dataset with a row for each item."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import binom

from .._inputs.tables import describe_columns
from .._inputs.votes import VoteTable, read_votes
from .._labels import NO_LABEL
from .._utils.messages import first_few
from .._utils.typing import IntArray
from .categories import Categories, id_key, label_key
from .cells import spell
from .dataset import Dataset, counted

_MAX_VOTE_COLUMNS = 3  # such as the time of a vote, and how long it took
_MAX_ANSWER_LEVELS = 10  # of a further question to the annotator, such as a box to tick
_AGREEMENT_LEVEL = 0.001  # of the test that votes agree. Set by judgement.


@dataclass(frozen=True)
class VoteList:
    """An entry for each row of the input."""

    items: IntArray
    sources: np.ndarray
    classes: Categories

    def select(self, items: IntArray) -> "VoteList":
        """Keep the votes on some items, and number those anew."""
        kept = np.isin(self.items, items)
        classes = replace(self.classes, codes=self.classes.codes[kept])
        return VoteList(np.searchsorted(items, self.items[kept]), self.sources[kept], classes)

    def commonest(self) -> Categories:
        is_cast = self.classes.codes != NO_LABEL
        tallies = np.zeros((self.items.max() + 1, len(self.classes.names)), dtype=np.float32)
        np.add.at(tallies, (self.items[is_cast], self.classes.codes[is_cast]), 1)
        return replace(self.classes, codes=np.where(tallies.any(1), tallies.argmax(1), NO_LABEL))

    def table(self) -> VoteTable:
        columns = {"task": self.items, "worker": self.sources, "label": self.classes.values()}
        return read_votes(pd.DataFrame(columns), None, ())


def number_items(data: Dataset) -> IntArray:
    """Number each row's item, in the order in which the items first appear."""
    return pd.factorize(np.array([id_key(text) for text in data.ids or ()], dtype=object))[0]


def _varying_columns(data: Dataset, items: IntArray) -> list[str]:
    if not isinstance(data.features, pd.DataFrame):
        return []
    varies = (data.features.groupby(items).nunique() > 1).any()
    return varies.index[varies].tolist()


def _labels_agree(data: Dataset, items: IntArray) -> bool:
    """Whether two labels of one item are equal clearly more often than those of two items."""
    order = np.argsort(items, kind="stable")
    labels = pd.factorize(np.array(data.labels, dtype=object))[0][order]
    are_equal = (labels[1:] == labels[:-1])[np.diff(items[order]) == 0]
    by_chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return binom.sf(are_equal.sum() - 1, len(are_equal), by_chance) < _AGREEMENT_LEVEL


def _control_columns(items: pd.DataFrame, labels: list[str]) -> list[str]:
    """Return the columns that hold a class for a few items, as the answers to control tasks do."""
    classes = set(map(label_key, set(labels)))
    sparse = items.columns[items.isna().mean() > 0.5]
    return [
        name
        for name in sparse
        if {label_key(spell(value)) for value in items[name].dropna().unique()} <= classes
    ]


def describes_items(data: Dataset) -> bool:
    """Whether rows with one id show the same thing. A patient's visits, say, are no votes."""
    items = number_items(data)
    if isinstance(data.features, pd.DataFrame):
        varying = _varying_columns(data, items)
        n_constant = data.features.shape[1] - len(varying)
        if _labels_agree(data, items):  # so columns with few values may be further answers
            varying = [
                name for name in varying if data.features[name].nunique() > _MAX_ANSWER_LEVELS
            ]
        return len(varying) <= max(_MAX_VOTE_COLUMNS, n_constant)
    firsts = np.unique(items, return_index=True)[1][items]
    if data.features is not None:
        return not (data.features[firsts] != data.features).sum()
    paths = data.images if isinstance(data.images, list) else None
    content = np.array(paths or data.texts or data.ids, dtype=object)
    return bool(np.mean(content[firsts] == content) > 0.9)


def to_items(data: Dataset, notes: list[str]) -> Dataset:
    """Keep each item's first row, and the features that belong to the item."""
    items = number_items(data)
    firsts = data.take(np.unique(items, return_index=True)[1].tolist())
    for name, values in data.predictions.items():
        if np.array(firsts.predictions[name], dtype=object)[items].tolist() != values:
            raise ValueError(f"The column {name!r} must have one prediction for each item's votes.")
    notes.append(
        f"Each row was read as a vote, on one of {counted(len(firsts), 'item')}. The results have "
        "a row for each item, whose given_label is its commonest vote."
    )
    if isinstance(frame := firsts.features, pd.DataFrame):
        kinds = [column["kind"] for column in describe_columns(frame)]
        hidden = [*_varying_columns(data, items), *_control_columns(frame, data.labels)]
        unused = list(dict.fromkeys([*frame.columns[np.equal(kinds, "ignored")], *hidden]))
        firsts.cells = firsts.cells and firsts.cells.without(hidden)
        if unused:
            notes.append(f"Not used as features of the items: {first_few(unused, 10)}.")
        frame = frame.drop(columns=unused).reset_index(drop=True)
        firsts.feature_names = [name for name in firsts.feature_names if name not in unused]
        firsts.features = frame if frame.shape[1] else None
        firsts.empty_rows = []  # as an item without features still has its votes
    return replace(firsts, sources=None, original=data.original and data.original.moved(items))
