"""Opening a text file, which may be compressed."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import chardet

from ..original import as_utf8, read_bytes

# What Excel and Notepad write. With more to choose from, a few accents get taken for Cyrillic.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = ("ascii", *_UNICODE, "cp1252")


@dataclass(frozen=True)
class TextFile:
    path: Path
    content: bytes  # in UTF-8, since a string would double the memory
    encoding: str  # of the file

    def open(self) -> TextIO:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")


def kind_of(path: Path) -> str:
    """Return the suffix that names a file's format, as .csv does in a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, given: str | None, notes: list[str]) -> TextFile:
    content = read_bytes(path)
    n_bytes = 10**5 if content.isascii() else len(content)  # the first accent may come late
    encoding = (
        given
        or chardet.detect(
            content, max_bytes=n_bytes, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
    )
    if encoding is None:
        raise ValueError(
            f"{path} is not a text file. Unpack it, give it its true extension, or name its "
            "encoding with --encoding."
        )
    if encoding == "cp1252" and not given:
        notes.append(f"{path.name} was read as Windows-1252. If that is wrong, pass --encoding.")
    return TextFile(path, as_utf8(content, encoding), encoding)
