"""A Dataset's items, which may be arrays, tuples or dicts, and the batches that they make."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .._utils.arrays import is_dataset, is_sparse, is_tensor, to_dense
from .._utils.typing import ArrayLike

# A module's one input, its positional ones, or its keyword ones.
Batch: TypeAlias = Tensor | tuple[Tensor, ...] | dict[str, Tensor]

LABEL_KEYS = ("label", "labels")


def map_batch(function: Callable[[Tensor], Any], batch: Batch) -> Batch:
    if isinstance(batch, Mapping):
        return {name: function(values) for name, values in batch.items()}
    return function(batch) if isinstance(batch, Tensor) else tuple(map(function, batch))


def tensors_of(batch: Batch) -> list[Tensor]:
    if isinstance(batch, Mapping):
        return list(batch.values())
    return [batch] if isinstance(batch, Tensor) else list(batch)


class Rows(Dataset[Any]):
    """A sequence, or a dict of sequences, as a Dataset."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, Mapping):
            self.source: Any = {name: _by_position(values) for name, values in source.items()}
            lengths = {name: _length(values) for name, values in source.items()}
            if len(set(lengths.values())) != 1 or None in lengths.values():
                raise ValueError(f"X's values must all have one entry a row; got {lengths}.")
            self.n_rows = next(iter(lengths.values())) or 0
        else:
            self.source, self.n_rows = _by_position(source), len(source)

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, index: int) -> Any:
        if isinstance(self.source, dict):
            return {name: values[index] for name, values in self.source.items()}
        return self.source[index]


def _by_position(values: Any) -> Any:
    return getattr(values, "iloc", values)


def _length(values: Any) -> int | None:
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | Mapping)
    return len(values) if is_sequence and getattr(values, "ndim", 1) > 0 else None


def as_dataset(X: ArrayLike, has_collate_fn: bool) -> ArrayLike:
    """Wrap what is read item by item. Arrays, and torch's own Datasets, stay as they are."""
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(X, datasets.DatasetDict):
        raise ValueError(f"X holds the splits {list(X)}. Pass one of them, such as X['train'].")
    if is_dataset(X) or is_sparse(X):  # one sparse format is a dict
        return X
    is_table = datasets and isinstance(X, datasets.Dataset)
    holds_dicts = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)
    if has_collate_fn or holds_dicts or is_table or isinstance(X, Mapping):
        return Rows(X)
    return X


def as_tensor(values: ArrayLike) -> Tensor:
    if is_tensor(values):
        return values.detach()
    array = np.asarray(to_dense(values))
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"X's items must be arrays or tensors of numbers; got {values!r:.60}. A collate_fn "
            "can turn others into a batch."
        )
    # torch has no arithmetic for other byte orders, long doubles, or wide unsigned integers.
    kind, size = array.dtype.kind, min(array.dtype.itemsize, 8)
    integer_dtype = "u1" if kind in "bu" and size == 1 else "i8"
    dtype = f"f{size}" if kind == "f" else integer_dtype
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))


def _as_input_or_mask(values: ArrayLike) -> Tensor:
    is_mask = not is_tensor(values) and np.asarray(values).dtype == bool
    return as_tensor(values).bool() if is_mask else as_tensor(values)


def _holds_numbers(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return is_tensor(value) or np.asarray(value).dtype.kind in "biuf"


def _stack(rows: Sequence[Tensor], what: str = "X's items") -> Tensor:
    if len(shapes := sorted({tuple(row.shape) for row in rows})) > 1:
        raise ValueError(
            f"{what} must have one shape, but include {shapes[0]} and {shapes[1]}. Pad them, or "
            "pass a collate_fn that does."
        )
    return torch.stack(list(rows))


@dataclass(frozen=True)
class Collation:
    """From a list of items to a module's inputs."""

    collate_fn: Callable[[list[Any]], Any] | None = None
    n_inputs: int = 1  # the leading elements of a tuple that the module gets

    def __call__(self, items: list[Any]) -> Batch:
        if self.collate_fn is not None:
            batch = self._inputs(self.collate_fn(items))
            if any(values.shape[:1] != (len(items),) for values in tensors_of(batch)[:1]):
                raise ValueError(
                    f"collate_fn must keep the rows along the first axis, but for {len(items)} "
                    f"items it gave the shape {tuple(tensors_of(batch)[0].shape)}."
                )
            return batch
        rows: list[Any] = [self._inputs(item) for item in items]
        if isinstance(rows[0], dict):
            return {key: _stack([row[key] for row in rows], f"X's {key!r}") for key in rows[0]}
        if isinstance(rows[0], tuple):
            return tuple(map(_stack, zip(*rows, strict=True)))
        return _stack(rows)

    def _inputs(self, item: Any) -> Batch:
        """Take the inputs from one item or one batch, and leave its labels and its text."""
        if self.n_inputs > 1:
            if not isinstance(item, tuple | list) or len(item) < self.n_inputs:
                raise ValueError(
                    f"X's items must be tuples that start with {self.n_inputs} inputs."
                )
            return tuple(map(_as_input_or_mask, item[: self.n_inputs]))
        item = item[0] if isinstance(item, tuple | list) else item
        if not isinstance(item, Mapping):
            return as_tensor(item)
        keys = [key for key in item if key not in LABEL_KEYS and _holds_numbers(item[key])]
        if not keys:
            raise ValueError(
                f"X's items have no input of numbers among {list(item)}. Tokenize them first, or "
                "pass a collate_fn that does."
            )
        return {key: _as_input_or_mask(item[key]) for key in keys}


def count_values(element: Any) -> int:
    """Return how many values an element of an item has. A text or a dict counts as one."""
    return element.numel() if is_tensor(element) else int(np.size(np.array(element, dtype=object)))


def label_place(item: Any) -> str | int:
    """Return the label's key, or its position: that of the first single value after the input."""
    places: list[str | int] = []
    if isinstance(item, Mapping):
        places += [key for key in LABEL_KEYS if key in item]
    elif isinstance(item, tuple | list):
        places += [place for place in range(1, len(item)) if count_values(item[place]) == 1]
        places += [1] if len(item) > 1 else []
    if not places:
        raise ValueError(
            "Pass y, or a Dataset whose items are (input, label) or dicts with the key 'label'."
        )
    return places[0]
