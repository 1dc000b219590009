"""What the transition estimators have in common."""

from abc import ABCMeta, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from .._estimate.inputs import (
    PLAIN_INPUT,
    InputModel,
    Inputs,
    check_class_model,
    find_key_columns,
    is_model,
)
from .._estimate.refined import ScoreSettings
from .._estimate.training_set import FitParams, FitResult, TrainingSet, make_training_set
from .._features.order import NO_INDEX
from .._features.projection import is_wide_sparse
from .._features.search import ALGORITHMS, work_device
from .._inputs.encoding import (
    PLAIN_ARRAY,
    Encoding,
    casts_to_float,
    encode,
    fit_encoding,
    is_plain,
)
from .._inputs.features import check_dask_features, check_features
from .._inputs.labels import (
    check_class_count,
    encode_ids,
    encode_labels,
    recode,
)
from .._inputs.matrices import check_class_proba
from .._inputs.parameters import (
    check_flag,
    check_number,
    check_option,
    check_runtime,
    make_rng,
)
from .._inputs.tables import append_columns
from .._inputs.verified import Review, add_verified, warn_if_reordered
from .._model.issues import find_issues
from .._model.posterior import ClassPosterior
from .._scores.reference import default_reference_size
from .._utils.arrays import count_rows, is_dask, is_sparse, to_host, values_per_row
from .._utils.devices import check_device, present_device
from .._utils.execution import ExecutionContext, current_context, execution_context
from .._utils.memory import require_memory
from .._utils.messages import warn_caller
from .._utils.persistence import StoredEstimator
from .._utils.threads import native_threads
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RandomState
from ..exceptions import UnreliableEstimateWarning
from .estimate import noise_rate
from .fields import Field
from .new_rows import ErrorModel, find_training_rows, make_error_model, predict_posterior
from .protocol import TrainingRows
from .reliability import find_doubts
from .review import NO_REVIEW, ReviewState, draw_round, review_state
from .verified import column_offsets, correct_matrices, correct_new_rows


class BaseTransitionEstimator(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """Validation, the fitted attributes, ``transform``, and the hooks of ``protocol``."""

    # These are facts about the data, so they are routed here without being asked for.
    __metadata_request__fit: ClassVar = dict.fromkeys(FitParams._fields, True)

    metric: str
    algorithm: str
    device: Any
    unlabeled: Any
    passthrough: bool
    n_jobs: int | None
    random_state: RandomState
    verbose: int
    class_model: Any
    issue_threshold: float | str
    # The fitted T(x) as a dict of arrays, or None if T is constant. Pickles hold it by this name.
    _field: Any
    # And these two, unless they are from before ``predict_label_errors`` existed.
    _input_model: InputModel = PLAIN_INPUT
    _error_model: ErrorModel | None = None
    _review_state: ReviewState = NO_REVIEW  # as in pickles from before ``sample_for_review``

    @abstractmethod
    def _fit(
        self, X: ArrayLike, y: ArrayLike, params: FitParams, *, cross_fit: bool = False
    ) -> FitResult:
        """Fit, and set ``_field``. ``cross_fit`` means that rows will be left out of T(x)."""

    @abstractmethod
    def _using_field(self, X: Matrix) -> AbstractContextManager[Field]:
        """Give ``_field`` its methods, with the threads and the device on which to read X."""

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
        check_class_model(self.class_model)
        if not (isinstance(self.issue_threshold, str) and self.issue_threshold == "auto"):
            check_number(self.issue_threshold, "issue_threshold, unless it is 'auto',", 0, 1)

    def _reference_size(self, n_classes: int) -> int:
        return default_reference_size(n_classes)

    def _uses_class_model(self) -> bool:
        return is_model(self.class_model)

    def _score_settings(self) -> ScoreSettings:
        has_features = self._input_model["encoding"]["has_features"]
        try_models = has_features and self.class_model is not None
        return ScoreSettings(self.metric, self.algorithm, try_models)

    def _fit_context(self, X: ArrayLike) -> AbstractContextManager[ExecutionContext]:
        device = work_device(self.algorithm, check_device(self.device, X))
        return execution_context(self.n_jobs, self.verbose, device)

    def _predict_context(self, X: Matrix) -> AbstractContextManager[ExecutionContext]:
        device = work_device("auto", check_device(present_device(self.device), X))
        return execution_context(self.n_jobs, device=device)

    def _unlabeled_markers(self) -> Any:
        return () if self.unlabeled is None else self.unlabeled

    def _encode_labels(
        self, y: ArrayLike, params: FitParams, n_rows: int | None = None
    ) -> tuple[np.ndarray, IntArray, Review | None]:
        markers = self._unlabeled_markers()
        classes, labels = encode_labels(y, n_rows, unlabeled=markers)
        check_class_count(classes, labels)
        return add_verified(classes, labels, params.verified, params.review_proba, markers)

    def _encode_features(self, X: ArrayLike) -> tuple[Encoding, "Matrix | None"]:
        if X is None:
            return Encoding(columns=None, has_features=False), None
        if is_dask(X):
            if self._uses_class_model():
                raise ValueError(
                    "A class_model can't be fitted to a Dask array. Pass class_proba instead."
                )
            return PLAIN_ARRAY, check_dask_features(X, self)
        if self.metric == "precomputed":
            return PLAIN_ARRAY, check_features(X, self)
        keep_device = current_context().device is not None
        return fit_encoding(X, self, has_model=self._uses_class_model(), keep_device=keep_device)

    def _prepare_training_set(
        self, X: ArrayLike, y: ArrayLike, params: FitParams, rng: np.random.Generator
    ) -> TrainingSet:
        """Validate, set ``classes_``, choose the representatives, and cross-fit a class_model."""
        encoding, features = self._encode_features(X)
        if self.passthrough and features is None and encoding["columns"] is None:
            raise ValueError(
                "passthrough=True needs X to be a DataFrame, or to hold finite numbers."
            )
        self.classes_, labels, review = self._encode_labels(
            y, params, None if X is None else count_rows(X if features is None else features)
        )
        warn_if_reordered(y, params.verified)
        n_rows, n_classes = len(labels), len(self.classes_)
        groups = class_proba = None
        if params.label_groups is not None:
            groups = encode_ids(params.label_groups, "label_groups", n_rows)[1]
        if params.class_proba is not None:
            class_proba = check_class_proba(params.class_proba, self.classes_, n_rows, labels)
        self._require_memory_for(features, n_rows, n_classes)

        has_model = self._uses_class_model()
        key_columns = find_key_columns(X, encoding) if has_model else []
        with native_threads(self.n_jobs) if has_model else nullcontext():
            data = make_training_set(
                Inputs(X, features, class_proba, key_columns),
                labels,
                n_classes,
                groups,
                rng,
                is_graph=self.metric == "precomputed",
                class_model=self.class_model if has_model else None,
                reference_size=self._reference_size(n_classes),
            )
        self._input_model = InputModel(
            encoding=encoding,
            fold_models=data.fold_models,
            has_class_proba=class_proba is not None,
            key_columns=key_columns,
        )
        return replace(data, review=review)

    def _require_memory_for(self, features: "Matrix | None", n_rows: int, n_classes: int) -> None:
        if is_dask(features):
            self._require_dask_memory(features, n_classes)
            return
        width = n_classes
        if features is not None:
            width = values_per_row(features) if is_wide_sparse(features) else features.shape[1]
        self._require_fit_memory(n_rows, width, n_classes, current_context().device)

    def _set_attributes(self, result: FitResult) -> None:
        """Set the attributes that every estimator has, all from one posterior."""
        estimate, order = result.estimate, result.data.order
        self.transition_matrix_, self.class_prior_ = estimate.transition_and_prior(order)
        self.noise_rate_ = noise_rate(self.transition_matrix_, self.class_prior_)
        self.noise_rate_range_ = estimate.rate_range(order, self.noise_rate_)

        if isinstance(self.issue_threshold, str):
            threshold = estimate.best_threshold(order)
        else:
            threshold = float(self.issue_threshold)
        posterior, labels = estimate.posterior[order.positions()], order.restore(order.labels)
        issues = find_issues(posterior, labels, threshold)
        self.label_error_proba_ = issues.error_proba
        self.label_issues_ = issues.rows
        self.suggested_labels_ = self.classes_[issues.suggested_classes]
        self._error_model = make_error_model(result, threshold)
        self._review_state = review_state(order, estimate.verification)

        may_leak = self._input_model["has_class_proba"] and self._score_settings().try_models
        if message := find_doubts(result, self.transition_matrix_, self.classes_, may_leak):
            warn_caller(message, UnreliableEstimateWarning)

    def __noisyt_fit__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        label_groups: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
    ) -> TrainingRows:
        params = FitParams(label_groups, class_proba, verified, review_proba)
        result = self._fit(X, y, params, cross_fit=True)
        order = result.data.order
        posterior = result.estimate.posterior[order.positions()]
        candidates = posterior.candidates
        rows = TrainingRows(
            class_proba=candidates.to_matrix(posterior.class_proba),
            posterior=candidates.to_matrix(posterior.proba),
        )
        if self._field is not None:
            X, left_out = result.data.rows.X, result.left_out()
            rows["matrices"] = lambda indices: self._predict_matrices(X[indices], left_out[indices])
        if result.local_columns is not None:
            rows["column_offsets"] = column_offsets(result, self.transition_matrix_)
        return rows

    def __noisyt_is_local__(self) -> bool:
        return self._field is not None

    def __noisyt_check_fit__(
        self, n_samples: int, n_features: int, n_classes: int, device: str
    ) -> None:
        self._check_parameters()
        device = device if self.device == "auto" else check_device(self.device)
        self._require_fit_memory(n_samples, n_features, n_classes, device)

    def _predict_matrices(self, X: Matrix, left_out: IntArray | None = None) -> FloatArray:
        """Return the (n, K, K) matrices of validated rows."""
        if self._field is None:
            return np.tile(self.transition_matrix_, (X.shape[0], 1, 1))
        with self._using_field(X) as field:
            matrices = field.matrices(X, left_out)
        if self._error_model is None or "correction" not in self._error_model:
            return matrices
        return correct_matrices(self._error_model["correction"], matrices, self.transition_matrix_)

    def _has_plain_field(self) -> bool:
        """Whether ``predict_transition`` returns the matrices of ``_field`` as they are."""
        method = type(self).predict_transition
        is_corrected = "correction" in (self._error_model or {})
        is_overridden = method is not BaseTransitionEstimator.predict_transition
        return self._field is not None and not is_corrected and not is_overridden

    def _predict_training_columns(self, X: ArrayLike, labels: IntArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.training_columns(features, labels, self.transition_matrix_)

    def _predict_label_proba(self, X: ArrayLike, class_proba: FloatArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.label_proba(features, class_proba, self.transition_matrix_)

    def _fit_transform(
        self, X: ArrayLike, y: ArrayLike, params: FitParams, **more_params: ArrayLike
    ) -> Any:
        classes, labels, _ = self._encode_labels(y, params)
        self._require_output_memory(len(labels), len(classes))
        result = self._fit(X, y, params, cross_fit=True, **more_params)
        features = result.data.rows.X
        return self._flatten(X, features, self._predict_matrices(features, result.left_out()))

    def _read_new_rows(self, X: ArrayLike, *, keep_device: bool) -> Inputs:
        """Validate X as in the fit."""
        check_is_fitted(self, "transition_matrix_")
        encoding, fold_models = self._input_model["encoding"], self._input_model["fold_models"]
        if not (encoding["has_features"] or fold_models):
            if X is not None:
                raise ValueError("This estimator was fitted without X, so it can't read one.")
            return Inputs(None, None, None, [])
        if X is None:
            raise ValueError("X is None, but this estimator was fitted with one.")
        features = encode(X, self, encoding, keep_device=keep_device)
        return Inputs(X, features, None, self._input_model["key_columns"])

    def _new_features(self, X: ArrayLike) -> Matrix:
        """Return what T(x) reads."""
        inputs = self._read_new_rows(X, keep_device=True)
        if inputs.features is not None:
            return inputs.features
        if X is None:
            raise ValueError("Without X there is one matrix for all rows: transition_matrix_.")
        left_out = np.full(len(inputs), NO_INDEX)
        return inputs.to_rows(self._input_model["fold_models"], left_out, len(self.classes_)).X

    def sample_for_review(self, n: int, random_state: RandomState = None) -> Bunch:
        """Draw training rows for a person to check, with known chances.

        Doubtful rows are likelier to be drawn, but every row has a chance, and each class gets its
        share. To add a round, refit with the answers so far, and call this again.

        Parameters
        ----------
        n : int
            The number of rows. The manual says :doc:`how many to check </verified>`.
        random_state : int, Generator or RandomState, default=None
            This seeds the draw.

        Returns
        -------
        Bunch
            ``rows`` holds n distinct rows that are not yet verified, in a random order, so that a
            review may stop early. ``proba`` has the shape (n_samples,), and is to be passed to
            ``fit`` as ``review_proba``. It includes the earlier rounds and the hand-picked rows.
        """
        check_is_fitted(self, "transition_matrix_")
        check_number(n, "n", 1, integer=True)
        rng, state = make_rng(random_state), self._review_state
        rows, proba = draw_round(state, n, self.label_error_proba_, self.suggested_labels_, rng)
        return Bunch(rows=rows, proba=proba)

    def predict_label_errors(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sources: ArrayLike = None,
        class_proba: ArrayLike = None,
    ) -> Bunch:
        """Judge the labels of a new batch or of a test set, without refitting.

        The labels are taken to be corrupted as the training labels were. Each row is judged by
        itself. A row that equals a training row, label and all, is judged without that label.
        What verified rows have taught applies to all rows, but none is known as a fact here.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows, in the form that ``fit`` got. It is None if it was None there.
        y : array-like of shape (n_samples,)
            Their labels, each of which is one of ``classes_`` or of ``unlabeled``.
        sources : array-like of shape (n_samples,), default=None
            Each row's source, if ``fit`` got sources. A new one gets the global matrix.
        class_proba : array-like of shape (n_samples, n_classes), default=None
            It is required if ``fit`` got it, and should come from the same kind of model.

        Returns
        -------
        Bunch
            ``label_error_proba``, ``suggested_labels`` and ``label_issues`` mean what the fitted
            attributes of those names do. ``posterior`` has the shape (n_samples, n_classes), and
            holds the chance of each true class, given the row and its label.
        """
        inputs = self._read_new_rows(X, keep_device=False)
        error_model = self._check_error_model(sources, class_proba)
        n_classes = len(self.classes_)
        n_rows = None if X is None else len(inputs)
        given_classes, codes = encode_labels(y, n_rows, unlabeled=self._unlabeled_markers())
        labels = recode(codes, given_classes, self.classes_)
        if class_proba is not None:
            class_proba = check_class_proba(
                class_proba, self.classes_, len(labels), error_model["model"]["labels"]
            )
            inputs = replace(inputs, class_proba=class_proba)
        require_memory(
            8 * len(labels) * n_classes, f"A posterior for {len(labels):,} rows", "Pass batches."
        )

        with execution_context(self.n_jobs):
            left_out = find_training_rows(error_model, inputs.row_keys(), labels)
            rows = inputs.to_rows(self._input_model["fold_models"], left_out, n_classes)
            posterior = predict_posterior(error_model["model"], rows, labels, left_out, n_classes)
        if (transition := error_model["global_transition"]) is not None:
            with self._using_field(rows.X) as field:
                columns = field.columns(rows.X, labels, left_out, posterior.candidates)
            posterior = posterior.with_local_columns(columns, transition, labels)
        if sources is not None:
            posterior = self._with_sources(posterior, labels, sources)
        if "correction" in error_model:
            with execution_context(self.n_jobs):
                posterior = correct_new_rows(error_model["correction"], rows, posterior, labels)

        issues = find_issues(posterior, labels, error_model["threshold"])
        return Bunch(
            label_error_proba=issues.error_proba,
            suggested_labels=self.classes_[issues.suggested_classes],
            label_issues=issues.rows,
            posterior=posterior.candidates.to_distribution(posterior.proba),
        )

    def _check_error_model(self, sources: ArrayLike, class_proba: ArrayLike) -> ErrorModel:
        if self.metric == "precomputed":
            raise ValueError("predict_label_errors needs features, but metric is 'precomputed'.")
        if self._error_model is None:
            raise ValueError(
                "This estimator was fitted by an earlier release, which kept too little to judge "
                "new rows. It needs a refit for predict_label_errors; all else works as it did."
            )
        if self._input_model["has_class_proba"] != (class_proba is not None):
            raise ValueError(
                "Pass class_proba to predict_label_errors if, and only if, fit got it."
            )
        if sources is not None and self._error_model["pooled_transition"] is None:
            raise ValueError("predict_label_errors takes sources only if fit got them.")
        return self._error_model

    def _with_sources(
        self, posterior: ClassPosterior, labels: IntArray, sources: ArrayLike
    ) -> ClassPosterior:
        """Only an estimator whose ``fit`` takes sources has anything to do."""
        return posterior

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
        features = self._new_features(X)
        self._require_output_memory(features.shape[0], len(self.classes_))
        return self._predict_matrices(features)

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
        features = self._new_features(X)
        self._require_output_memory(features.shape[0], len(self.classes_))
        return self._flatten(X, features, self._predict_matrices(features))

    def _flatten(self, X: ArrayLike, features: Matrix, matrices: FloatArray) -> Any:
        columns = matrices.reshape(len(matrices), -1)
        if not self.passthrough:
            return columns
        encoding = self._input_model["encoding"]
        if not is_plain(encoding) and casts_to_float(encoding):
            return np.hstack([np.asarray(X, dtype=float), columns])
        if not is_plain(encoding):
            return append_columns(X, columns, self.get_feature_names_out())
        if is_sparse(features):
            return sp.hstack([features, columns], format="csr")
        return np.hstack([to_host(features), columns])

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
