"""Reading arrays from .npy, .npz, .pt and .safetensors files, without unpickling objects."""

import math
import pickle
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._utils.arrays import is_tensor, to_host
from ..._utils.memory import require_memory
from ..._utils.messages import first_few
from ..._utils.optional import import_optional
from ..._utils.validation.labels import as_values
from ..dataset import check_row_count
from .table import LABEL_NAMES, as_text, find_name, find_usual_name

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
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


def _npy_header(file: Any, where: str) -> tuple[tuple[int, ...], np.dtype]:
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        shape, _, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
            file
        )
    except ValueError:
        raise ValueError(f"{where} was not written by numpy.save, or is damaged.") from None
    return shape, dtype


def _load_numpy(path: Path, key: str | None, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if dtype.hasobject:
        raise ValueError(
            f"{path} holds pickled Python objects, which are never loaded since they can run "
            "code. Save the array again after .astype(str) or .astype(float)."
        )
    if key is None:
        return np.load(path, mmap_mode="r")
    require_memory(math.prod(shape) * dtype.itemsize, f"Reading {path}", "Save it as .npy.")
    with np.load(path) as archive:
        return archive[key]


def _numpy_entries(path: Path) -> dict[str, Entry]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            file.seek(0)
            header = _npy_header(file, str(path))
            return {"": Entry(header[0], partial(_load_numpy, path, None, *header))}
    entries = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                key, header = member.removesuffix(".npy"), _npy_header(stream, str(path))
            entries[key] = Entry(header[0], partial(_load_numpy, path, key, *header))
    return {"": _ready(sp.load_npz(path))} if {"format", "shape"} < set(entries) else entries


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


class ArrayFile:
    """The arrays in a file, which stand in for a table's columns."""

    def __init__(self, path: Path) -> None:
        readers = {".npy": _numpy_entries, ".npz": _numpy_entries}
        readers[".safetensors"] = _safetensors_entries
        self.path = path
        self.entries = readers.get(path.suffix.lower(), _torch_entries)(path)

    def _load(self, name: str) -> Any:
        names = list(self.entries)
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
        X = self._load(name)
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
        values = self._load(name)
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"{self.path} has shape {values.shape} where one value a row belongs. Turn "
                "one-hot labels into classes with .argmax(axis=1)."
            )
        return list(map(as_text, values.ravel().tolist()))
