"""The state of a run after its last epoch: tensors, numbers and text in one file."""

import os
from pathlib import Path
from typing import Any

import torch

from .._checks.versions import FORMAT_VERSION, check_format_version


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
    """Write beside the file and then rename, so that a kill leaves the earlier one whole."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            torch.save({**state, "format_version": FORMAT_VERSION}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
