"""The state of a run after its last epoch: tensors, numbers and text in one file."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._stored import FORMAT_VERSIONS, upgrade
from .._stored.migrations import allowing_numpy_scalars
from .._utils.files import write_atomically


def new_state(seed: int) -> dict[str, Any]:
    """Return the state of a run that has not begun. It is stored, so its keys stay.

    "finished" has the weights after each finished stage. "current" describes the running one: its
    next "epoch", its "least" validation loss, the "best" weights, the epochs "waited" since, and
    in "parts" the state of the model and its optimiser. "pooling" and "returns_proba" are
    ``Network``'s, where the second is None if the module is to be tested for that. "identity" is a
    ``RunIdentity``, or None if the file has none.
    """
    return {
        "seed": seed,
        "history": [],
        "finished": [],
        "current": None,
        "pooling": None,
        "returns_proba": None,
        "identity": None,
        "is_finished": False,
    }


def _without_numpy(value: Any) -> Any:
    """``torch.load`` refuses NumPy's types, which a scheduler may give to the optimiser."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) is dict:
        return {key: _without_numpy(part) for key, part in value.items()}
    return type(value)(map(_without_numpy, value)) if type(value) in (list, tuple) else value


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with allowing_numpy_scalars():
            state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format_version"]
    except Exception as error:
        raise ValueError(
            f"The checkpoint {path} can't be read. Delete it to start afresh."
        ) from error
    return upgrade("checkpoint", state, version, f"The checkpoint {path}")


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    stored = {**_without_numpy(state), "format_version": FORMAT_VERSIONS["checkpoint"]}
    write_atomically({path: partial(torch.save, stored)})
