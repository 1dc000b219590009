"""Splits, such as train and test: knowing them by their names, and which of them are held out."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._utils.typing import BoolArray

_ENDING = r"(ing)?(set|data|dataset|images|imgs)?s?"
_TRAINING = r"train|trainval|trn|unlabell?ed|unsupervised"
_HELD_OUT = r"test|tst|val|valid|validate|validation|dev|eval|evaluation|holdout|heldout"
_OTHER = r"pred|predict|prediction|fold|split"


def _has_word(name: str, words: str) -> bool:
    found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", unicodedata.normalize("NFKC", name))
    return any(re.fullmatch(f"({words}){_ENDING}", word.lower()) for word in found)


def names_a_split(name: str) -> bool:
    return _has_word(name, f"{_TRAINING}|{_HELD_OUT}|{_OTHER}")


def is_held_out(split: str) -> bool:
    """Models may be tested on any split that is not named for training, such as a fold."""
    is_training = _has_word(split, _TRAINING) and not _has_word(split, "test")
    return bool(split) and not is_training


def held_out_rows(splits: Sequence[str]) -> BoolArray:
    codes, names = pd.factorize(np.array(splits, dtype=object))
    return np.array(list(map(is_held_out, names)), dtype=bool)[codes]


def groups_across_splits(groups: Sequence[str], splits: Sequence[str]) -> list[dict[str, Any]]:
    """List each group that lies in several splits, with those."""
    found = defaultdict(set)
    for group, split in zip(groups, splits, strict=False):
        if group.strip() and split:
            found[group.strip()].add(split)
    return [{"group": name, "splits": sorted(own)} for name, own in found.items() if len(own) > 1]
