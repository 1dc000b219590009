"""The user's own table, in its own format, with the cleaned labels in a further column."""

import codecs
import csv
import gzip
import io
import json
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._utils.files import naming_the_file
from ..._utils.memory import require_memory
from ..._utils.messages import import_optional
from ..categories import class_values
from ..csv_rows import CsvRows
from ..dataset import CLEANED
from ..findings import Findings
from ..original import (
    Original,
    Part,
    as_utf8,
    declared_classes,
    declared_features,
    is_compressed,
    parse_json,
    read_arrow,
    read_bytes,
)
from ..tags import tags_in
from .spreadsheets import as_inert

_BYTES_PER_CELL = 500  # of a workbook that openpyxl holds whole


class NewColumn(NamedTuple):
    """Its name, and the ways to write each label. The empty label has no value."""

    name: str
    beside: str | None  # the column of the given labels
    classes: list[str]
    names: dict[str, Any]  # the class, or the list of classes or of tags
    values: dict[str, Any]  # the same, but numbers where the given labels are numbers
    texts: dict[str, str]  # for a CSV file


Labels = Sequence[str]  # of one part's records


def copy_name(original: Original) -> str:
    """Return the name of the copy, which is a folder if the original is."""
    path = Path(original.path)
    if original.parts[0].path != original.path:
        return CLEANED
    return CLEANED + "".join(path.suffixes[-2 if is_compressed(path) else -1 :]).lower()


def _new_column(findings: Findings, original: Original, labels: set[str]) -> NewColumn:
    tags, given = findings.data.tags, set(findings.data.labels)
    known = findings.names if tags else [*findings.names, *sorted(labels - {""})]
    classes = list(dict.fromkeys(known))
    value_of = dict(zip(classes, class_values(classes, original.values).tolist(), strict=True))
    column = NewColumn(original.new_column, original.label_column, classes, {}, {}, {"": ""})
    for label in labels - {""}:
        names = tags_in(label) if tags else [label]
        values = [value_of[name] for name in names]
        is_list = original.has_lists or bool(tags and not tags.separator)
        text = tags.separator.join(names) if tags and tags.separator else label
        column.names[label] = names if is_list else text
        column.values[label] = values if is_list else text if tags else values[0]
        # The file's own classes stay as they are, or the two columns would differ where no label
        # has changed. A class that a reviewer has typed can't become a formula.
        is_own = label in given or set(names) <= set(findings.review.analysis.names)
        column.texts[label] = text if is_own else as_inert(text)
    return column


def _write_text(lines: Iterable[bytes], part: Part, target: Path) -> None:
    """Go back from UTF-8 to the file's own encoding."""
    if (encoding := part.layout["encoding"]) not in ("ascii", "utf-8"):
        lines = codecs.iterencode(map(bytes.decode, lines), encoding, "backslashreplace")
    is_packed = is_compressed(Path(part.path))
    with gzip.GzipFile(target, "wb", 6, mtime=0) if is_packed else target.open("wb") as file:
        for line in lines:
            file.write(line)


def _read_text(part: Part) -> bytes:
    return as_utf8(read_bytes(Path(part.path)), part.layout["encoding"])


def _copy_delimited(part: Part, column: NewColumn, labels: Labels, target: Path) -> None:
    """Each row keeps its bytes, and so its quotation marks and the spelling of its numbers."""
    layout, dialect = part.layout, part.layout["dialect"]
    rows = CsvRows.scan(_read_text(part), layout["start"], dialect, Path(part.path))

    def as_cell(text: str) -> bytes:
        # Without quoting, a quotation mark is an ordinary character.
        has_quotes = dialect["quoting"] != csv.QUOTE_NONE
        if not has_quotes and not set(text) & set("\t\r\n"):
            return (dialect["delimiter"] + text).encode()
        line = io.StringIO()
        csv.writer(line, delimiter=dialect["delimiter"]).writerow(["", text])
        return line.getvalue().removesuffix("\r\n").encode()

    cells = {label: as_cell(text) for label, text in column.texts.items()}
    n_kept = layout["n_above"] - layout["has_header"]
    new_cells = [as_cell(column.name)] * layout["has_header"] + [cells[one] for one in labels]

    def lines() -> Iterator[bytes]:
        yield rows.content[: rows.bounds[n_kept]]
        for row, cell in enumerate(new_cells, n_kept):
            line = rows.line(row)
            body = line.rstrip(b"\r\n")
            # R's header lacks a cell for the names of the rows.
            width = rows.widths[row] if row < layout["n_above"] else layout["width"]
            yield rows.fitted(row, width) + cell + line[len(body) :] if body.strip() else line

    _write_text(lines(), part, target)


def _copy_json(part: Part, column: NewColumn, labels: Labels, target: Path) -> None:
    document, records = parse_json(_read_text(part), Path(part.path))
    for record, label in zip(records, labels, strict=True):
        # Of a task, Label Studio imports only the data as columns.
        cells = record["data"] if part.layout["has_tasks"] else record
        if record:
            cells[column.name] = column.values.get(label)
    objects = records if document is None else [document]
    lines = (json.dumps(one, ensure_ascii=False) + "\n" for one in objects)
    _write_text((line.encode(errors="backslashreplace") for line in lines), part, target)


def _copy_workbook(part: Part, column: NewColumn, labels: Labels, target: Path) -> None:
    """Formulas become their values: openpyxl keeps only one of the two, and pandas reads values."""
    openpyxl, layout = import_optional("openpyxl", "tables"), part.layout
    size = _BYTES_PER_CELL * part.n_records * layout["width"]
    require_memory(size, "Copying the workbook", "Save it as CSV or Parquet.")
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions
        book = openpyxl.load_workbook(part.path, data_only=True, keep_vba=target.suffix == ".xlsm")
    sheet, first_row = book[layout["sheet"]], layout["n_above"] + 1 - layout["has_header"]
    values = [column.values.get(label) for label in labels]
    for row, value in enumerate([column.name] * layout["has_header"] + values, first_row):
        if isinstance(value, list):
            value = json.dumps(value, ensure_ascii=False)
        if isinstance(value, str):
            escaped = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", value)
            sheet.cell(row, layout["width"] + 1, escaped).data_type = "s"  # and never a formula
        elif value is not None:
            sheet.cell(row, layout["width"] + 1, value)
    book.save(target)


def _new_feature(features: dict[str, Any], column: NewColumn) -> dict[str, Any]:
    """Describe the new column to Hugging Face's library. A ClassLabel keeps its numbers."""
    example = next(iter(column.values.values()), "")
    is_list = isinstance(example, list)
    if declared := declared_classes(features.get(column.beside or "")):
        names = list(dict.fromkeys([*declared, *column.classes]))
        feature: dict[str, Any] = {"names": names, "_type": "ClassLabel"}
    else:
        values = [
            one for value in column.values.values() for one in (value if is_list else [value])
        ]
        kinds = {bool: "bool", int: "int64", float: "float64", str: "string"}
        feature = {"dtype": kinds[type(next(iter(values), ""))], "_type": "Value"}
    return {"feature": feature, "_type": "Sequence"} if is_list else feature


def _copy_arrow(part: Part, column: NewColumn, labels: Labels, target: Path) -> None:
    arrow, table = import_optional("pyarrow", "tables"), read_arrow(Path(part.path))
    features = declared_features(table)
    feature = _new_feature(features, column)
    values, blank = column.values, None
    if classes := declared_classes(feature):
        code = {name: index for index, name in enumerate(classes)}
        blank = -1 if feature["_type"] == "ClassLabel" else None
        values = {
            label: [code[one] for one in names] if isinstance(names, list) else code[names]
            for label, names in column.names.items()
        }
    kind = arrow.type_for_alias(feature.get("feature", feature).get("dtype", "int64"))
    kind = arrow.list_(kind) if "feature" in feature else kind
    table = table.append_column(
        column.name, arrow.array([values.get(one, blank) for one in labels], kind)
    )
    if features:
        about = json.dumps({"info": {"features": features | {column.name: feature}}})
        table = table.replace_schema_metadata(table.schema.metadata | {b"huggingface": about})
    if target.suffix == ".arrow":
        with arrow.ipc.new_stream(str(target), table.schema) as writer:
            writer.write_table(table)
    else:
        import_optional("pyarrow.parquet", "tables").write_table(table, target)


def _copy_description(part: Part, column: NewColumn, labels: Labels, target: Path) -> None:
    """The JSON files of ``save_to_disk`` list the columns, and name the data for its caches."""
    about = json.loads(Path(part.path).read_bytes())
    if about.get("features"):
        about["features"][column.name] = _new_feature(about["features"], column)
    if "_fingerprint" in about:
        about["_fingerprint"] = uuid.uuid4().hex[:16]
    if about.get("_format_columns"):
        about["_format_columns"].append(column.name)
    target.write_text(json.dumps(about, indent=2), encoding="utf-8")


# For each kind of part, the function that writes its copy.
COPIERS: dict[str, Callable[[Part, NewColumn, Labels, Path], None]] = {
    "delimited": _copy_delimited,
    "json": _copy_json,
    "workbook": _copy_workbook,
    "arrow": _copy_arrow,
    "description": _copy_description,
}


def write_copy(findings: Findings, target: Path) -> None:
    """Write a file, or a folder with a file for each part."""
    original = findings.data.original
    assert original is not None
    labels = np.append(findings.best_labels(), "")[original.rows].tolist()
    column, start = _new_column(findings, original, set(labels)), 0
    for part in original.parts:
        file = target / Path(part.path).relative_to(original.path)
        with naming_the_file(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            COPIERS[part.kind](part, column, labels[start : start + part.n_records], file)
        start += part.n_records
