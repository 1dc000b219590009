"""Roboflow's classification exports: the labels in _classes.csv, and the augmented copies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..dataset import Dataset, Request, counted
from ..splits import names_a_split
from .delimited import read_delimited
from .folders import find_unreadable, list_files
from .parts import stack
from .roles import original_of
from .table import as_cells
from .tags import read_tag_columns

_NO_CLASS = "Unlabeled"
_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$")


def class_files(folder: Path) -> list[str]:
    """Each has a row for every picture beside it, and a column of 0 and 1 for every class."""
    names = [name for name in list_files(folder) if Path(name).name == "_classes.csv"]
    # An export of masks has a file of that name too, which lists the values of pixels.
    return [name for name in names if b"filename" in (folder / name).read_bytes()[:20]]


def read_class_files(request: Request, notes: list[str]) -> Dataset:
    folder, names = request.input, class_files(request.input)
    named = replace(request, id_column="filename")  # which marks the header
    tables = [read_delimited(folder / name, named, notes, has_features=False) for name in names]
    # A split's file lacks the classes that none of its pictures has.
    classes = list(dict.fromkeys(name for table in tables for name in table.names[1:]))
    homes, ids = [Path(name).parent for name in names], []
    for table, home in zip(tables, homes, strict=True):
        ids += [(home / file.strip()).as_posix() for file in table.column("filename")]
        for name in (name for name in classes if name not in table.names):
            table.put(name, as_cells(["0"] * len(table)))
    table = stack(tables, folder, [home.name if names_a_split(home.name) else "" for home in homes])

    classes = [name for name in classes if name != _NO_CLASS]
    columns = replace(request, label_column=classes[0], more_label_columns=classes[1:])
    data = Dataset([], ids=ids, images=[folder / name for name in ids], splits=table.splits)
    data.labels, data.tags = read_tag_columns(table, columns, notes)
    marks = np.column_stack([np.char.strip(table.texts(name) or []) == "1" for name in classes])
    if marks.sum(axis=1).max() == 1:
        data.labels = np.where(
            marks.any(axis=1), np.take(classes, marks.argmax(axis=1)), ""
        ).tolist()
        data.tags = None
    data.empty_rows = find_unreadable(data.images, ids, folder, notes)
    data.original = original_of(table, None)
    return data


def with_roboflow_copies(data: Dataset, notes: list[str]) -> Dataset:
    """Each augmented copy of a.jpg is called a_jpg.rf.<hash>.jpg, and has the same label."""
    names: Sequence[str] = data.ids or ()
    matches = list(map(_COPY.search, names))
    if not all(matches):
        return data
    if data.tags is None:
        data.labels = ["" if label == _NO_CLASS else label for label in data.labels]
    # Pictures of two classes may have been uploaded under one name.
    groups = [
        f"{match[1]} ({label})" for match, label in zip(matches, data.labels, strict=True) if match
    ]
    if (n_pictures := len(set(groups))) < len(groups):
        data.groups = groups
        notes.append(
            f"By their names, the files are Roboflow's copies of {counted(n_pictures, 'picture')}. "
            "The copies of one picture were kept together, as a group."
        )
    return data
