"""Validation of the classifier's parameters and of its X."""

import os
from typing import Any

from .._checks.arrays import is_dataset, is_module
from .._checks.features import check_features
from .._checks.parameters import check_flag, check_number, check_option, check_runtime
from .._manifold_estimator import ManifoldTransitionEstimator
from .shallow import check_scikit_backbone

_RECIPES = ("auto", "once", "staged", "joint", "dividemix")


def is_scikit(backbone: Any) -> bool:
    return hasattr(backbone, "fit") and not is_module(backbone)


def check_parameters(classifier: Any) -> None:
    backbone, correction, recipe = classifier.backbone, classifier.correction, classifier.recipe
    check_option(correction, "correction", ("forward", "backward", "reweight", "none"))
    check_option(recipe, "recipe", _RECIPES)
    if is_scikit(backbone):
        check_scikit_backbone(backbone, correction)
        if recipe not in _RECIPES[:2]:
            raise ValueError(f"recipe={recipe!r} needs a torch backbone.")
    for name, options in (
        ("backbone", ("linear", "mlp")),
        ("optimizer", ("adamw", "sgd")),
        ("schedule", ("cosine", "constant")),
    ):
        value = getattr(classifier, name)
        if not (callable(value) or (name == "backbone" and is_scikit(value))):
            check_option(value, f"{name}, unless it is a callable,", options)
    if recipe in ("joint", "dividemix") and correction != "forward":
        raise ValueError(f"recipe={recipe!r} needs correction='forward'.")
    learnable = isinstance(classifier.transition, ManifoldTransitionEstimator | None)
    if recipe == "joint" and not learnable:
        raise ValueError("recipe='joint' needs transition=ManifoldTransitionEstimator(), or None.")
    if isinstance(classifier.transition, ManifoldTransitionEstimator):
        classifier.transition._head_settings()
    if not (classifier.augment is None or callable(classifier.augment)):
        raise ValueError(f"augment must be None or a callable; got {classifier.augment!r}.")
    if not isinstance(classifier.checkpoint_dir, str | os.PathLike | None):
        raise ValueError(
            f"checkpoint_dir must be None or a path; got {classifier.checkpoint_dir!r}."
        )
    check_number(classifier.alpha, "alpha", 0, optional=True)
    check_number(classifier.learning_rate, "learning_rate", 0, above=True, optional=True)
    check_number(classifier.validation_fraction, "validation_fraction", 0, 0.5)
    for name in ("max_epochs", "warm_up_epochs", "batch_size", "n_iter_no_change"):
        check_number(getattr(classifier, name), name, 1, integer=True, optional="epochs" in name)
    for name in ("early_stopping", "balanced_batches"):
        check_flag(getattr(classifier, name), name)
    if classifier.mixed_precision is not None:
        check_flag(classifier.mixed_precision, "mixed_precision")
    check_runtime(classifier.n_jobs, classifier.verbose)


def check_input(X: Any, classifier: Any, reset: bool) -> Any:
    """A Dataset's items are checked as they are read. Backbones that take no images get rows."""
    backbone = classifier.backbone
    if is_dataset(X):
        if not hasattr(X, "__len__") or is_iterable_dataset(X) or not len(X):
            raise ValueError("A Dataset must have a length above 0, and items that can be indexed.")
        if is_scikit(backbone) or hasattr(classifier, "coef_"):
            raise ValueError("Only a torch backbone takes a Dataset. Pass an array.")
        return X
    X = check_features(X, classifier, reset=reset, nd=True, in_place=True)
    flatten = X.ndim > 2 and (is_scikit(backbone) or isinstance(backbone, str))
    return X.reshape(len(X), -1) if flatten else X


def is_iterable_dataset(X: Any) -> bool:
    from torch.utils.data import IterableDataset

    return isinstance(X, IterableDataset)


def dataset_labels(X: Any) -> Any:
    """The second element of each item."""
    first = X[0]
    if not isinstance(first, tuple | list) or len(first) < 2:
        raise ValueError("Pass y, or a Dataset whose items are (input, label).")
    return [X[index][1] for index in range(len(X))]
