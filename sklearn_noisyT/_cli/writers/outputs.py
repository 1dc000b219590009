"""Writing the results, so that none is ever half written and nothing else is overwritten."""

import hashlib
import json
import os
import tempfile
from operator import methodcaller
from pathlib import Path
from typing import Any

from ..._utils.persistence import check_format_version, write_atomically
from ..dataset import FILE_NAMES, SUMMARY, Request


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _as_json(summary: dict[str, Any]) -> bytes:
    """One entry a line: an indented matrix would take a line for each number."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in summary.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _origin(request: Request) -> str:
    """Identify which labels were audited, without giving away where they are kept."""
    paths = [str(path.resolve()) for path in (request.input, request.labels) if path]
    return _checksum(json.dumps([paths, request.label_column, request.sheet]).encode())


def _earlier_results(out: Path) -> tuple[str | None, set[str]]:
    """Return the origin of an earlier audit, and those of its files that nobody has changed."""
    try:
        summary = json.loads((out / SUMMARY).read_bytes())
        checksums = dict(summary.pop("checksums"))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None, set()
    check_format_version(summary.get("format_version"), str(out / SUMMARY))
    contents = {name: (out / name).read_bytes() for name in FILE_NAMES if (out / name).is_file()}
    contents[SUMMARY] = _as_json(summary)
    intact = {name for name in contents if _checksum(contents[name]) == checksums.get(name)}
    return checksums.get("origin"), intact


def check_destination(request: Request) -> None:
    out = request.out
    nearest = next(path for path in [out, *out.absolute().parents] if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"--out must be a folder, but {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"The folder {nearest} can't be written to. Choose another --out.")
    if request.save_embeddings is not None and request.save_embeddings.suffix != ".npy":
        raise ValueError("--save-embeddings needs a file name that ends in .npy.")
    inputs = [path for path in (request.input, request.labels) if path and path.exists()]
    present = [out / name for name in FILE_NAMES if (out / name).exists()]
    for file in present:
        if file.is_dir() or any(map(file.samefile, inputs)):
            what = "a folder" if file.is_dir() else "an input"
            raise FileExistsError(f"{file} is {what}, and would be replaced. Choose another --out.")
        # Fails where a spreadsheet program holds the file open.
        file.open("r+b").close()
    if request.overwrite or not present:
        return
    origin, intact = _earlier_results(out)
    advice = "Choose another --out, or pass --overwrite."
    for file in present:
        if file.name not in intact:
            raise FileExistsError(f"{file} was edited, or is not from an audit. {advice}")
    if origin != _origin(request):
        raise FileExistsError(f"{out} holds the audit of other labels. {advice}")


def write_results(request: Request, summary: dict[str, Any], files: dict[str, bytes]) -> None:
    """Write every file aside first, so that a full disk leaves the earlier results whole."""
    contents = {**files, SUMMARY: _as_json(summary)}
    checksums = {"origin": _origin(request), **{n: _checksum(c) for n, c in contents.items()}}
    contents[SUMMARY] = _as_json({**summary, "checksums": checksums})
    check_destination(request)  # again, since an audit can take hours
    request.out.mkdir(parents=True, exist_ok=True)
    writers = {request.out / name: methodcaller("write", data) for name, data in contents.items()}
    # In a folder of their own, where no draft can replace a file of the user's.
    with tempfile.TemporaryDirectory(prefix=".noisyt-", dir=request.out) as drafts:
        write_atomically(writers, Path(drafts))
