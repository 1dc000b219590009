"""What an audit is asked to do, what it reads and writes, and how much it takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._utils.typing import IntArray
    from .cells import Cells
    from .original import Original

MATRIX, ISSUES, REPORT, SUMMARY, STATE = FIXED_NAMES = (
    "transition_matrix.csv",
    "label_issues.csv",
    "report.html",
    "summary.json",
    "audit_state.npz",
)
RECORD = "audit_record.sqlite"  # which is added to, and never replaced
# People have files of their own with these names, so each gets a number if its name is taken.
LABELS, REVIEW, OUTLIERS, DUPLICATES, TASKS, TASK_CONFIG = FREE_NAMES = (
    "labels.csv",
    "review.csv",
    "outliers.csv",
    "duplicates.csv",
    "label_studio_tasks.json",
    "label_studio_config.xml",
)
# The data as it came, which gets a number likewise. A table's copy keeps the suffix of its file.
CLEANED, MOVES = "cleaned", "moves.csv"
FILE_NAMES = (*FIXED_NAMES, *FREE_NAMES, RECORD)
NEW_COLUMN = "cleaned_label"

REVIEW_SIZE = 200
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8642  # of the live page
MAX_ROWS = 2_000_000
MAX_CSV_BYTES = 500 * 10**6
MAX_XLSX_BYTES = 50 * 10**6
RANGE_CAVEAT = (
    "The top of the range is no guarantee: errors that were made alike on similar rows can't be "
    "seen in the labels alone."
)
LIMITS = (
    f"{MAX_ROWS:,} rows, 10,000 classes, {MAX_CSV_BYTES // 10**6} MB of CSV, TSV or JSON, "
    f"{MAX_XLSX_BYTES // 10**6} MB of xlsx, and the memory that is free"
)


@dataclass(frozen=True)
class Request:
    """How to read and fit the data. For data in memory, the paths only name it in messages."""

    input: Path
    labels: Path | None = None
    label_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    source_column: str | None = None
    group_column: str | None = None
    prediction_column: Sequence[str] = ()
    feature_column: Sequence[str] = ()
    ignore_column: Sequence[str] = ()
    unlabeled: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    model: str | None = None
    save_embeddings: Path | None = None
    device: str = "auto"
    seed: int = 0
    image_column: str | None = None
    exact_labels: bool = False
    verbose: bool = False  # for the embedder
    class_model: Any = "auto"
    more_label_columns: Sequence[str] = ()  # which with the first are one for each tag
    tag_separator: str | None = None
    split_column: str | None = None

    @property
    def has_class_model(self) -> bool:
        return hasattr(self.class_model, "fit")

    def named_columns(self) -> list[str]:
        names = [self.label_column, self.id_column, self.source_column, self.group_column]
        names += [self.split_column, self.text_column, self.image_column, *self.prediction_column]
        names += self.more_label_columns if self.label_column else ()
        return [name for name in names if name is not None]


class TagSet(NamedTuple):
    """The tags that the rows have, and the form in which they were given."""

    names: list[str]
    is_indicator: bool  # whether each had a column
    separator: str | None


@dataclass
class Dataset:
    """One entry a row in each list. Without features, the texts or the images are embedded."""

    labels: list[str]
    features: Any = None
    texts: list[str] | None = None
    images: Any = None  # a list of paths, or a sequence of pictures
    ids: list[str] | None = None
    sources: list[str] | None = None
    groups: list[str] | None = None
    predictions: dict[str, list[str]] = field(default_factory=dict)  # of models, by their columns
    spreadsheet_rows: list[int] | None = None
    feature_names: list[str] = field(default_factory=list)
    cells: "Cells | None" = None  # of the columns that a reviewer reads
    empty_rows: Sequence[int] = ()  # which have no features, and nothing to embed
    id_name: str | None = None  # the column of the ids
    label_name: str | None = None  # and that of the labels
    row_numbers: list[int] | None = None  # in the input, unless they are 0, 1, 2...
    are_votes: bool = False  # whether each row is one source's vote on the item that its id names
    doubts: list[str] = field(default_factory=list)  # warnings about what the features lack
    # The caller's own labels by their text, unless they are text. None if a file held them.
    label_values: dict[str, Any] | None = None
    tags: TagSet | None = None  # if each label stands for a set of tags; see the module ``tags``
    splits: list[str] | None = None
    original: "Original | None" = None  # the file that is given back with the cleaned labels
    class_depths: "IntArray | None" = None  # in a folder of images: the folders above each class

    def __len__(self) -> int:
        return len(self.labels)

    def numbers(self) -> Sequence[int]:
        return self.row_numbers or range(len(self))

    def take(self, rows: Sequence[int]) -> "Dataset":
        lists = {name: getattr(self, name) for name in ("labels", *OPTIONAL_LISTS)}
        taken: dict[str, Any] = {
            name: values.take(rows) if hasattr(values, "take") else [values[row] for row in rows]
            for name, values in lists.items()
            if values
        }
        if self.features is not None:
            taken["features"] = getattr(self.features, "iloc", self.features)[rows]
        taken["predictions"] = {
            name: [values[row] for row in rows] for name, values in self.predictions.items()
        }
        taken["cells"] = self.cells and self.cells.take(rows)
        empty, numbers = set(self.empty_rows), self.numbers()
        taken["empty_rows"] = [index for index, row in enumerate(rows) if row in empty]
        return replace(self, **taken, row_numbers=[numbers[row] for row in rows])


OPTIONAL_LISTS = ("texts", "images", "ids", "sources", "groups", "splits", "spreadsheet_rows")


def check_row_count(n_rows: int, path: Path) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"{path} has over {MAX_ROWS:,} rows, which is the limit. Audit a sample.")


def check_size(n_bytes: int, limit: int, path: Path) -> None:
    if n_bytes > limit:
        raise ValueError(
            f"{path} holds over {limit / 1e6:.0f} MB, which is the limit for its format. Save it "
            "as Parquet, or audit a sample."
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
