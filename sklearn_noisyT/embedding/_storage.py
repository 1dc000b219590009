"""A .npy file of embeddings that grows row by row, with a record from which to resume."""

import errno
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from filelock import FileLock, Timeout

from .._stored import FORMAT_VERSIONS, upgrade
from .._utils.files import write_atomically
from ._rows import digest

_SECONDS_BETWEEN_SAVES = 5
# Loose enough for the rounding of another device.
_MODEL_TOLERANCE = 5e-3
# In half precision, a row's embedding moves by a few epsilons with the other rows of its batch.
_TOLERATED_EPSILONS = 8


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """A second writer would empty the rows that the first has recorded as done."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {path.parent}.")
    if path.exists():  # complete, and so only read
        yield
        return
    lock_path = path.with_name(path.name + ".lock")
    lock = FileLock(lock_path)
    try:
        with suppress(NotImplementedError):  # some network file systems have no locks
            lock.acquire(timeout=0)
    except Timeout:
        raise FileExistsError(
            f"Another extraction is writing {path}. Wait for it to end."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


class EmbeddingFile:
    """The record never counts a row that is not yet on disk, so a kill at any point is safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.part = path.with_name(path.name + ".part")
        self.record_path = path.with_name(path.name + ".json")
        self.array: Any = None
        self.saved_at = time.monotonic()
        self.record = self._read_record()
        self.existing = next((file for file in (path, self.part) if file.exists()), None)
        if self.existing and not self.record:
            self._refuse(self.existing, "has no record of what it holds")
        self.n_done: int = self.record["n_done"] if self.existing else 0
        # A file goes on with the settings with which it began, where those are not the usual ones.
        self.image_decoding: dict[str, Any] = self.record["image_decoding"] if self.n_done else {}
        if path.exists() and not self.n_done:
            self._refuse(path, "has no record of what it holds")

    def _refuse(self, file: Any, reason: str) -> NoReturn:
        raise FileExistsError(f"{file} exists and {reason}. Delete it, or choose another file.")

    def _read_record(self) -> dict[str, Any]:
        if not self.record_path.exists():
            return {}
        try:
            record = json.loads(self.record_path.read_bytes())
            version, _, _ = record["format_version"], record["n_done"], record["rows_digest"]
        except (ValueError, KeyError, TypeError):
            self._refuse(self.record_path, "is not a record of embeddings")
        return upgrade("embedding record", record, version, str(self.record_path))

    def _write_record(self, digests: list[bytes]) -> None:
        self.n_done = len(digests)
        record = {
            "format_version": FORMAT_VERSIONS["embedding record"],
            "image_decoding": self.image_decoding,
            "n_done": self.n_done,
            "rows_digest": digest(b"".join(digests)).hex(),
        }
        write_atomically({self.record_path: lambda file: file.write(json.dumps(record).encode())})
        self.saved_at = time.monotonic()

    def check_rows(self, digests: list[bytes], n_rows: int) -> None:
        same = digest(b"".join(digests)).hex() == self.record["rows_digest"]
        if not same or (self.existing == self.path and n_rows != self.n_done):
            self._refuse(self.existing, "holds the embeddings of other rows")

    def stored_rows(self) -> np.ndarray:
        try:
            stored = np.load(str(self.existing), mmap_mode="r")
        except (ValueError, EOFError):
            stored = np.empty(0)
        if len(stored) < self.n_done:
            self._refuse(self.existing, "is damaged")
        return stored

    def check_model(self, first_rows: np.ndarray, epsilon: float) -> None:
        kept = self.stored_rows()[: len(first_rows)]
        tolerance = max(_MODEL_TOLERANCE, _TOLERATED_EPSILONS * epsilon)
        if kept.shape != first_rows.shape or not (
            np.linalg.norm(kept - first_rows) <= tolerance * np.linalg.norm(first_rows)
        ):
            self._refuse(
                self.existing, "holds the embeddings of another model, or of other settings"
            )

    def _resize(self, n_rows: int, width: int) -> None:
        # NumPy pads the header, so that the number of rows can be changed in place.
        header = {"descr": "<f4", "fortran_order": False, "shape": (n_rows, width)}
        with self.part.open("r+b" if self.n_done else "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.truncate(file.tell() + 4 * n_rows * width)

    def open(self, n_rows: int, width: int) -> np.ndarray:
        # A full disk ends a process that writes to a memory map, without an exception.
        needed = 4 * (n_rows - self.n_done) * width
        if needed > shutil.disk_usage(self.path.parent).free:
            raise OSError(errno.ENOSPC, f"No room for {needed / 1e9:.1f} GB", str(self.path))
        if not self.n_done:
            self._write_record([])
        self._resize(n_rows, width)
        self.array = np.load(self.part, mmap_mode="r+")
        return self.array

    def save_progress(self, digests: list[bytes], *, if_due: bool = False) -> None:
        early = if_due and time.monotonic() - self.saved_at < _SECONDS_BETWEEN_SAVES
        if len(digests) > self.n_done and not early:
            self.array.flush()
            self._write_record(digests)

    def finish(self) -> np.ndarray:
        if self.existing != self.path:
            self.array = None  # Windows renames no file that is mapped
            self._resize(self.n_done, np.load(self.part, mmap_mode="r").shape[1])
            self.part.replace(self.path)
        return np.load(self.path, mmap_mode="r")
