"""The forms that ``transition`` takes, and the noise of the training rows under each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._algebra import normalise_rows, to_dense
from .._backend import to_host
from .._base import TransitionEstimator
from .._checks.arrays import first_few, is_dataset
from .._checks.labels import positions_in
from .._checks.matrices import check_transition_matrix, matrix_labels, matrix_positions
from .._hoc_estimator import HOCTransitionEstimator
from .._manifold_estimator import ManifoldTransitionEstimator
from .._parallel import row_blocks
from .._row_noise import RowNoise

_USE_PASSTHROUGH = (
    "X holds nothing but transition matrices, so there are no features to learn from. Give the "
    "transition estimator before this step passthrough=True, and this one transition='precomputed'."
)


def _restrict(matrices: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Keep the rows and columns of the classes that y has, in their order."""
    return normalise_rows(matrices[..., positions[:, None], positions] + 1e-12)


def varies(estimator: Any) -> bool:
    """Whether a fitted estimator has a matrix for each row."""
    return hasattr(estimator, "predict_transition") and getattr(estimator, "_field", 1) is not None


def predict_matrices(estimator: Any, features: Any, classes: np.ndarray) -> np.ndarray:
    positions = positions_in(estimator.classes_, classes, "the transition estimator's classes_")
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    features = features if isinstance(inner, TransitionEstimator) else to_host(features)
    return _restrict(estimator.predict_transition(features), positions)


def _as_matrices(columns: Any, n_classes: int) -> np.ndarray:
    return np.array(to_dense(to_host(columns)), dtype=float).reshape(-1, n_classes, n_classes)


def _are_stochastic(matrices: np.ndarray) -> np.ndarray:
    return ((matrices >= 0).all(axis=2) & (abs(matrices.sum(axis=2) - 1) < 0.02)).all(axis=1)


def refuse_bare_matrices(X: Any, names: Any, n_classes: int) -> None:
    """Notice a transition estimator's output, but not features that happen to sum to 1."""
    if is_dataset(X) or X.shape[1:] != (n_classes**2,):
        return
    matrices = _as_matrices(X[:20], n_classes)
    named = names is not None and all(name.startswith("T[") for name in names)
    dominant = np.diagonal(matrices.mean(axis=0)) >= matrices.mean(axis=0).max(axis=1)
    steady = (matrices.std(axis=0) < 0.2).all() and len(matrices) > 1 and ((matrices % 1) > 0).any()
    if named or (_are_stochastic(matrices).all() and dominant.all() and steady):
        raise ValueError(_USE_PASSTHROUGH)


def split_precomputed(X: Any, n_classes: int) -> tuple[Any, Any]:
    """Return the features, and a function from rows to the matrices in X's last columns."""
    n_columns = n_classes**2
    if not is_dataset(X) and X.shape[1:] == (n_columns,):
        raise ValueError(_USE_PASSTHROUGH)
    advice = (
        f"transition='precomputed' reads a {n_classes} x {n_classes} matrix from each row's last "
        f"{n_columns} columns, as a transition estimator with passthrough=True writes it, but "
    )
    if is_dataset(X) or X.ndim != 2 or X.shape[1] < n_columns:
        raise ValueError(advice + "X is not a table that wide.")
    columns = X[:, -n_columns:]
    for block in row_blocks(X.shape[0], n_columns):
        if len(bad := np.flatnonzero(~_are_stochastic(_as_matrices(columns[block], n_classes)))):
            raise ValueError(advice + f"rows {first_few(bad + block.start)} have none there.")
    return X[:, :-n_columns], lambda rows: normalise_rows(_as_matrices(columns[rows], n_classes))


@dataclass
class NoiseSource:
    """Gives the training rows' noise, from features where it has to be estimated."""

    classes: np.ndarray
    labels: np.ndarray
    label_groups: Any
    runtime: dict[str, Any]  # the classifier's device, n_jobs and verbose, and a seed
    template: Any = None  # an unfitted estimator, or None for the default
    fixed: RowNoise | None = None
    fitted: Any = None
    may_be_local: bool = True  # of the default estimator

    @property
    def can_learn_head(self) -> bool:
        return self.fixed is None and isinstance(self.template, ManifoldTransitionEstimator | None)

    def estimator(self, local: bool) -> Any:
        """Return the user's estimator, with the classifier's runtime wherever it leaves that open.

        ``local`` chooses for the default estimator.
        """
        if self.template is None:
            return HOCTransitionEstimator(local=local and self.may_be_local, **self.runtime)
        estimator = clone(self.template)
        unset: dict[str, Any] = {"random_state": None}
        if isinstance(estimator, TransitionEstimator):
            unset |= {"n_jobs": None, "device": "auto"}
        given = estimator.get_params(deep=False)
        left_open = [name for name, default in unset.items() if given.get(name, 0) == default]
        return estimator.set_params(**{name: self.runtime[name] for name in left_open})

    def _fit(self, estimator: Any, features: Any) -> RowNoise:
        self.fitted = estimator
        y = self.classes[self.labels]
        if isinstance(estimator, TransitionEstimator):
            noise = estimator._fit_row_noise(features, y, self.label_groups)
            positions_in(estimator.classes_, self.classes, "the transition estimator's classes_")
            return noise
        groups = {} if self.label_groups is None else {"label_groups": self.label_groups}
        return self.read(estimator.fit(to_host(features), y, **groups), features)

    def read(self, estimator: Any, features: Any) -> RowNoise:
        """Ask a fitted estimator; without features, for its global matrix alone."""
        if not hasattr(estimator, "transition_matrix_"):
            raise ValueError(
                f"transition has no transition_matrix_ once fitted: {estimator!r:.80}."
            )
        T = check_transition_matrix(estimator.transition_matrix_)
        T = _restrict(
            T, matrix_positions(len(T), getattr(estimator, "classes_", None), self.classes)
        )
        if features is None or not varies(estimator):
            return RowNoise(T, self.labels)
        return RowNoise.from_matrices(
            T, self.labels, lambda rows: predict_matrices(estimator, features[rows], self.classes)
        )

    def estimate(self, features: Any, local: bool) -> RowNoise:
        return self._fit(self.estimator(local), features) if self.fixed is None else self.fixed

    def estimate_global(self, features: Any) -> RowNoise:
        """One matrix for all rows: by the user's HOC settings, or else by the default's."""
        if self.fixed is not None:
            return RowNoise(self.fixed.T, self.labels)
        if isinstance(self.template, HOCTransitionEstimator):
            return self._fit(self.estimator(local=False).set_params(local=False), features)
        return self._fit(HOCTransitionEstimator(**self.runtime), features)

    def with_posterior(self, noise: RowNoise, features: Any) -> RowNoise:
        """Add class probabilities to a noise model that came without any."""
        if noise.posterior is not None:
            return noise
        class_proba = replace(self, fixed=None).estimate_global(features).class_proba
        posterior = normalise_rows(to_dense(class_proba) * noise.columns(slice(None)) + 1e-30)
        return replace(noise, class_proba=class_proba, posterior=posterior)


def resolve(source: NoiseSource, transition: Any, order: Any, X: Any, flat: bool) -> Any:
    """Fill in ``source`` from the parameter, and return X without any precomputed columns."""
    classes, labels = source.classes, source.labels
    if isinstance(transition, str):
        if transition != "precomputed":
            raise ValueError(
                "transition must be None, an estimator, a matrix or 'precomputed'; "
                f"got {transition!r}."
            )
        X, matrices = split_precomputed(X, len(classes))
        sample = np.arange(0, len(labels), max(1, len(labels) * len(classes) ** 2 // 2**22))
        source.fixed = RowNoise.from_matrices(matrices(sample).mean(axis=0), labels, matrices)
    elif isinstance(transition, FrozenEstimator):
        source.fixed, source.fitted = source.read(transition, X if flat else None), transition
    elif transition is None or hasattr(transition, "fit"):
        source.template = transition
    else:
        T, order = check_transition_matrix(transition), matrix_labels(transition, order)
        source.fixed = RowNoise(_restrict(T, matrix_positions(len(T), order, classes)), labels)
    return X


def true_shares(label_shares: np.ndarray, T: np.ndarray) -> np.ndarray:
    """The shares of the true classes that best explain those of the labels."""
    shares = np.full(len(T), 1 / len(T))
    for _ in range(200):
        shares *= T @ (label_shares / (shares @ T + 1e-12))
    return np.maximum(shares, 0.02 * label_shares + 1e-12)


def row_matrices(classifier: Any, X: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a function from rows to a fitted classifier's T(x), or None if its T is constant."""
    model, estimator = classifier._model, classifier.transition_estimator_
    features = X.__getitem__
    if model.get("head") or model.get("feature_weights"):
        from .prediction import joint_matrices, noise_features

        features = noise_features(classifier, X)
        if model["head"]:
            return lambda rows: joint_matrices(model["head"], features(rows))
    if not varies(estimator):
        return None
    return lambda rows: predict_matrices(estimator, features(rows), classifier.classes_)
