"""Validation of the classifier's parameters. Each backbone adds the checks that are its own."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from sklearn.base import BaseEstimator

from .._inputs.parameters import (
    check_flag,
    check_number,
    check_option,
    check_runtime,
    warn_of_unused,
)
from .._transition.manifold.estimator import ManifoldTransitionEstimator
from .backbones.base import Backbone

# Each of these means something only to the backbones that have it as a field.
# n_iter_no_change is left out, since scikit-learn's own checks set it on any classifier.
_BACKBONE_SETTINGS = (
    "alpha",
    "sharpness",
    "max_epochs",
    "warm_up_epochs",
    "batch_size",
    "learning_rate",
    "optimizer",
    "schedule",
    "early_stopping",
    "validation_fraction",
    "augment",
    "collate_fn",
    "balanced_batches",
    "feature_layer",
    "mixed_precision",
    "checkpoint_dir",
)


def warn_of_unused_settings(classifier: BaseEstimator, backbone: Backbone) -> None:
    used = {field.name for field in fields(backbone)}
    unused = [name for name in _BACKBONE_SETTINGS if name not in used]
    warn_of_unused(classifier, unused, f"with {backbone.description}")
    if classifier.correction != "forward" or backbone.reads_given_input:
        warn_of_unused(classifier, ["soft_label_weight"], "without a forward loss")


def check_parameters(params: Mapping[str, Any]) -> None:
    _check_noise_handling(params["transition"], params["correction"], params["recipe"])
    _check_training(params)
    check_runtime(params["n_jobs"], params["verbose"])


def _check_noise_handling(transition: object, correction: str, recipe: str) -> None:
    check_option(correction, "correction", ("forward", "backward", "reweight", "none"))
    check_option(recipe, "recipe", ("auto", "once", "staged", "joint", "dividemix"))
    if isinstance(transition, str) and transition != "precomputed":
        raise ValueError(
            f"transition must be None, an estimator, a matrix or 'precomputed'; got {transition!r}."
        )
    if recipe in ("joint", "dividemix") and correction != "forward":
        raise ValueError(f"recipe={recipe!r} needs correction='forward'.")
    if recipe == "joint" and not isinstance(transition, ManifoldTransitionEstimator | None):
        raise ValueError("recipe='joint' needs transition=ManifoldTransitionEstimator(), or None.")


def _check_training(params: Mapping[str, Any]) -> None:
    for name, options in (("optimizer", ("adamw", "sgd")), ("schedule", ("cosine", "constant"))):
        if not callable(params[name]):
            check_option(params[name], f"{name}, unless it is a callable,", options)
    for name in ("augment", "collate_fn"):
        if not (params[name] is None or callable(params[name])):
            raise ValueError(f"{name} must be None or a callable; got {params[name]!r}.")
    checkpoint_dir = params["checkpoint_dir"]
    if not isinstance(checkpoint_dir, str | os.PathLike | None):
        raise ValueError(f"checkpoint_dir must be None or a path; got {checkpoint_dir!r}.")
    check_number(params["alpha"], "alpha", 0, optional=True)
    check_number(params["soft_label_weight"], "soft_label_weight", 0, 1, optional=True)
    check_number(params["sharpness"], "sharpness", 0, above=True, optional=True)
    check_number(params["learning_rate"], "learning_rate", 0, above=True, optional=True)
    check_number(params["validation_fraction"], "validation_fraction", 0, 0.5)
    for name in ("max_epochs", "warm_up_epochs"):
        check_number(params[name], name, 1, integer=True, optional=True)
    for name in ("batch_size", "n_iter_no_change"):
        check_number(params[name], name, 1, integer=True)
    for name in ("early_stopping", "balanced_batches"):
        check_flag(params[name], name)
    if params["mixed_precision"] is not None:
        check_flag(params["mixed_precision"], "mixed_precision")
