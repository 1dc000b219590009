"""Writing files so that none is ever half written."""

import glob
import os
import platform
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """The system's error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        error.strerror = error.strerror or " ".join(map(str, error.args))
        raise


def _own_draft(path: Path) -> Path:
    """Name a draft that no other thread or process shares, and remove those of killed ones."""
    prefix = f"{path.name}.{zlib.crc32(platform.node().encode()):08x}-"
    for draft in path.parent.glob(f"{glob.escape(prefix)}*-*.part"):
        pid = draft.name.removeprefix(prefix).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            draft.unlink(missing_ok=True)
    return path.with_name(f"{prefix}{os.getpid()}-{threading.get_native_id()}.part")


def write_atomically(
    writers: Mapping[Path, Callable[[BinaryIO], object]], draft_folder: Path | None = None
) -> None:
    """Write each file as a draft, and rename the drafts once all are on disk.

    So a kill or a full disk leaves the earlier files whole. The drafts lie beside their files, or
    in ``draft_folder``, which must be on the same file system.
    """
    drafts = {path: _own_draft((draft_folder or path.parent) / path.name) for path in writers}
    try:
        for path, write in writers.items():
            with naming_the_file(path), drafts[path].open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            with naming_the_file(path):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
