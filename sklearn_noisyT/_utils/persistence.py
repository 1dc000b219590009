"""What users store: its format version, the pickles of estimators, and writing files safely."""

import glob
import os
import platform
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, SupportsIndex

import psutil
from sklearn.base import BaseEstimator

# Of pickles, checkpoints, embedding files and audit results alike.
FORMAT_VERSION = 1

_PACKAGE = "sklearn_noisyT"


def check_format_version(version: object, what: str) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, but this sklearn_noisyT reads up to "
            f"{FORMAT_VERSION}. Upgrade the package."
        )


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


class StoredEstimator(BaseEstimator):
    """An estimator whose pickles open in every later release: parameters, arrays and dicts."""

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Forget the last fit, but bring it back if this one fails or is interrupted."""
        before = dict(self.__dict__)
        for name in before:
            if name.endswith("_") and not name.endswith("__"):
                del self.__dict__[name]
        try:
            yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                # A notebook keeps the traceback, and with it arrays, loader processes and futures.
                traceback.clear_frames(error.__traceback__)
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle an estimator under its public name, so that its private module may move.

        Setting ``__module__`` would do that too, but would hide it from doctest and inspect.
        """
        package, name = sys.modules[_PACKAGE], type(self).__name__
        if name not in package.__all__ or getattr(package, name) is not type(self):
            return super().__reduce_ex__(protocol)
        return package.unpickle_estimator, (name,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_format_version(state.pop("_format_version", None), f"This {type(self).__name__}")
        # Parameters that were added since the pickle was made get their defaults.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        super().__setstate__({**defaults, **state})
