"""The format of pickled estimators: parameters, arrays and dicts, with a version."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator

from ._checks.versions import FORMAT_VERSION, check_format_version


class StoredEstimator(BaseEstimator):
    """An estimator whose pickles open in every later release."""

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Forget the last fit, but bring it back if this one fails or is interrupted."""
        before = dict(self.__dict__)
        for name in before:
            if name.endswith("_") and not name.endswith("__"):
                del self.__dict__[name]
        try:
            yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                # A notebook keeps the traceback, and with it arrays, loader processes and futures.
                traceback.clear_frames(error.__traceback__)
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_format_version(state.pop("_format_version", None), f"This {type(self).__name__}")
        # Parameters that were added since the pickle was made get their defaults.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        super().__setstate__({**defaults, **state})


def public(cls: Any) -> Any:
    """Pickle a class under its public name, so that private modules stay free to move."""
    cls.__module__ = "sklearn_noisyT"
    return cls
