"""The fit that the transition estimators have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags

from .._estimate.estimate import Estimate
from .._estimate.inputs import InputModel, Inputs, check_class_model, find_key_columns, is_model
from .._estimate.leaks import without_leaks
from .._estimate.memory import require_source_memory
from .._estimate.new_rows import store_scores
from .._estimate.refined import ScoreSettings
from .._estimate.training_set import (
    FitParams,
    TrainingSet,
    make_training_set,
    point_projection,
    state_points,
)
from .._features.projection import is_wide_sparse
from .._features.search import ALGORITHMS, work_device
from .._inputs.encoding import PLAIN_ARRAY, Encoding, encode, fit_encoding
from .._inputs.features import check_dask_features, check_features
from .._inputs.labels import check_class_count, encode_ids, encode_labels
from .._inputs.matrices import check_class_proba
from .._inputs.parameters import check_flag, check_number, check_option, check_runtime, make_rng
from .._inputs.verified import VerifiedRows, add_verified, warn_if_reordered
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers, corrected_class_proba
from .._model.evidence.local import LocalColumns, column_offsets
from .._model.evidence.sources import Sources, source_noise
from .._model.results import (
    best_threshold,
    find_issues,
    noise_rate,
    noise_rate_range,
    warn_if_unreliable,
)
from .._model.state import State
from .._scores.reference import default_reference_size
from .._scores.user_model import UserModel
from .._utils.arrays import count_rows, is_dask, values_per_row
from .._utils.devices import check_device
from .._utils.execution import ExecutionContext, current_context, execution_context
from .._utils.threads import native_threads
from .._utils.typing import ArrayLike, IntArray, Matrix, RandomState
from .fitted import FittedTransitionEstimator
from .protocol import TrainingRows
from .review import review_state


class Fit(NamedTuple):
    """What a fit knows of its training rows, and the estimator does not keep."""

    data: TrainingSet
    estimate: Estimate
    state: State


class BaseTransitionEstimator(FittedTransitionEstimator):
    """The fit, whose steps are in ``_fit``."""

    # These are facts about the data, so they are routed here without being asked for.
    __metadata_request__fit: ClassVar = dict.fromkeys(FitParams._fields, True)

    algorithm: str
    random_state: RandomState
    verbose: int
    class_model: Any
    issue_threshold: float | str
    # For the class_model's own ``fit``. The classifier sets them while it fits the estimator.
    _class_model_params: Mapping[str, Any] = MappingProxyType({})

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        label_groups: ArrayLike = None,
        sources: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
        groups: ArrayLike = None,
    ) -> Self:
        """Estimate the noise in y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features (NumPy, sparse or torch), a DataFrame that may have categories and
            missing cells, or whatever ``class_model`` reads. For one global matrix, it may also be
            a Dask array, or None if there is a ``class_proba``.
        y : array-like of shape (n_samples,)
            The noisy labels.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling, as augmented copies or the frames
            of a clip do. They count once in the matrix, and never vouch for one another.
        sources : array-like of shape (n_samples,), default=None
            Each row's annotator, vendor or batch.
        class_proba : array-like of shape (n_samples, n_classes), default=None
            Probabilities that were made without each row's own label, such as out-of-fold or
            zero-shot ones. The columns follow ``classes_``, or a DataFrame's names.
        verified : array-like of shape (n_samples,) or Audit, default=None
            The true class of each row that a person has :doc:`checked </verified>`, and None, NaN
            or pd.NA for the others. An :class:`Audit` of y gives its answers, and how their rows
            were chosen.
        review_proba : array-like of shape (n_samples,) or "uniform", default=None
            How those rows were chosen: each row's chance of being drawn, as from
            :meth:`sample_for_review`, with 1 for a row that was picked by hand. "uniform" means a
            simple random sample, and None that all were picked by hand.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value belong together, as those of one patient or document do. They
            never vouch for one another, but each has a label of its own, and all are learnt from.
            There must be at least five groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        params = FitParams(label_groups, sources, class_proba, verified, review_proba, groups)
        warn_if_unreliable(self._fit(X, y, params).state)
        return self

    def fit_transform(
        self,
        X: ArrayLike,
        y: ArrayLike,
        label_groups: ArrayLike = None,
        sources: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
        groups: ArrayLike = None,
    ) -> Any:
        """Fit, and return each row's matrix, flattened.

        With ``HOCTransitionEstimator(local=True)``, each is estimated without that row's own label.
        So this differs from ``fit(X, y).transform(X)``, in which a wrong label helps to explain
        itself.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, as in :meth:`fit`.
        y : array-like of shape (n_samples,)
            The noisy labels.
        label_groups, sources, class_proba, verified, review_proba, groups : array-like
            What else is known of each row, as in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            With ``passthrough=True``, X comes in front.
        """
        params = FitParams(label_groups, sources, class_proba, verified, review_proba, groups)
        classes, labels, _ = self._encode_labels(y, params)
        self._require_output_memory(len(labels), len(classes))
        fit = self._fit(X, y, params, cross_fit=True)
        warn_if_unreliable(fit.state)
        features = fit.data.rows.X
        return self._flatten(X, features, self._predict_matrices(features, fit.estimate.left_out()))

    def _fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        params: FitParams,
        *,
        cross_fit: bool = False,
        expects_answers: bool = False,
        seeks_leaks: bool = True,
    ) -> Fit:
        """Make the class scores, update their state with the evidence, and read the results.

        ``cross_fit`` means that rows will be left out of T(x), and ``expects_answers`` that the
        state will be given answers later. ``seeks_leaks`` is False if the caller has done that.
        """
        self._check_parameters()
        self._check_input_kinds(X, params.class_proba)
        rng = make_rng(self.random_state)
        with self._fitting(), self._fit_context(X):
            data, evidence = self._read_training_set(X, y, params, rng, seeks_leaks)

            self._field = None
            estimate, fit_local = self._estimate(data, rng, cross_fit)
            state, projection = estimate.first_state(self.classes_, data.rows), None
            if expects_answers or evidence.answers is not None:
                projection = point_projection(estimate, data.rows.X, self.metric, rng)
                state = replace(state, points=state_points(data.rows.X, projection))
            self._scores = store_scores(estimate, self.classes_, data.row_keys, projection)

            state = update(state, evidence._replace(local=fit_local))
            self._set_attributes(state)
        return Fit(data, estimate, state)

    @abstractmethod
    def _estimate(
        self, data: TrainingSet, rng: np.random.Generator, cross_fit: bool
    ) -> tuple[Estimate, LocalColumns | None]:
        """Estimate the global noise. Return too any function that fits T(x) and sets ``_field``."""

    @abstractmethod
    def _check_input_kinds(self, X: ArrayLike, class_proba: ArrayLike) -> None:
        """Refuse the kinds of input that the parameters can't serve."""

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
        encoding = self._input_model["encoding"]
        try_models = encoding["has_features"] and self.class_model is not None
        # The user's model gets all of X, with any column that gives the label away.
        has_leak = any(column["kind"] == "leak" for column in encoding["columns"] or ())
        n_doubted = self._input_model["has_class_proba"] + (has_leak and self._uses_class_model())
        has_own_scores = encoding["has_features"] or self._uses_class_model()
        return ScoreSettings(self.metric, self.algorithm, try_models, n_doubted, has_own_scores)

    def _fit_context(self, X: ArrayLike) -> AbstractContextManager[ExecutionContext]:
        device = work_device(self.algorithm, check_device(self.device, X))
        return execution_context(self.n_jobs, self.verbose, device)

    def _encode_labels(
        self, y: ArrayLike, params: FitParams, n_rows: int | None = None
    ) -> tuple[np.ndarray, IntArray, VerifiedRows | None]:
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

    def _read_training_set(
        self,
        X: ArrayLike,
        y: ArrayLike,
        params: FitParams,
        rng: np.random.Generator,
        seeks_leaks: bool,
    ) -> tuple[TrainingSet, Evidence]:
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
        label_groups = groups = class_proba = sources = answers = None
        if params.label_groups is not None:
            label_groups = encode_ids(params.label_groups, "label_groups", n_rows)[1]
        if params.groups is not None:
            groups = encode_ids(params.groups, "groups", n_rows)[1]
        if params.class_proba is not None:
            class_proba = check_class_proba(params.class_proba, self.classes_, n_rows, labels)
        if params.sources is not None:
            sources = Sources(*encode_ids(params.sources, "sources", n_rows))
            require_source_memory(len(sources.names), n_classes)
        if review is not None:
            answers = Answers.of(self.classes_, review)
        self._require_memory_for(features, n_rows, n_classes)

        if seeks_leaks and (cleaned := without_leaks(X, encoding, labels)) is not encoding:
            encoding, features = cleaned, encode(X, self, cleaned)
        has_model = self._uses_class_model()
        key_columns = find_key_columns(X, encoding) if has_model else []
        model = UserModel(self.class_model, self.classes_, self._class_model_params)
        with native_threads(self.n_jobs) if has_model else nullcontext():
            data = make_training_set(
                Inputs(X, features, class_proba, key_columns),
                labels,
                n_classes,
                rng,
                label_groups=label_groups,
                groups=groups,
                is_graph=self.metric == "precomputed",
                class_model=model if has_model else None,
                reference_size=self._reference_size(n_classes),
            )
        self._input_model = InputModel(
            encoding=encoding,
            fold_models=data.fold_models,
            has_class_proba=class_proba is not None,
            key_columns=key_columns,
        )
        return data, Evidence(sources=sources, answers=answers)

    def _require_memory_for(self, features: "Matrix | None", n_rows: int, n_classes: int) -> None:
        if is_dask(features):
            self._require_dask_memory(features, n_classes)
            return
        width = n_classes
        if features is not None:
            width = values_per_row(features) if is_wide_sparse(features) else features.shape[1]
        self._require_fit_memory(n_rows, width, n_classes, current_context().device)

    def _set_attributes(self, state: State) -> None:
        """Set the attributes that every estimator has, all from one posterior."""
        self.classes_ = state.classes
        self.transition_matrix_, self.class_prior_ = state.transition, state.class_prior
        self.noise_rate_, self.noise_rate_range_ = noise_rate(state), noise_rate_range(state)

        is_auto = isinstance(self.issue_threshold, str)
        self._threshold = best_threshold(state) if is_auto else float(self.issue_threshold)
        issues = find_issues(state, self._threshold)
        self.label_error_proba_ = issues.error_proba
        self.label_issues_ = issues.rows
        self.suggested_labels_ = self.classes_[issues.suggested_classes]
        if state.sources is not None:
            self.sources_ = state.learnt["sources"]["names"]
            self.source_transition_matrices_, self.source_noise_rates_ = source_noise(state)
        self._learnt = state.learnt
        self._review_state = review_state(state)

    def __noisyt_fit__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        label_groups: ArrayLike = None,
        sources: ArrayLike = None,
        class_proba: ArrayLike = None,
        verified: ArrayLike = None,
        review_proba: ArrayLike = None,
        groups: ArrayLike = None,
    ) -> TrainingRows:
        fit = self._fit(
            X,
            y,
            FitParams(label_groups, sources, class_proba, verified, review_proba, groups),
            cross_fit=True,
        )
        warn_if_unreliable(fit.state)
        posterior = fit.state.posterior
        with execution_context(self.n_jobs):
            class_proba = corrected_class_proba(fit.state)
        rows = TrainingRows(
            class_proba=class_proba,
            posterior=posterior.candidates.to_matrix(posterior.proba),
            label_groups=fit.state.groups,
            may_be_chance=fit.estimate.proof.may_be_chance,
        )
        if self._field is not None:
            X, left_out = fit.data.rows.X, fit.estimate.left_out()
            rows["matrices"] = lambda indices: self._predict_matrices(X[indices], left_out[indices])
        if fit.state.label_columns is not None:
            rows["column_offsets"] = column_offsets(fit.state)
        return rows

    def __noisyt_check_fit__(
        self, n_samples: int, n_features: int, n_classes: int, device: str
    ) -> None:
        self._check_parameters()
        device = device if self.device == "auto" else check_device(self.device)
        self._require_fit_memory(n_samples, n_features, n_classes, device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
