"""Opening a text file, which may be compressed."""

import gzip
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import chardet

from ..._utils.memory import require_memory
from ..dataset import MAX_CSV_BYTES, check_size

# What Excel and Notepad write. With more to choose from, a few accents get taken for Cyrillic.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = ("ascii", *_UNICODE, "cp1252")


@dataclass(frozen=True)
class TextFile:
    path: Path
    content: bytes
    encoding: str

    def open(self) -> TextIO:
        """Return the text as a stream, since a string would double the memory."""
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding, newline="")
        if stream.read(1) != "\ufeff":  # which --encoding utf-8 leaves in place
            stream.seek(0)
        return stream


def kind_of(path: Path) -> str:
    """Return the suffix that names a file's format, as .csv does in a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _first_accents(content: bytes) -> str:
    start = found.start() if (found := re.search(rb"[\x80-\xff]", content)) else 0
    return content[max(start - 6, 0) : start + 12].decode("cp1252", errors="replace")


def read_text(path: Path, encoding: str | None, notes: list[str]) -> TextFile:
    check_size(path.stat().st_size, MAX_CSV_BYTES, path)
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            content = stream.read(MAX_CSV_BYTES + 1)
        check_size(len(content), MAX_CSV_BYTES, path)
    else:
        content = path.read_bytes()
    require_memory(4 * len(content), f"Reading {path}", "Save it as Parquet.")

    if encoding is None:
        n_bytes = 10**5 if content.isascii() else MAX_CSV_BYTES  # the first accent may come late
        encoding = chardet.detect(
            content, max_bytes=n_bytes, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
        if encoding is None:
            raise ValueError(
                f"{path} is not a text file. Unpack it, give it its true extension, or name its "
                "encoding with --encoding."
            )
        if encoding == "cp1252":
            notes.append(
                f"{path.name} is not UTF-8, and was read as Windows-1252, which gives text such as "
                f"{_first_accents(content)!r}. If that is wrong, save it as UTF-8, or name its "
                "encoding, as in --encoding cp1251."
            )
    return TextFile(path, content, encoding)
