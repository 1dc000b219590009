"""What an audit is asked to do, what it reads and writes, and how much it takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MATRIX, ISSUES, REPORT, SUMMARY = FILE_NAMES = (
    "transition_matrix.csv",
    "label_issues.csv",
    "report.html",
    "summary.json",
)

MAX_ROWS = 2_000_000
MAX_CLASSES = 1000
MAX_CSV_BYTES = 500 * 10**6
MAX_XLSX_BYTES = 50 * 10**6
RANGE_CAVEAT = (
    "The top of the range is no guarantee: errors that were made alike on similar rows can't be "
    "seen in the labels alone."
)
LIMITS = (
    f"{MAX_ROWS:,} rows, {MAX_CLASSES:,} classes, {MAX_CSV_BYTES // 10**6} MB of CSV or TSV, "
    f"{MAX_XLSX_BYTES // 10**6} MB of xlsx, and the memory that is free"
)


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    input: Path
    out: Path
    labels: Path | None = None
    label_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    source_column: str | None = None
    feature_column: Sequence[str] = ()
    ignore_column: Sequence[str] = ()
    unlabeled: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    model: str | None = None
    save_embeddings: Path | None = None
    device: str = "auto"
    seed: int = 0
    overwrite: bool = False

    def named_columns(self) -> list[str]:
        names = self.label_column, self.text_column, self.id_column, self.source_column
        return [name for name in names if name is not None]


@dataclass
class Dataset:
    """One entry a row in each list. Without features, the texts or the images are embedded."""

    labels: list[str]
    features: Any = None
    texts: list[str] | None = None
    images: list[Path] | None = None
    ids: list[str] | None = None
    sources: list[str] | None = None
    spreadsheet_rows: list[int] | None = None
    feature_names: list[str] = field(default_factory=list)
    empty_rows: Sequence[int] = ()  # which have no features, or no text to embed


def check_row_count(n_rows: int, path: Path) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"{path} has over {MAX_ROWS:,} rows, which is the limit. Audit a sample.")


def check_file_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise ValueError(
            f"{path} has {size / 1e6:,.0f} MB, and the limit for its format is {limit / 1e6:.0f} "
            "MB. Save it as Parquet, or audit a sample."
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten(text: str, limit: int) -> str:
    """Put a text on one line of at most ``limit`` printable characters."""
    text = " ".join(text.split())
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return text.translate(_UNPRINTABLE)


# Control codes would steer a terminal, and a lone surrogate (from a file name) can't be encoded.
_UNPRINTABLE = dict.fromkeys([*range(32), *range(127, 160), *range(0xD800, 0xE000)], "\ufffd")
