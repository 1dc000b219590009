"""The state of a run after its last epoch: tensors, numbers and text in one file."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._utils.persistence import FORMAT_VERSION, check_format_version, write_atomically


def new_state(seed: int) -> dict[str, Any]:
    """Return the state of a run that has not begun. It is stored, so its keys stay.

    "finished" has the weights after each finished stage. "current" describes the running one: its
    next "epoch", its "least" validation loss, the "best" weights, the epochs "waited" since, and
    in "parts" the state of the model and its optimiser. For "pools_by_shape", see ``Network``.
    """
    return {"seed": seed, "history": [], "finished": [], "current": None, "pools_by_shape": False}


def _allowing_numpy_scalars() -> AbstractContextManager[object]:
    """Earlier releases stored those that a scheduler returned."""
    if not hasattr(torch.serialization, "safe_globals"):  # before torch 2.5
        return nullcontext()
    dtypes = [type(np.dtype(name)) for name in ("f4", "f8", "i4", "i8")]
    needed: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, *dtypes]
    known = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([part for part in needed if part not in known])


def _without_numpy(value: Any) -> Any:
    """``torch.load`` refuses NumPy's types, which a scheduler may give to the optimiser."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) is dict:
        return {key: _without_numpy(part) for key, part in value.items()}
    return type(value)(map(_without_numpy, value)) if type(value) in (list, tuple) else value


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        with _allowing_numpy_scalars():
            state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format_version"]
    except Exception as error:
        raise ValueError(
            f"The checkpoint {path} can't be read. Delete it to start afresh."
        ) from error
    check_format_version(version, f"The checkpoint {path}")
    return state


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    stored = {**_without_numpy(state), "format_version": FORMAT_VERSION}
    write_atomically({path: partial(torch.save, stored)})
