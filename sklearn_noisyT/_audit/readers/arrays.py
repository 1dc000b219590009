"""Reading arrays from .npy, .npz, .pt and .safetensors files, without unpickling objects."""

import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from ..._inputs.labels import as_values
from ..._utils.arrays import is_tensor, to_host
from ..._utils.memory import require_memory
from ..._utils.messages import first_few, import_optional
from ..dataset import check_row_count
from .table import LABEL_NAMES, as_text, find_name, find_usual_name

_FEATURE_NAMES = ("x", "features", "embeddings", "embedding")


@dataclass(frozen=True)
class Entry:
    """An array that is read only if it is chosen."""

    shape: tuple[int, ...]
    load: Callable[[], Any]

    @property
    def is_column(self) -> bool:
        return len(self.shape) == 1 or self.shape[1:] == (1,)


def _ready(array: Any) -> Entry:
    return Entry(tuple(array.shape), lambda: to_host(array))


@contextmanager
def _numpy_errors(path: Path) -> Iterator[None]:
    """Reword NumPy's errors, which advise loading the file unsafely."""
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        if "Python objects" in str(error) or "Object arrays" in str(error):
            raise ValueError(
                f"{path} holds pickled Python objects, which are never loaded since they can run "
                "code. Save the array again after .astype(str) or .astype(float)."
            ) from None
        raise ValueError(
            f"{path} is truncated or damaged, or was not written by numpy.save."
        ) from None


def _archive_entry(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
    # np.load gives no shape without the data: an audit of 50,000 rows would take a seventh longer
    # if their unused images were in the file.
    with archive.open(member) as stream:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        shape = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(stream)[
            0
        ]

    def load() -> np.ndarray:
        require_memory(member.file_size, f"Reading {path}", "Save it as .npy.")
        with _numpy_errors(path), np.load(path) as arrays:
            return arrays[member.filename]

    return Entry(shape, load)


def _numpy_entries(path: Path) -> dict[str, Entry]:
    with _numpy_errors(path):
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return {"": _ready(content)}
        with content:
            if {"format", "shape"} < set(content):
                return {"": _ready(sp.load_npz(path))}
            return {
                member.filename.removesuffix(".npy"): _archive_entry(path, content.zip, member)
                for member in content.zip.infolist()
            }


def _torch_entries(path: Path) -> dict[str, Entry]:
    import torch

    # Before 2.6, a crafted file could run code in spite of weights_only (CVE-2025-32434).
    if torch.__version__ < "2.6":
        raise ValueError("Reading a .pt file safely needs torch 2.6. Upgrade it, or save as .npy.")
    require_memory(2 * path.stat().st_size, f"Reading {path}", "Save it as .npy.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path} holds something other than tensors, which is never loaded since it can run "
            "code. Save a tensor, or a dict of tensors and lists."
        ) from None
    if isinstance(content, tuple | list) and 0 < len(content) < 4 and is_tensor(content[0]):
        content = {str(index): value for index, value in enumerate(content)}
    named = content if isinstance(content, dict) else {"": content}
    return {
        str(name): _ready(value if is_tensor(value) else as_values(value))
        for name, value in named.items()
        if is_tensor(value) or isinstance(value, list | tuple)
    }


def _safetensors_entries(path: Path) -> dict[str, Entry]:
    library = import_optional("safetensors.torch", "tables")
    require_memory(2 * path.stat().st_size, f"Reading {path}", "Save it as .npy.")
    return {name: _ready(tensor) for name, tensor in sorted(library.load_file(path).items())}


# For each suffix, the function that lists a file's arrays by name. A lone array's name is "".
ARRAY_READERS: dict[str, Callable[[Path], dict[str, Entry]]] = {
    ".npy": _numpy_entries,
    ".npz": _numpy_entries,
    ".pt": _torch_entries,
    ".pth": _torch_entries,
    ".safetensors": _safetensors_entries,
}


class ArrayFile:
    """The arrays in a file, which stand in for a table's columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = ARRAY_READERS[path.suffix.lower()](path)

    @property
    def names(self) -> list[str]:
        return list(self.entries)

    def load(self, name: str) -> Any:
        names = self.names
        if names == [""] and name:
            raise ValueError(f"{self.path} holds one array, and nothing named {name!r}.")
        entry = self.entries[names[find_name(names, name, self.path, "array")]]
        if not entry.shape or not math.prod(entry.shape):
            raise ValueError(f"{self.path} holds an array of shape {entry.shape}, without rows.")
        check_row_count(entry.shape[0], self.path)
        return entry.load()

    def _choose(self, fitting: list[str], usual: tuple[str, ...], what: str, flag: str) -> str:
        name = fitting[0] if len(fitting) == 1 else find_usual_name(fitting, usual)
        if name is None:
            held = [f"{key} {entry.shape}".strip() for key, entry in self.entries.items()]
            raise ValueError(
                f"Can't tell which array in {self.path} holds the {what}: it has "
                f"{first_few(held, 12) or 'none'}. {flag}."
            )
        return name

    def features(self, name: str | None, notes: list[str]) -> Any:
        if name is None and list(self.entries) == [""] and len(self.entries[""].shape) == 1:
            raise ValueError(
                f"{self.path} holds one value a row, not features. Did you mean it as LABELS?"
            )
        if name is None:
            fitting = [key for key, entry in self.entries.items() if len(entry.shape) > 1]
            wide = [key for key in fitting if not self.entries[key].is_column] or fitting
            advice = "Name one of shape (rows, features) with --feature-column"
            name = self._choose(wide, _FEATURE_NAMES, "features", advice)
        X = self.load(name)
        if not sp.issparse(X) and X.dtype.kind not in "biuf":
            raise ValueError(f"{self.path} holds {X.dtype} values where the features belong.")
        if X.ndim > 2:
            notes.append(f"Each row of shape {X.shape[1:]} was flattened.")
        return X if X.ndim == 2 else X.reshape(len(X), -1)

    def label_name(self, taken: list[str]) -> str:
        if list(self.entries) == [""]:
            return ""
        fitting = [k for k, entry in self.entries.items() if entry.is_column and k not in taken]
        advice = "Name it with --label-column, or give a LABELS file"
        return self._choose(fitting, ("y", *LABEL_NAMES), "labels", advice)

    def texts(self, name: str | None) -> list[str] | None:
        if name is None:
            return None
        values = self.load(name)
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{self.path} has shape {values.shape} where one value a row belongs.")
        return list(map(as_text, values.ravel().tolist()))
