"""One class for each kind of backbone.

A new kind is one file that implements ``base.Backbone``, and one branch in each function here.
"""

from collections.abc import Container

from ..._inputs.parameters import check_option
from ..._utils.arrays import is_dataset, is_module
from .base import Backbone
from .linear import LinearBackbone
from .scikit import ScikitBackbone


def choose_backbone(backbone: object, recipe: str, X: object) -> type[Backbone]:
    """Return the class that trains the value of the ``backbone`` parameter."""
    if hasattr(backbone, "fit") and not is_module(backbone):
        return ScikitBackbone
    if not callable(backbone):
        check_option(backbone, "backbone, unless it is a callable,", ("linear", "mlp"))
    if backbone == "linear" and recipe in ("auto", "once") and not is_dataset(X):
        return LinearBackbone
    from .network import NetworkBackbone  # which loads torch

    return NetworkBackbone


def fitted_backbone(attributes: Container[str]) -> type[Backbone]:
    """Return the class that set a fitted classifier's attributes."""
    if "module_" in attributes:
        from .network import NetworkBackbone

        return NetworkBackbone
    return ScikitBackbone if "estimator_" in attributes else LinearBackbone
