"""The state of a run after its last epoch: tensors, numbers and text in one file."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from .._utils.persistence import FORMAT_VERSION, check_format_version, write_atomically


def new_state(seed: int) -> dict[str, Any]:
    """Return the state of a run that has not begun. It is stored, so its keys stay.

    "finished" has the weights after each finished stage. "current" describes the running one: its
    next "epoch", its "least" validation loss, the "best" weights, the epochs "waited" since, and
    in "parts" the state of the model and its optimiser.
    """
    return {"seed": seed, "history": [], "finished": [], "current": None}


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format_version"]
    except Exception as error:
        raise ValueError(
            f"The checkpoint {path} can't be read. Delete it to start afresh."
        ) from error
    check_format_version(version, f"The checkpoint {path}")
    return state


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    write_atomically({path: partial(torch.save, {**state, "format_version": FORMAT_VERSION})})
