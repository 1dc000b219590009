"""Where the training rows' noise comes from: it is either given, or estimated in the fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from .._inputs.matrices import check_transition_matrix, matrix_labels, matrix_positions
from .._model.row_noise import RowNoise
from .._transition.base import BaseTransitionEstimator
from .._transition.hoc import HOCTransitionEstimator
from .._transition.manifold.estimator import ManifoldTransitionEstimator
from .._utils.typing import ArrayLike, IntArray, Matrix, RowFunction
from .adapter import fit_noise, has_hook, read_noise, restrict
from .inputs import ClassifierInput
from .labels import TrainingLabels

_LOCAL_SETTINGS = ("local", "local_size", "n_local_sets", "zeta")


def is_default_method(transition: object) -> bool:
    """Whether ``transition`` estimates the noise as ``HOCTransitionEstimator()`` does."""
    return transition is None or (
        isinstance(transition, HOCTransitionEstimator) and transition.refine
    )


@dataclass(frozen=True)
class FixedNoise:
    """A matrix, precomputed matrices, or what a frozen estimator says."""

    is_fixed: ClassVar = True
    noise: RowNoise

    def estimate(self, features: "Matrix | None", prefer_local: bool) -> RowNoise:
        return self.noise

    def estimate_global(self, features: "Matrix | None") -> RowNoise:
        return self.noise.global_only()


@dataclass(frozen=True)
class EstimatedNoise:
    """Fits a new estimator for each estimate."""

    is_fixed: ClassVar = False
    template: BaseEstimator | None  # the user's unfitted estimator, or None for the default
    targets: TrainingLabels
    fit_params: dict[str, ArrayLike]
    runtime: dict[str, Any]  # the classifier's device, n_jobs and verbose, and a random_state
    allow_local: bool  # whether the default method may have a matrix for each row
    inputs: ClassifierInput
    class_model: Any  # a scikit-learn backbone, which gives class scores too; or "auto"
    backbone_params: dict[str, Any]  # for that backbone's own ``fit``

    def with_seed(self, seed: int) -> Self:
        return replace(self, runtime={**self.runtime, "random_state": seed})

    def estimate(self, features: "Matrix | None", prefer_local: bool) -> RowNoise:
        return self._fit(self._make_estimator(prefer_local), features)

    def estimate_global(self, features: "Matrix | None") -> RowNoise:
        """Use the user's HOC settings, or else the default's."""
        is_hoc = isinstance(self.template, HOCTransitionEstimator)
        estimator = self._with_runtime(self.template if is_hoc else HOCTransitionEstimator())
        defaults = HOCTransitionEstimator().get_params()
        estimator.set_params(**{name: defaults[name] for name in _LOCAL_SETTINGS})
        return self._fit(estimator, features)

    def check_fit(self, n_features: int, device: str) -> None:
        """Raise now what an estimate on such features would raise later, if the estimator can."""
        estimator = self._make_estimator(prefer_local=True)
        if has_hook(estimator, "__noisyt_check_fit__"):
            n_rows, n_classes = len(self.targets.labels), len(self.targets.classes)
            estimator.__noisyt_check_fit__(n_rows, n_features, n_classes, device)

    def manifold_estimator(self) -> ManifoldTransitionEstimator | None:
        """Return what sets up a transition head, unless the user chose another kind of T(x)."""
        template = ManifoldTransitionEstimator() if self.template is None else self.template
        return template if isinstance(template, ManifoldTransitionEstimator) else None

    def _make_estimator(self, prefer_local: bool) -> BaseEstimator:
        """The recipe may ask the default method for a matrix for each row."""
        template = HOCTransitionEstimator() if self.template is None else self.template
        estimator = self._with_runtime(template)
        if prefer_local and self.allow_local and is_default_method(template):
            estimator.set_params(local=True)
        return estimator

    def _with_runtime(self, template: BaseEstimator) -> BaseEstimator:
        """Return a clone that has the classifier's settings where it has none of its own."""
        estimator = clone(template)
        open_values: dict[str, Any] = {"random_state": None}
        if has_hook(estimator, "__noisyt_fit__"):
            open_values |= {"n_jobs": None, "device": "auto"}
        params = estimator.get_params(deep=False)
        if isinstance(estimator, BaseTransitionEstimator):
            open_values["verbose"] = 0
            if params.get("refine", True):
                open_values["class_model"] = "auto"
        left_open = [name for name in open_values if params.get(name, ...) == open_values[name]]
        settings = self.runtime | {"class_model": self.class_model}
        return estimator.set_params(**{name: settings[name] for name in left_open})

    def _fit(self, estimator: BaseEstimator, features: "Matrix | None") -> RowNoise:
        if features is self.inputs.features:  # and not a network's
            features = self.inputs.for_estimator(estimator)
        if self.targets.has_unlabeled and isinstance(estimator, BaseTransitionEstimator):
            markers = () if estimator.unlabeled is None else estimator.unlabeled
            estimator.set_params(unlabeled=[None, *(one for one in markers if one is not None)])
        with self._passing_backbone_params(estimator):
            noise = fit_noise(estimator, features, self.targets, self.fit_params)
        return replace(noise, is_verified=self.targets.is_verified)

    @contextmanager
    def _passing_backbone_params(self, estimator: BaseEstimator) -> Iterator[None]:
        """They may hold data, so the estimator has them only while it is fitted."""
        if self.backbone_params and getattr(estimator, "class_model", None) is self.class_model:
            estimator._class_model_params = self.backbone_params
        try:
            yield
        finally:
            vars(estimator).pop("_class_model_params", None)


def given_noise(
    transition: Any,
    matrix_order: ArrayLike,
    precomputed: RowFunction | None,
    inputs: ClassifierInput | None,
    classes: np.ndarray,
    labels: IntArray,
) -> RowNoise | None:
    """Return the noise that ``transition`` gives, or None if it is to be estimated.

    ``inputs`` is None if only a network can read X.
    """
    if precomputed is not None:
        step = max(1, len(labels) * len(classes) ** 2 // 2**22)
        mean = precomputed(np.arange(0, len(labels), step)).mean(axis=0)
        return RowNoise(mean, labels).with_matrices(precomputed)
    if isinstance(transition, FrozenEstimator):
        X = None if inputs is None else inputs.for_estimator(transition)
        return read_noise(transition, X, classes, labels)
    if transition is None or hasattr(transition, "fit"):
        return None
    matrix = check_transition_matrix(transition)
    positions = matrix_positions(len(matrix), matrix_labels(transition, matrix_order), classes)
    return RowNoise(restrict(matrix, positions), labels)
