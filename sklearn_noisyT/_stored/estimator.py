"""The base class of every estimator that users pickle."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, SupportsIndex

from sklearn.base import BaseEstimator

from .._utils.cloning import rebuild
from . import FORMAT_VERSIONS, upgrade

_PACKAGE = "sklearn_noisyT"


class StoredEstimator(BaseEstimator):
    """An estimator whose pickles open in every later release: parameters, arrays and dicts."""

    _stored_kind: ClassVar[str]  # its key in ``FORMAT_VERSIONS``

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

    def __sklearn_clone__(self) -> Self:
        try:
            return super().__sklearn_clone__()
        except RuntimeError:  # from a model among the parameters; see ``clone_model``
            return rebuild(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle an estimator under its public name, so that its private module may move.

        Setting ``__module__`` would do that too, but would hide it from doctest and inspect.
        """
        package, name = sys.modules[_PACKAGE], type(self).__name__
        if name not in package.__all__ or getattr(package, name) is not type(self):
            return super().__reduce_ex__(protocol)
        return package.unpickle_estimator, (name,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSIONS[self._stored_kind]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", None)
        state = upgrade(self._stored_kind, state, version, f"This {type(self).__name__}")
        # A new parameter needs no migration: it gets its default.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        super().__setstate__({**defaults, **state})
