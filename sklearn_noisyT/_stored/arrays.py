"""Nested dicts and lists of arrays and plain values as one .npz file, which needs no unpickling."""

import json
from typing import Any, BinaryIO

import numpy as np

_OUTLINE = "outline"  # the entry that has all but the arrays, as JSON


def pack(stored: dict[str, Any], file: BinaryIO) -> None:
    """Tuples become lists. Any object that is not plain raises a TypeError."""
    arrays: dict[str, np.ndarray] = {}

    def name_array(value: object) -> object:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A {type(value).__name__} can't be stored as plain data.")
        if value.dtype == object:
            return {"__objects__": value.tolist()}
        arrays[name := f"array_{len(arrays)}"] = value
        return {"__array__": name}

    arrays[_OUTLINE] = np.frombuffer(json.dumps(stored, default=name_array).encode(), np.uint8)
    np.savez(file, **arrays)  # type: ignore[arg-type]


def unpack(file: BinaryIO) -> dict[str, Any]:
    with np.load(file, allow_pickle=False) as arrays:

        def find_array(value: dict[str, Any]) -> Any:
            if list(value) == ["__objects__"]:
                return np.array(value["__objects__"], dtype=object)
            return arrays[value["__array__"]] if list(value) == ["__array__"] else value

        return json.loads(arrays[_OUTLINE].tobytes(), object_hook=find_array)
