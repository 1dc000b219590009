"""The findings as one self-contained web page."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ...embedding._images import open_image
from ..analysis import Findings, Issue
from ..dataset import RANGE_CAVEAT, Dataset, counted, shorten

_N_ISSUES = 100
_TABLE_CLASSES = 15  # beyond this many, a table of the whole matrix outgrows the page
_MAP_CELLS = 5000
_THUMBNAIL = 160
_TEXT_LENGTH = 400


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def headline(summary: dict[str, Any]) -> str:
    rate, (low, high) = summary["noise_rate"], summary["noise_rate_range"]
    if (low, high) == (0, 1):
        return "The share of wrong labels can't be estimated"
    if rate < 0.0005:
        return "Hardly any labels look wrong"
    return f"About {percent(rate)} of the labels look wrong"


def _thumbnail(path: Path, row: int) -> str:
    image = open_image(path, row, draft=_THUMBNAIL)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    content = io.BytesIO()
    # The pixels alone: a photograph's metadata may say where it was taken.
    image.info.clear()
    kind = "png" if max(image.size) <= 64 else "jpeg"  # whose blocks would show when enlarged
    image.save(content, kind, quality=80)
    return f"data:image/{kind};base64," + base64.b64encode(content.getvalue()).decode()


def _describe(issue: Issue, data: Dataset) -> dict[str, Any]:
    row = issue.row
    return {
        **vars(issue),
        "row": data.spreadsheet_rows[row] if data.spreadsheet_rows else row,
        "id": data.ids and data.ids[row],
        "source": data.sources and data.sources[row],
        "text": data.texts and shorten(data.texts[row], _TEXT_LENGTH),
        "thumbnail": data.images and _thumbnail(data.images[row], row),
    }


def _most_confused(flips: np.ndarray) -> list[int]:
    """Choose classes by whole pairs, so that the table shows where their labels go."""
    chosen: set[int] = set()
    for cell in np.argsort(-flips, axis=None, kind="stable"):
        widened = chosen | set(divmod(int(cell), len(flips)))
        if len(widened) > _TABLE_CLASSES:
            break
        chosen = widened
    return sorted(chosen)


def _map_cells(T: np.ndarray) -> list[tuple[int, int]]:
    largest = np.argsort(-T, axis=None, kind="stable")[:_MAP_CELLS]
    return [divmod(int(cell), len(T)) for cell in largest if T.flat[cell] >= 0.005]


def render_report(findings: Findings, data: Dataset) -> bytes:
    summary = findings.summary
    T = np.array(summary["transition_matrix"])
    rates = T * (1 - np.eye(len(T)))
    in_table = _most_confused(np.array(summary["class_prior"])[:, None] * rates)
    by_class = [
        {
            "name": summary["classes"][index],
            "n_labels": round(summary["class_prior"][index] * sum(summary["class_counts"])),
            "noise_rate": 1 - T[index, index],
        }
        for index in np.argsort(np.diag(T), kind="stable")
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(percent=percent, counted=counted, shorten=shorten)
    folder = files(__package__)
    page = environment.from_string((folder / "report.html").read_text("utf-8")).render(
        summary,
        style=(folder / "report.css").read_text("utf-8"),
        headline=headline(summary),
        range_caveat=RANGE_CAVEAT,
        in_table=in_table,
        map_cells=_map_cells(T) if len(in_table) < len(T) else [],
        # Flips are shaded against the largest, but not so that a trace of noise looks alarming.
        full_shade=max(rates.max(), 0.2),
        by_class=by_class,
        issues=[_describe(issue, data) for issue in findings.issues[:_N_ISSUES]],
        has_spreadsheet_rows=bool(data.spreadsheet_rows),
    )
    return page.encode(errors="backslashreplace")
