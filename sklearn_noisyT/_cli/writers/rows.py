"""Showing one row of the data in the report: its picture, its text or its cells."""

import base64
import io
from pathlib import Path
from typing import Any

import pandas as pd

from ...embedding._images import open_image
from ..dataset import Dataset, shorten
from ..findings import Findings

_MAX_CELLS = 24


def _thumbnail(path: Path, row: int, size: int) -> str:
    image = open_image(path, row, draft=size)
    image.thumbnail((size, size))
    content = io.BytesIO()
    # The pixels alone: a photograph's metadata may say where it was taken.
    image.info.clear()
    kind = "png" if max(image.size) <= 64 else "jpeg"  # whose blocks would show when enlarged
    image.save(content, kind, quality=80)
    return f"data:image/{kind};base64," + base64.b64encode(content.getvalue()).decode()


def _as_shown(cell: Any) -> str:
    if pd.isna(cell):
        return "–"
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 1e5 else f"{cell:.5g}"
    return shorten(str(cell).removesuffix(" 00:00:00"), 100)


def cells_of(data: Dataset, rows: list[int]) -> list[list[tuple[str, str]]]:
    """Return the first named features of each row. An embedding has none."""
    if not isinstance(data.features, pd.DataFrame):
        return [[] for _ in rows]
    names = [name for name in data.feature_names if name in data.features][:_MAX_CELLS]
    values = data.features[names].iloc[rows].to_numpy(dtype=object)
    return [list(zip(names, map(_as_shown, row), strict=True)) for row in values]


def describe_row(findings: Findings, row: int, *, size: int, length: int) -> dict[str, Any]:
    """``size`` bounds the picture's sides, and ``length`` the text."""
    data = findings.data
    return {
        "row": (data.spreadsheet_rows or data.numbers())[row],
        "given": findings.given[row],
        "id": data.ids and shorten(data.ids[row], length),
        "source": data.sources and shorten(data.sources[row], length),
        "text": data.texts and shorten(data.texts[row], length),
        "thumbnail": data.images and _thumbnail(data.images[row], row, size),
    }
