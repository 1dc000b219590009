"""Reading Parquet and Arrow files, with the class names and pictures that Hugging Face declares."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.memory import require_memory
from ..._utils.messages import import_optional
from ..dataset import Request, check_row_count
from ..original import Part, declared_classes, declared_features, read_arrow
from ..pictures import Pictures
from .table import Table, as_cells

_MEDIA = ("Image", "Audio", "Video", "Pdf")


def _cells(column: Any) -> np.ndarray:
    from pyarrow import types

    is_list = hasattr(column.type, "value_field")
    is_whole = types.is_integer(column.type) and not column.null_count
    if is_list or is_whole or types.is_floating(column.type):
        return column.to_numpy()
    return as_cells(column.to_pylist())


def _named(column: Any, classes: list[str], name: str, path: Path) -> np.ndarray:
    """A ClassLabel has no label where it has -1."""
    names = dict(enumerate(classes)) | {-1: None, None: None}
    try:
        return as_cells(
            [
                [names[code] for code in cell] if isinstance(cell, list) else names[cell]
                for cell in column.to_pylist()
            ]
        )
    except KeyError as error:
        raise ValueError(
            f"The column {name!r} of {path} has the class {error}, but its ClassLabel names only "
            f"those from 0 to {len(classes) - 1}."
        ) from None


def from_arrow(arrow: Any, features: dict[str, Any], path: Path, parts: list[Part]) -> Table:
    """Pictures are no cells, and are kept apart. Sound and video are left out."""
    table = Table(path, [], [], parts=parts, records=np.arange(arrow.num_rows))
    for name, column in zip(arrow.column_names, arrow.columns, strict=True):
        feature = features.get(name)
        kind = feature.get("_type") if isinstance(feature, dict) else None
        if kind == "Image":
            table.pictures[name] = Pictures.of(name, parts, [column])
        if kind in _MEDIA:
            continue
        classes = declared_classes(feature)
        table.names.append(name.strip())
        table.columns.append(_named(column, classes, name, path) if classes else _cells(column))
        if classes and kind == "ClassLabel":
            table.class_names[name.strip()] = classes
    return table


def _check_parquet_size(path: Path) -> None:
    about = import_optional("pyarrow.parquet", "tables").read_metadata(path)
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    size = sum(24 * chunk.num_values + 2 * chunk.total_uncompressed_size for chunk in chunks)
    check_row_count(about.num_rows, path)
    require_memory(size, f"Reading {path}", "Audit a sample, or save the features as .npy.")


def read_arrow_file(path: Path, request: Request, notes: list[str]) -> Table:
    if path.suffix != ".arrow":
        _check_parquet_size(path)
    arrow = read_arrow(path)
    check_row_count(arrow.num_rows, path)
    part = Part.of(path, "arrow", arrow.num_rows)
    return from_arrow(arrow, declared_features(arrow), path, [part])
