"""Wording errors, also for a missing extra, and pointing warnings at the user's line."""

import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from .typing import ArrayLike

_PACKAGE = Path(__file__).parents[1]


def first_few(values: ArrayLike, limit: int = 5) -> str:
    """Name the first values in an error message."""
    shown = ", ".join(repr(value) for value in np.asarray(values[:limit], dtype=object).tolist())
    return shown + (", ..." if len(values) > limit else "")


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and _PACKAGE in Path(frame.f_code.co_filename).parents:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which comes with the '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of sklearn_noisyT.'
        ) from error
