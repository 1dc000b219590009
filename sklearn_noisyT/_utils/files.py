"""Writing files so that none is ever half written."""

import glob
import os
import platform
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil
from filelock import FileLock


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


@contextmanager
def draft_folder(parent: Path, prefix: str = ".noisyt-") -> Iterator[Path]:
    """Make a temporary folder, and remove those that killed processes have left.

    Its owner holds a lock in it, which the system releases however the process ends.
    """
    for left in parent.glob(f"{prefix}{'[a-z0-9_]' * 8}"):  # as tempfile names them
        with suppress(OSError):  # such as the timeout of a lock that is held
            if left.is_dir() and not left.is_symlink():
                with FileLock(left / ".lock", timeout=0):
                    pass
                shutil.rmtree(left)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder,
        FileLock(Path(folder, ".lock")),
    ):
        yield Path(folder)


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with naming_the_file(file), file.open("r+b") as stream:
                os.fsync(stream.fileno())


def write_atomically(
    writers: Mapping[Path, Callable[[BinaryIO], object]],
    folder: Path | None = None,
    finished: Mapping[Path, Path] | None = None,
) -> None:
    """Write each file as a draft, and rename the drafts once all are on disk.

    So a kill or a full disk leaves the earlier files whole. The drafts lie beside their files, or
    in ``folder``, which must be on the same file system. ``finished`` has the drafts of further
    files or folders, which are written already. A folder that one replaces is moved beside it.
    """
    drafts = {path: _own_draft((folder or path.parent) / path.name) for path in writers}
    try:
        for path, write in writers.items():
            with naming_the_file(path), drafts[path].open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        ready = dict(finished or {})
        for draft in ready.values():
            _flush(draft)
        for path, draft in (ready | drafts).items():
            with naming_the_file(path):
                if path in ready and path.is_dir():  # which no rename replaces
                    path.rename(draft.with_name(f"{draft.name}.earlier"))
                draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
