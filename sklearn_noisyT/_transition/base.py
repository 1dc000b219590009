"""What the transition estimators have in common."""

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from .._estimate.estimate import Estimate
from .._estimate.inputs import (
    InputModel,
    Inputs,
    check_class_model,
    find_key_columns,
    is_model,
)
from .._estimate.leaks import without_leaks
from .._estimate.memory import require_source_memory
from .._estimate.new_rows import StoredScores, find_training_rows, score_new_rows, store_scores
from .._estimate.refined import ScoreSettings
from .._estimate.training_set import (
    FitParams,
    TrainingSet,
    make_training_set,
    point_projection,
    state_points,
)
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
from .._inputs.verified import VerifiedRows, add_verified, warn_if_reordered
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers, corrected_class_proba
from .._model.evidence.local import Field, LocalColumns, column_offsets, move_matrices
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
from .._stored.estimator import StoredEstimator
from .._utils.arrays import count_rows, is_dask, is_sparse, to_host, values_per_row
from .._utils.devices import check_device, present_device
from .._utils.execution import ExecutionContext, current_context, execution_context
from .._utils.memory import require_memory
from .._utils.threads import native_threads
from .._utils.typing import ArrayLike, FloatArray, IntArray, Matrix, RandomState
from .protocol import TrainingRows
from .review import ReviewState, draw_round, review_state


class Fit(NamedTuple):
    """What a fit knows of its training rows, and the estimator does not keep."""

    data: TrainingSet
    estimate: Estimate
    state: State


class BaseTransitionEstimator(TransformerMixin, StoredEstimator, metaclass=ABCMeta):
    """The fit, whose steps are in ``_fit``, and all that is read from its state."""

    # These are facts about the data, so they are routed here without being asked for.
    __metadata_request__fit: ClassVar = dict.fromkeys(FitParams._fields, True)

    _stored_kind = "transition estimator"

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
    # Pickles hold the fitted state that is not public under these names.
    _input_model: InputModel
    _scores: StoredScores | None  # None if new rows can't be scored
    _field: Any  # the fitted T(x) as a dict of arrays, or None if T is constant
    _learnt: dict[str, Any]  # see ``State.learnt``
    _threshold: float
    _review_state: ReviewState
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

    def _predict_context(self, X: Matrix) -> AbstractContextManager[ExecutionContext]:
        device = work_device("auto", check_device(present_device(self.device), X))
        return execution_context(self.n_jobs, device=device)

    def _unlabeled_markers(self) -> Any:
        return () if self.unlabeled is None else self.unlabeled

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
        if answers := self._learnt.get("answers"):
            move_matrices(matrices, answers["uncorrected_transition"], self.transition_matrix_)
        return matrices

    def _has_plain_field(self) -> bool:
        """Whether ``predict_transition`` returns the matrices of ``_field`` as they are."""
        return self._field is not None and "answers" not in self._learnt

    def _predict_training_columns(self, X: ArrayLike, labels: IntArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.training_columns(features, labels, self.transition_matrix_)

    def _predict_label_proba(self, X: ArrayLike, class_proba: FloatArray) -> FloatArray:
        features = self._new_features(X)
        with self._using_field(features) as field:
            return field.label_proba(features, class_proba, self.transition_matrix_)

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
        check_is_fitted(self, "transition_matrix_")
        scores, classes = self._check_new_evidence(sources, class_proba), self.classes_
        inputs = self._read_new_rows(X, keep_device=False)
        n_rows = None if X is None else len(inputs)
        given_classes, codes = encode_labels(y, n_rows, unlabeled=self._unlabeled_markers())
        labels = recode(codes, given_classes, classes)
        if class_proba is not None:
            class_proba = check_class_proba(
                class_proba, scores["classes"], len(labels), scores["model"]["labels"]
            )
            inputs = replace(inputs, class_proba=class_proba)
        require_memory(
            8 * len(labels) * len(classes), f"A posterior for {len(labels):,} rows", "Pass batches."
        )

        def local_columns(state: State) -> FloatArray:
            with self._using_field(rows.X) as field:
                return field.columns(rows.X, labels, left_out, state.posterior.candidates)

        evidence = Evidence(
            local=local_columns if "local" in self._learnt else None,
            sources=None
            if sources is None
            else Sources(*encode_ids(sources, "sources", len(labels))),
            answers=Answers.none(classes, len(labels)) if "answers" in self._learnt else None,
        )
        with execution_context(self.n_jobs):
            left_out = find_training_rows(scores, inputs.row_keys(), classes, labels)
            rows = inputs.to_rows(
                self._input_model["fold_models"], left_out, len(scores["classes"])
            )
            state = score_new_rows(scores, rows, classes, labels, left_out)
            state = update(replace(state, learnt=self._learnt), evidence)

        issues = find_issues(state, self._threshold)
        return Bunch(
            label_error_proba=issues.error_proba,
            suggested_labels=classes[issues.suggested_classes],
            label_issues=issues.rows,
            posterior=state.posterior.candidates.to_distribution(state.posterior.proba),
        )

    def _check_new_evidence(self, sources: ArrayLike, class_proba: ArrayLike) -> StoredScores:
        if self.metric == "precomputed":
            raise ValueError("predict_label_errors needs features, but metric is 'precomputed'.")
        if self._scores is None:
            raise ValueError(
                "This estimator was stored without the models that score new rows. It needs a "
                "refit for predict_label_errors; all else works as it did."
            )
        if self._input_model["has_class_proba"] != (class_proba is not None):
            raise ValueError(
                "Pass class_proba to predict_label_errors if, and only if, fit got it."
            )
        if sources is not None and "sources" not in self._learnt:
            raise ValueError("predict_label_errors takes sources only if fit got them.")
        return self._scores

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
