"""Fitting the user's scikit-learn classifier, which sees the classes numbered from 0."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._inputs.labels import check_class_weight, positions_in
from .._utils.arrays import count_rows, is_sparse, select_rows, to_host
from .._utils.cloning import clone_model
from .._utils.typing import ArrayLike, FloatArray, IntArray
from .cross_fitting import FoldModel, fit_fold

_CLASS_WEIGHTS = ("class_weight", "class_weights")  # the second is CatBoost's
_VALIDATION_LABELS = ("y_val", "eval_y")  # scikit-learn's and LightGBM's, besides "eval_set"


def _own_name(name: str) -> str:
    """Strip the steps from a name such as ``"step__eval_set"``."""
    return name.rpartition("__")[2]


def _is_per_row(name: str, value: Any, n_rows: int) -> bool:
    """Judge by the length, as scikit-learn does. A validation set may have that length too."""
    if {"eval", "val"} & set(_own_name(name).split("_")):
        return False
    is_array = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return is_array and count_rows(value) == n_rows


def _select_params(params: Mapping[str, Any], rows: IntArray, n_rows: int) -> dict[str, Any]:
    return {
        name: select_rows(value, rows) if _is_per_row(name, value, n_rows) else value
        for name, value in params.items()
    }


@dataclass(frozen=True)
class UserModel:
    """A model and the arguments of its ``fit``, both of which name classes by the user's labels."""

    model: BaseEstimator
    classes: np.ndarray
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    tag: int | None = None  # the column of an indicator matrix that it learns

    def seeded(self, seed: int) -> Self:
        return replace(self, seed=seed)

    def for_tag(self, tag: int) -> Self:
        return replace(self, classes=np.arange(2), tag=tag)

    def for_rows(self, rows: IntArray, n_rows: int) -> Self:
        return replace(self, fit_params=_select_params(self.fit_params, rows, n_rows))

    def check(self) -> None:
        """Raise now for a label that the settings or the arguments name, and the rows lack."""
        every_class = np.arange(len(self.classes))
        self._clone(every_class)
        self._recoded_params(every_class)

    def fit_fold(self, X: ArrayLike, labels: IntArray, rows: IntArray) -> FoldModel:
        """As ``cross_fitting.fit_fold``."""
        present = np.unique(labels[rows])
        part = self.for_rows(rows, len(labels))
        return fit_fold(lambda X, codes: part.fit(X, codes, present), X, labels, rows)

    def fit(
        self,
        X: ArrayLike,
        codes: IntArray,
        present: IntArray,
        repeats: tuple[IntArray, IntArray, FloatArray] | None = None,
    ) -> BaseEstimator:
        """Return a fitted clone. Its class i is ``classes[present[i]]``.

        A Pipeline's transformers get X and ``codes``. So does the classifier, unless ``repeats``
        has the rows, the codes and the weights of other examples.
        """
        model, params = self._clone(present), self._recoded_params(present)
        # With routing on, a meta-estimator would refuse weights that the user never asked for.
        with config_context(enable_metadata_routing=False):
            classifier, X, params = _fit_transformers(model, X, codes, params)
            if repeats is not None:
                n_rows = len(codes)
                rows, codes, weights = repeats
                if len(rows) > n_rows:
                    X, params = select_rows(X, rows), _select_params(params, rows, n_rows)
                params["sample_weight"] = weights
            classifier.fit(X, codes, **params)
        return model

    def _clone(self, present: IntArray) -> BaseEstimator:
        """Seed each ``random_state`` that is None, and key class weights by the codes."""
        model, changes = clone_model(self.model), dict[str, Any]()
        for name, value in model.get_params().items():
            if _own_name(name) == "random_state" and value is None:
                changes[name] = self.seed
            elif _own_name(name) in _CLASS_WEIGHTS and isinstance(value, Mapping):
                weights = check_class_weight(value, self.classes)
                assert weights is not None
                changes[name] = dict(enumerate(weights[present].tolist()))
        if changes:
            model.set_params(**changes)
        return model

    def _recoded_params(self, present: IntArray) -> dict[str, Any]:
        """Number the labels of validation sets as those of the training rows are."""

        def recode(y: ArrayLike) -> IntArray:
            labels = np.asarray(to_host(y))
            labels = labels.ravel() if self.tag is None else labels[:, self.tag]
            return positions_in(self.classes[present], labels, "the training rows' classes")

        def recode_pair(pair: Any) -> tuple[ArrayLike, IntArray]:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"eval_set must hold pairs (X, y); got {pair!r:.60}.")
            return pair[0], recode(pair[1])

        params = dict(self.fit_params)
        for name, value in params.items():
            if value is None:
                continue
            if _own_name(name) == "eval_set":
                is_list = isinstance(value, list)
                params[name] = list(map(recode_pair, value)) if is_list else recode_pair(value)
            elif _own_name(name) in _VALIDATION_LABELS:
                are_several = isinstance(value, tuple)
                params[name] = tuple(map(recode, value)) if are_several else recode(value)
        return params


def _fit_transformers(
    model: BaseEstimator, X: ArrayLike, codes: IntArray, params: dict[str, Any]
) -> tuple[BaseEstimator, ArrayLike, dict[str, Any]]:
    """Fit a Pipeline up to its last step. Return that step, its input and its arguments."""
    # A subclass of Pipeline, such as imbalanced-learn's, may change the rows between its steps.
    if type(model) is not Pipeline:
        return model, X, params
    prefix = f"{model.steps[-1][0]}__"
    others = {name: params[name] for name in params if "__" in name and not name.startswith(prefix)}
    params = {name.removeprefix(prefix): params[name] for name in params if name not in others}
    if len(model) > 1:
        transformers = model[:-1]
        X = transformers.fit_transform(X, codes, **others)
        model.steps[:-1] = transformers.steps  # which are clones if there is a memory
        for name in set(model.transform_input or ()) & set(params):
            params[name] = transformers.transform(params[name])
    elif others:
        raise TypeError(f"The Pipeline has no step for the arguments {list(others)}.")
    return _fit_transformers(model[-1], X.tocsr() if is_sparse(X) else X, codes, params)
