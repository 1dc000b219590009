"""Warnings that point at the user's line."""

import sys
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and _PACKAGE in Path(frame.f_code.co_filename).parents:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
