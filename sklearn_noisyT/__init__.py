"""Estimate how labels were corrupted, and learn through the noise.

Everywhere, ``T[i, j] = P(given label = classes_[j] | true class = classes_[i])``.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._audit.audit import Audit
    from ._classifier.estimator import NoiseCorrectedClassifier
    from ._transition.hoc import HOCTransitionEstimator
    from ._transition.manifold.estimator import ManifoldTransitionEstimator
    from ._transition.multilabel import MultiLabelTransitionEstimator
    from .exceptions import UnreliableEstimateWarning

__version__ = "1.0.0"
__all__ = [
    "Audit",
    "HOCTransitionEstimator",
    "ManifoldTransitionEstimator",
    "MultiLabelTransitionEstimator",
    "NoiseCorrectedClassifier",
    "UnreliableEstimateWarning",
]

# Loaded on first use, so that the command line answers at once and torch stays unloaded.
_HOMES = {
    "Audit": "._audit.audit",
    "HOCTransitionEstimator": "._transition.hoc",
    "ManifoldTransitionEstimator": "._transition.manifold.estimator",
    "MultiLabelTransitionEstimator": "._transition.multilabel",
    "NoiseCorrectedClassifier": "._classifier.estimator",
    "UnreliableEstimateWarning": ".exceptions",
}
_SUBMODULES = ("annotations", "embedding", "exceptions", "metrics", "nn", "noise", "plot")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def unpickle_estimator(name: str) -> Any:
    """Return a blank estimator of a public class. Pickles call this, and then restore its state."""
    cls = getattr(import_module(_HOMES[name], __name__), name)
    return cls.__new__(cls)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
