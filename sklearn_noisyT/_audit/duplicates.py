"""The sets of duplicates in a data set, and which of them leak from one split into another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._features.duplicate_sets import BY_CHANCE, NEAR, Links
from .._utils.typing import BoolArray, IntArray
from .dataset import Dataset


@dataclass(frozen=True)
class Duplicates:
    """Rows are those of ``data``."""

    data: Dataset
    links: Links

    @cached_property
    def conflicts(self) -> IntArray:
        """(p, 2): the pairs of duplicates whose labels differ."""
        pairs = self.links.pairs[self.links.matches != BY_CHANCE]
        first, second = np.array(self.data.labels, dtype=object)[pairs.T]
        return pairs[(first != second) & (first != "") & (second != "")]

    @cached_property
    def members(self) -> pd.DataFrame:
        """A line for each row that has a duplicate, set by set. Sets across splits come first.

        ``other_row`` is the set's first row, or for that one its second.
        """
        pairs, matches = self.links
        sets, rows = self.links.sets(len(self.data)), np.unique(pairs)
        splits = np.array(self.data.splits or [""] * len(self.data), dtype=object)[rows]
        members = pd.DataFrame({"row": rows, "set": sets[rows], "split": splits})
        members["split"] = members.split.mask(members.split == "")
        members["spans_splits"] = members.groupby("set").split.transform("nunique") > 1

        def has(match: int) -> BoolArray:
            return np.isin(members.set, sets[pairs[matches == match, 0]])

        members["match"] = np.select([has(NEAR), has(BY_CHANCE)], ["near", "chance"], "exact")
        members["first"] = members.groupby("set").row.transform("first")
        members["is_late"] = members.match == "chance"
        order = {"is_late": True, "spans_splits": False, "first": True, "row": True}
        members = members.sort_values(list(order), ascending=list(order.values()))
        members["set"] = pd.factorize(members.set)[0]
        seconds = np.roll(members.row, -1)
        members["other_row"] = np.where(members.row == members["first"], seconds, members["first"])
        return members

    @cached_property
    def leaks(self) -> pd.DataFrame:
        """The members of the sets that span splits, unless chance explains them."""
        return self.members[self.members.spans_splits & (self.members.match != "chance")]

    def leaked_pairs(self, n: int) -> list[tuple[int, int]]:
        """Return two rows from different splits for each of the first n such sets."""
        firsts = self.leaks[self.leaks.set < n].dropna().drop_duplicates(["set", "split"])
        return [(rows.iloc[0], rows.iloc[1]) for _, rows in firsts.groupby("set").row]

    @cached_property
    def counts(self) -> dict[str, Any]:
        """The entries of the summary."""
        by_chance = self.members[self.members.match == "chance"]
        return {
            "n_duplicate_sets": self.members.set.nunique() - by_chance.set.nunique(),
            "n_sets_across_splits": self.leaks.set.nunique(),
            "n_chance_sets_across_splits": by_chance.set[by_chance.spans_splits].nunique(),
        }
