"""What the transition estimators have in common."""

from abc import ABCMeta, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._neighbors.duplicates import hash_rows
from .._neighbors.order import SampleOrder, order_samples
from .._neighbors.precomputed import check_graph, graph_row_keys
from .._neighbors.projection import is_wide_sparse
from .._neighbors.search import ALGORITHMS, work_device
from .._noise_model.bounds import noise_rate_range
from .._noise_model.diagnostics import is_informative, unreliability_message
from .._utils.arrays import is_dask, is_sparse, to_host, values_per_row
from .._utils.devices import check_device, present_device
from .._utils.execution import ExecutionContext, current_context, execution_context
from .._utils.memory import require_memory
from .._utils.messages import warn_caller
from .._utils.persistence import StoredEstimator
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RandomState
from .._utils.validation.features import check_dask_features, check_features
from .._utils.validation.labels import check_class_count, encode_ids, encode_labels
from .._utils.validation.parameters import check_flag, check_option, check_runtime
from ..exceptions import UnreliableEstimateWarning
from .dask_driver import hash_dask_rows
from .estimate import Estimate
from .protocol import TrainingRows


@dataclass(frozen=True)
class FitResult:
    """What a fit knows of its training rows, and does not store."""

    X: Matrix  # validated
    order: SampleOrder
    estimate: Estimate
    # (n, m), in the sample order: T(x_i)[c, label_i], if the fit has computed that.
    local_columns: FloatArray | None = None

    def left_out(self) -> IntArray:
        """Return, in the order of X, the reference row that holds each row's own label."""
        order = self.order.select(slice(None), self.estimate.n_reference)
        return order.restore(order.left_out)


class BaseTransitionEstimator(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """Validation, the fitted attributes, ``transform``, and the hooks of ``protocol``."""

    # One act of labelling is a fact about the data, so it is routed here without being asked for.
    __metadata_request__fit: ClassVar = {"label_groups": True}

    metric: str
    algorithm: str
    device: Any
    unlabeled: Any
    passthrough: bool
    n_jobs: int | None
    random_state: RandomState
    verbose: int
    # The fitted T(x) as a dict of arrays, or None if T is constant. Pickles hold it by this name.
    _field: Any

    @abstractmethod
    def _fit(
        self, X: ArrayLike, y: ArrayLike, label_groups: ArrayLike, *, cross_fit: bool = False
    ) -> FitResult:
        """Fit, and set ``_field``. ``cross_fit`` means that rows will be left out of T(x)."""

    @abstractmethod
    def _predict_matrices(self, X: Matrix, left_out: IntArray | None = None) -> FloatArray:
        """Return the (n, K, K) matrices of validated rows, each made without a reference row."""

    @abstractmethod
    def _require_fit_memory(
        self, n_rows: int, n_features: int, n_classes: int, device: str | None
    ) -> None:
        """Refuse a fit that would not fit in memory, with per-row work on ``device``."""

    def _require_dask_memory(self, X: ArrayLike, n_classes: int) -> None:
        raise ValueError("Only HOCTransitionEstimator takes a Dask array. Fit on a sample.")

    def _check_parameters(self) -> None:
        check_option(self.algorithm, "algorithm", ALGORITHMS)
        check_flag(self.passthrough, "passthrough")
        check_runtime(self.n_jobs, self.verbose)

    def _fit_context(self, X: ArrayLike) -> AbstractContextManager[ExecutionContext]:
        device = work_device(self.algorithm, check_device(self.device, X))
        return execution_context(self.n_jobs, self.verbose, device)

    def _predict_context(self, X: Matrix) -> AbstractContextManager[ExecutionContext]:
        device = work_device("auto", check_device(present_device(self.device), X))
        return execution_context(self.n_jobs, device=device)

    def _encode_labels(
        self, y: ArrayLike, n_rows: int | None = None
    ) -> tuple[np.ndarray, IntArray]:
        markers = () if self.unlabeled is None else self.unlabeled
        classes, labels = encode_labels(y, n_rows, unlabeled=markers)
        check_class_count(classes, labels)
        return classes, labels

    def _validate_and_order(
        self, X: ArrayLike, y: ArrayLike, label_groups: ArrayLike, rng: np.random.Generator
    ) -> tuple[Matrix, SampleOrder]:
        """Validate the data, set ``classes_``, and choose the group representatives."""
        device, is_graph = current_context().device, self.metric == "precomputed"
        if is_dask(X):
            X = check_dask_features(X, self)
        else:
            X = check_features(X, self, keep_device=device is not None and not is_graph)
        n_rows = X.shape[0]
        self.classes_, labels = self._encode_labels(y, n_rows)
        n_classes = len(self.classes_)
        groups = None
        if label_groups is not None:
            groups = encode_ids(label_groups, "label_groups", n_rows)[1]

        if is_dask(X):
            self._require_dask_memory(X, n_classes)
        else:
            width = values_per_row(X) if is_wide_sparse(X) else X.shape[1]
            self._require_fit_memory(n_rows, width, n_classes, device)

        if is_graph:
            check_graph(X)
            row_keys = graph_row_keys(X)
        else:
            row_keys = hash_dask_rows(X) if is_dask(X) else hash_rows(X)
        return X, order_samples(labels, n_classes, row_keys, groups, rng)

    def _set_attributes(self, estimate: Estimate, order: SampleOrder) -> None:
        """Set the attributes that every estimator has, all from one posterior."""
        labels, posterior = order.representative_labels, estimate.posterior
        transition, prior = estimate.transition_and_prior(labels)
        self.transition_matrix_ = transition
        self.class_prior_ = prior
        self.noise_rate_ = float(np.clip(1 - prior @ np.diag(transition), 0, 1))
        self.noise_rate_range_ = (0.0, 1.0)
        if is_informative(estimate.signal):
            self.noise_rate_range_ = noise_rate_range(
                estimate.bounds, self.noise_rate_, estimate.n_reference
            )

        error_proba = order.restore(posterior.error_proba(order.labels))
        issues = np.flatnonzero(error_proba > 0.5)
        self.label_error_proba_ = error_proba
        self.label_issues_ = issues[np.argsort(-error_proba[issues], kind="stable")]
        self.suggested_labels_ = self.classes_[order.restore(posterior.likeliest_classes())]

        message = unreliability_message(
            transition, self.classes_, labels, estimate.signal, posterior[: len(labels)]
        )
        if message:
            warn_caller(message, UnreliableEstimateWarning)

    def __noisyt_fit__(
        self, X: ArrayLike, y: ArrayLike, label_groups: ArrayLike = None
    ) -> TrainingRows:
        result = self._fit(X, y, label_groups, cross_fit=True)
        order = result.order
        posterior = result.estimate.posterior[order.positions()]
        candidates = posterior.candidates
        rows = TrainingRows(
            class_proba=candidates.to_matrix(posterior.class_proba),
            posterior=candidates.to_matrix(posterior.proba),
        )
        if self._field is not None:
            X, left_out = result.X, result.left_out()
            rows["matrices"] = lambda indices: self._predict_matrices(X[indices], left_out[indices])
        if result.local_columns is not None:
            by_label = self.transition_matrix_.T.astype(np.float32)
            columns = candidates.take_rows(by_label, order.restore(order.labels))
            offsets = order.restore(result.local_columns) - columns
            rows["column_offsets"] = candidates.to_matrix(offsets)
        return rows

    def __noisyt_is_local__(self) -> bool:
        return self._field is not None

    def __noisyt_check_fit__(
        self, n_samples: int, n_features: int, n_classes: int, device: str
    ) -> None:
        self._check_parameters()
        device = device if self.device == "auto" else check_device(self.device)
        self._require_fit_memory(n_samples, n_features, n_classes, device)

    def _fit_transform(
        self, X: ArrayLike, y: ArrayLike, label_groups: ArrayLike, **fit_params: ArrayLike
    ) -> Any:
        classes, labels = self._encode_labels(y)
        self._require_output_memory(len(labels), len(classes))
        result = self._fit(X, y, label_groups, cross_fit=True, **fit_params)
        return self._flatten(result.X, self._predict_matrices(result.X, result.left_out()))

    def _check_new_rows(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self, "transition_matrix_")
        X = check_features(X, self, reset=False, keep_device=True)
        self._require_output_memory(X.shape[0], len(self.classes_))
        return X

    def _require_output_memory(self, n_rows: int, n_classes: int) -> None:
        require_memory(
            (24 if self.passthrough else 12) * n_rows * n_classes**2,
            f"A matrix for each of {n_rows:,} rows",
            "Call predict_transition or transform on batches of rows, such as X[:1000].",
        )

    def predict_transition(self, X: ArrayLike) -> np.ndarray:
        """Return the transition matrix of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows may be new, or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes, n_classes)
            ``[n, i, j]`` is the chance that row n gets label j if its true class is i.
        """
        return self._predict_matrices(self._check_new_rows(X))

    def transform(self, X: ArrayLike) -> Any:
        """Return each row's transition matrix, flattened.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows may be new, or from the training set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            With ``passthrough=True``, X comes in front, and sparse X gives a sparse result.
        """
        X = self._check_new_rows(X)
        return self._flatten(X, self._predict_matrices(X))

    def _flatten(self, X: Matrix, matrices: FloatArray) -> Matrix:
        columns = matrices.reshape(len(matrices), -1)
        if not self.passthrough:
            return columns
        if is_sparse(X):
            return sp.hstack([X, columns], format="csr")
        return np.hstack([to_host(X), columns])

    def get_feature_names_out(self, input_features: ArrayLike = None) -> np.ndarray:
        """Name the columns of :meth:`transform`, as in ``T[cat->dog]``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns are taken from here if they were not seen in ``fit``.

        Returns
        -------
        ndarray of str
            There is one name for each column of the output.
        """
        check_is_fitted(self, "transition_matrix_")
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [f"T[{true}->{given}]" for true in self.classes_ for given in self.classes_]
        return np.array([*(inputs if self.passthrough else ()), *names], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
