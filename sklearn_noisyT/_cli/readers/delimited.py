"""Reading CSV and TSV files, whatever their encoding and separator."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._utils.memory import require_memory
from ..dataset import MAX_CSV_BYTES, MAX_ROWS, check_file_size, check_row_count

_MARKS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_SEPARATORS = "\t;|,"  # commas last, since they may be decimal marks
_SAMPLE_ROWS = 200


def _declared_encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[:400:2].count(0), content[1:400:2].count(0)
    if max(even, odd) > len(content[:400]) / 10 > min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _is_western(content: bytes) -> bool:
    """In Western languages accents stand among plain letters; other scripts give long runs."""
    runs = re.findall(rb"[\x80-\xff]+", content[: 10**7])
    in_long_runs = sum(len(run) for run in runs if len(run) > 3)
    also_utf8 = sum(not run.decode(errors="ignore").isascii() for run in runs)
    return in_long_runs <= sum(map(len, runs)) / 4 and also_utf8 <= len(runs) / 4


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    check_file_size(path, MAX_CSV_BYTES)
    content = path.read_bytes()
    n_cells = max(map(content.count, _SEPARATORS.encode())) + content.count(b"\n")
    require_memory(4 * len(content) + 75 * n_cells, f"Reading {path}", "Save it as Parquet.")
    if content.startswith((b"PK\x03\x04", b"PAR1\x15", b"\x93NUMPY", b"\x1f\x8b", b"\xd0\xcf\x11")):
        raise ValueError(f"{path} is not a text file. Unpack it, or give it its true extension.")
    tried = encoding or _declared_encoding(content)
    try:
        return content.decode(tried).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"There is no encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        if encoding is None and tried == "utf-8" and _is_western(content):
            notes.append(
                f"{path.name} is not UTF-8, and was read as Windows-1252. If letters look wrong, "
                "pass --encoding."
            )
            return content.decode("cp1252", errors="replace")
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} of {path} is not {tried}. Save the file as UTF-8, or name its encoding, "
            "as in --encoding cp1251."
        ) from None


def _records(text: str, separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_separator(text: str, is_header: Callable[[list[str]], bool]) -> str:
    """Take the separator that reveals the header, or else gives the most rows of one width."""

    def merit(separator: str) -> tuple[bool, float]:
        sample = itertools.islice(_records(text[: 10**6], separator), _SAMPLE_ROWS)
        rows = [row for row in sample if any(row)] or [[]]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        found = any(len(row) > 1 and is_header(row) for row in rows)
        return found, round(count / len(rows), 1) if width > 1 else 0

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    return best if any(merits[best]) else "\t"


def _is_well_quoted(text: str, separator: str) -> bool:
    try:
        for _ in _records(re.sub(r'" +', '"', text), separator, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _is_unquoted_tsv(text: str, lines: list[str]) -> bool:
    """Many programs write TSV without quoting, and then a quote is a character like any other."""
    if not _is_well_quoted(text, "\t"):
        return True
    # Two stray quotes can pair up, and swallow the whole rows between them.
    tabs = {line.count("\t") for line in lines if line.strip()}
    return len(tabs) == 1 and tabs != {0} and sum(1 for _ in _records(text, "\t")) < len(lines)


def _split(text: str, separator: str, path: Path) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="").readlines()
    if separator == "\t" and '"' in text and _is_unquoted_tsv(text, lines):
        yield from csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONE)
        return
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for record in reader:
        spanned = lines[start : reader.line_num]
        if len(spanned) > 1 and not _is_well_quoted("".join(spanned), separator):
            raise ValueError(
                f"Line {start + 1} of {path} opens a quotation mark that never closes."
            )
        start = reader.line_num
        yield record


def read_delimited(
    path: Path, encoding: str | None, is_header: Callable[[list[str]], bool], notes: list[str]
) -> tuple[list[list[str]], str]:
    """Return the rows that a spreadsheet would show, and the separator."""
    text = read_text(path, encoding, notes)
    limit = csv.field_size_limit(MAX_CSV_BYTES)
    try:
        if hint := re.match(r'"?sep=(.)"? *(\r\n?|\n)', text):
            separator, text = hint[1], text[hint.end() :]
        else:
            separator = _find_separator(text, is_header)
        rows = list(itertools.islice(_split(text, separator, path), MAX_ROWS + 2))
    finally:
        csv.field_size_limit(limit)
    check_row_count(len(rows) - 1, path)
    return rows, separator
