"""Cloning models that scikit-learn refuses to clone."""

import copy
from typing import Any

from sklearn.base import clone


def clone_model(model: Any) -> Any:
    """As ``clone``, also for CatBoost, whose ``get_params`` returns copies of lists and dicts."""
    if type(model) in (list, tuple):  # such as a Pipeline's steps
        return type(model)(map(clone_model, model))
    try:
        return clone(model, safe=False)
    except RuntimeError:
        if not hasattr(model, "get_params"):
            raise
        return rebuild(model)


def rebuild(model: Any) -> Any:
    """Clone without checking that the new model returns the very objects that it was given."""
    params = model.get_params(deep=False)
    rebuilt = type(model)(**{name: clone_model(value) for name, value in params.items()})
    for name in ("_metadata_request", "_sklearn_output_config"):
        if hasattr(model, name):
            setattr(rebuilt, name, copy.copy(getattr(model, name)))
    return rebuilt
