"""Cutting rows into blocks, and running a function on each in the execution context.

The blocks depend on neither the number of threads nor the free memory, and their results come back
in order. So neither ever changes a sum.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import TypeVar

import numpy as np

from .arrays import to_dense, to_host, values_per_row
from .execution import current_context
from .typing import FloatArray, IntArray, Matrix

Item = TypeVar("Item")
Result = TypeVar("Result")

_CUDA_BLOCK = 2**24  # in elements; with its temporaries, a block takes up to about 1 GB


def row_blocks(n_rows: int, row_size: int, block_size: int = 2**20) -> list[slice]:
    """Split rows of ``row_size`` elements into blocks of about ``block_size`` elements."""
    step = max(1, block_size // max(1, row_size))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def device_blocks(n_rows: int, row_size: int, block_size: int = 2**20) -> list[slice]:
    """As ``row_blocks``, but large on a CUDA device, which small blocks would leave idle."""
    device = current_context().device
    if device is not None and device.startswith("cuda"):
        block_size = max(block_size, _CUDA_BLOCK)
    return row_blocks(n_rows, row_size, block_size)


def iter_blocks(
    function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
) -> Iterable[Result]:
    """Yield ``function(item)`` in order, computed in the context's threads.

    Blocks within a block run in its own thread, as a pool that waits for itself would hang. A lone
    item runs in the calling thread, and so its blocks may use the pool.
    """
    context = current_context()
    inner_context = replace(context, verbose=False)
    if len(items) > 1:
        inner_context = replace(context.quiet(), pool=None, n_threads=1)

    def run(item: Item) -> Result:
        if context.is_cancelled is not None and context.is_cancelled():
            raise CancelledError
        with inner_context.activate():
            return function(item)

    # Not joblib.Parallel, with which the default fit on 50,000 rows takes 1.3 times as long.
    if context.pool and context.device is None and len(items) > 1:
        return context.progress(context.pool.map(run, items), title, len(items))
    return context.progress(map(run, items), title, len(items))


def map_blocks(
    function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
) -> list[Result]:
    return list(iter_blocks(function, items, title))


def sum_blocks(function: Callable[[Item], Result], items: Sequence[Item]) -> Result:
    """Add up the results of at least one item, without holding them all."""
    return sum(iter_blocks(function, items))  # type: ignore[arg-type, return-value]


def read_columns(X: Matrix, rows: IntArray, columns: IntArray) -> FloatArray:
    """Return ``X[rows][:, columns]``, dense and on the host."""

    def read(block: slice) -> FloatArray:
        return to_dense(to_host(X[rows[block]][:, columns])).astype(float)

    return np.vstack([read(block) for block in row_blocks(len(rows), values_per_row(X), 2**22)])
