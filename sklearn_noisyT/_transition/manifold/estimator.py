"""ManifoldTransitionEstimator.

Its parts load torch, and so are imported only when they are needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_memory

from ... import __version__
from ..._estimate.estimate import Estimate
from ..._estimate.memory import refined_memory, require_fit_memory
from ..._estimate.training_set import TrainingSet
from ..._features.duplicates import hash_rows
from ..._features.projection import MAX_COMPONENTS
from ..._inputs.labels import encode_labels, recode_known
from ..._inputs.parameters import (
    check_number,
    check_option,
    draw_seed,
    warn_of_unused,
)
from ..._labels import NO_LABEL
from ..._model.evidence.local import LocalColumns
from ..._model.state import State
from ..._scores.reference import default_reference_size
from ..._utils.devices import torch_context, training_device
from ..._utils.memory import require_memory
from ..._utils.typing import ArrayLike, FloatArray, Matrix, RandomState
from ..base import BaseTransitionEstimator

if TYPE_CHECKING:
    from ..._training.meidtm import ManifoldObjective
    from .model import HeadField
    from .training import HeadInput

_SHARED_NEIGHBORS = 20  # searched for at any smaller k, so that a grid shares one search


def _cacheable_head_input(key: object, arguments: tuple[Any, ...]) -> "HeadInput":
    """joblib hashes only ``key``, which is None without a cache. A cache holds no device arrays."""
    from .training import prepare_head_input

    inputs = prepare_head_input(*arguments)
    return inputs if key is None else inputs.to_host()


class ManifoldTransitionEstimator(BaseTransitionEstimator):
    """Learn a transition matrix for each row, T(x), with manifold regularisation (MEIDTM).

    A head maps features to a matrix. It starts from the global estimate of
    :class:`HOCTransitionEstimator`, and is trained on confidently classified rows to explain their
    labels, while near rows with one label are drawn to like matrices [1]_.

    Parameters
    ----------
    lam : float, default=0.3
        The weight of the manifold term, which is summed over neighbours and averaged over rows.
    n_neighbors : int, default=7
        Each row is drawn towards those of its ``n_neighbors`` nearest rows that have its label.
    n_neighbors_between : int, default=None
        Each row is pushed away from those of this many nearest rows that have another label. None
        means ``n_neighbors``, and 0 turns that term off.
    sigma : float, default=1.1
        The width of the Gaussian, in units of the median distance to the seventh neighbour.
    affinity : {"rbf", "binary"}, default="rbf"
        The edges have Gaussian weights (kMEIDTM), or equal ones (MEIDTM).
    between_weight : float, default=0.1
        The weight of the edges between differing labels, which push matrices apart. The
        method as published [1]_ has 1.
    head : {"auto", "linear", "hidden", "low_rank"}, default="auto"
        The head is one linear layer as in the paper, has a hidden layer of 64 units, or has rank
        8. "auto" is "hidden" up to 30 classes, and "low_rank" beyond.
    class_scores : {"leave_one_out", "joint"}, default="leave_one_out"
        What T(x) is fitted against: fixed scores that never saw a row's own label, or, as in the
        paper, a linear classifier that is warmed up with early stopping and then trained with it.
    alpha : float, default=4.0
        The L2 penalty that shrinks T(x) towards the global matrix.
    max_flip_rate : float, default=0.3
        The bound ρ on the flip rate. Each epoch trains on the rows whose top class probability
        exceeds (1 + ρ) / 2, and on at least the surer half of each class.
    max_epochs : int, default=5
        The most passes over the confident rows. Training ends after two that don't improve the
        likelihood of held-out labels. The best one is kept, if it beats the global matrix by one
        standard error. Otherwise every row gets the global matrix.
    learning_rate : float, default=0.02
        The peak learning rate of the head's optimiser, Adam.
    validation_fraction : float, default=0.1
        The share of the rows that is held out to choose the epoch, up to 5,000 of them. With 0,
        the last epoch is kept.
    metric : {"auto", "cosine", "euclidean"}, default="auto"
        How rows are compared. "auto" tries both distances, with and without standardised
        columns, and keeps the one under which neighbours agree most.
    algorithm : {"auto", "exact", "partitioned", "pynndescent", "torch"}, default="auto"
        The neighbour search. "auto" is exact up to 15,000 rows and partitioned beyond, or "torch"
        on a GPU.
    unlabeled : list, default=()
        The values of y that mean "no label", such as ``[-1]`` or ``[None]``.
    passthrough : bool, default=False
        Whether :meth:`transform` puts X in front of the matrices.
    memory : str or joblib.Memory, default=None
        A cache for the class scores and the neighbours, which a grid search then computes once a
        fold.
    device : str or torch.device, default="auto"
        "auto" searches and predicts where X is, and trains on CUDA where there is one.
    n_jobs : int, default=None
        The number of threads. None takes as many as BLAS and torch may use.
    random_state : int, Generator or RandomState, default=None
        This seeds the whole fit.
    verbose : int, default=0
        Whether to show progress bars.
    class_model : classifier, "auto" or None, default="auto"
        "auto" tries a logistic and a boosted model on a sample of the rows, and adds to the class
        scores each one that predicts the labels better. A scikit-learn classifier or Pipeline is
        added besides: it is cross-fitted in five folds, and gets X as given, be it a table or raw
        text. None adds nothing.
    issue_threshold : float or "auto", default=0.5
        A row is in ``label_issues_`` if its chance of an error is above this. "auto" picks the
        threshold with the best expected F1, which usually lists more rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, with any class that only verified rows have.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        The global matrix: ``[i, j]`` is P(given label j | true class i).
    class_prior_ : ndarray of shape (n_classes,)
        The shares of the true classes.
    noise_rate_ : float
        The share of wrong labels.
    noise_rate_range_ : tuple of float
        With verified rows and ``review_proba``, this is a 95% confidence interval for the share of
        wrong labels in y. Otherwise it is the plausible range, whose high end is no guarantee:
        errors that are made alike on similar rows can't be seen, and may add to it.
    label_error_proba_ : ndarray of shape (n_samples,)
        The chance that each training row's label is wrong, given its own matrix. It is 0 or 1 for
        a verified row.
    suggested_labels_ : ndarray of shape (n_samples,)
        Each training row's likeliest class. For a row in ``label_issues_``, it is the likeliest
        class other than its label.
    label_issues_ : ndarray of int
        The rows whose chance of an error is above ``issue_threshold``, worst first.
    sources_ : ndarray of shape (n_sources,)
        The sorted sources. It exists only if ``fit`` got ``sources``.
    source_transition_matrices_ : ndarray of shape (n_sources, n_classes, n_classes)
        Each source's matrix is shrunk towards the global one where the source is small. It exists
        only if ``fit`` got ``sources``.
    source_noise_rates_ : ndarray of shape (n_sources,)
        Each source's share of wrong labels is shrunk towards the global rate where the source is
        small. It exists only if ``fit`` got ``sources``.
    history_ : list of dict
        Each epoch has a dict with "stage", "epoch", "train_loss", "validation_loss" and
        "distilled_share".
    n_iter_ : int
        The number of epochs run.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of str
        The names of the features seen in ``fit``. It exists only if X had column names.

    See Also
    --------
    HOCTransitionEstimator : Estimate one matrix, or T(x) from each row's neighbours.

    References
    ----------
    .. [1] D. Cheng et al., "Instance-Dependent Label-Noise Learning with Manifold-Regularized
       Transition Matrix Estimation", CVPR 2022.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import ManifoldTransitionEstimator, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> noisy = noise.flip_instance_dependent(X / 16, y, 0.3, random_state=0)
    >>> ManifoldTransitionEstimator(random_state=0).fit(X, noisy).predict_transition(X[:5]).shape
    (5, 10, 10)
    """

    def __init__(
        self,
        *,
        lam: float = 0.3,
        n_neighbors: int = 7,
        n_neighbors_between: int | None = None,
        sigma: float = 1.1,
        affinity: str = "rbf",
        between_weight: float = 0.1,
        head: str = "auto",
        class_scores: str = "leave_one_out",
        alpha: float = 4.0,
        max_flip_rate: float = 0.3,
        max_epochs: int = 5,
        learning_rate: float = 0.02,
        validation_fraction: float = 0.1,
        metric: str = "auto",
        algorithm: str = "auto",
        unlabeled: Any = (),
        passthrough: bool = False,
        memory: Any = None,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        class_model: Any = "auto",
        issue_threshold: float | str = 0.5,
    ) -> None:
        self.lam = lam
        self.n_neighbors = n_neighbors
        self.n_neighbors_between = n_neighbors_between
        self.sigma = sigma
        self.affinity = affinity
        self.between_weight = between_weight
        self.head = head
        self.class_scores = class_scores
        self.alpha = alpha
        self.max_flip_rate = max_flip_rate
        self.max_epochs = max_epochs
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.metric = metric
        self.algorithm = algorithm
        self.unlabeled = unlabeled
        self.passthrough = passthrough
        self.memory = memory
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.class_model = class_model
        self.issue_threshold = issue_threshold

    def _objective(self) -> "ManifoldObjective":
        from ..._training.meidtm import ManifoldObjective

        return ManifoldObjective.from_estimator(self)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._objective()  # which checks its own
        check_option(self.class_scores, "class_scores", ("leave_one_out", "joint"))
        check_option(self.metric, "metric", ("auto", "cosine", "euclidean"))
        check_number(self.max_epochs, "max_epochs", 1, integer=True)
        check_number(self.learning_rate, "learning_rate", 0, above=True)
        check_number(self.validation_fraction, "validation_fraction", 0, 0.5)
        check_memory(self.memory)

    def _check_input_kinds(self, X: ArrayLike, class_proba: ArrayLike) -> None:
        if X is None:
            raise ValueError("ManifoldTransitionEstimator needs X, as its matrices depend on it.")
        if self.affinity == "binary":
            warn_of_unused(self, ["sigma"], "with affinity='binary'")

    def _estimate(
        self, data: TrainingSet, rng: np.random.Generator, cross_fit: bool
    ) -> tuple[Estimate, LocalColumns]:
        from ..._training.head import head_state
        from .model import HeadModel, predict_columns
        from .training import train_head

        X, seed = data.rows.X, draw_seed(rng)
        with torch_context(self.n_jobs):
            inputs = self._head_input(data, rng)

        def fit_head(state: State) -> FloatArray:
            with torch_context(self.n_jobs):
                head, self.history_ = train_head(
                    inputs,
                    state.transition,
                    self._objective(),
                    learn_classes=self.class_scores == "joint",
                    n_epochs=self.max_epochs,
                    learning_rate=self.learning_rate,
                    validation_fraction=self.validation_fraction,
                    device=training_device(self.device, data.given),
                    seed=seed,
                    verbose=bool(self.verbose),
                )
                self.n_iter_ = len(self.history_)
                self._field = HeadModel(
                    projection=inputs.projection,
                    reference=inputs.scoring_classifier,
                    head=head_state(head),
                )
                candidates = state.posterior.candidates
                return predict_columns(head, inputs.projection, X, state.labels, candidates)

        return inputs.estimate, fit_head

    def _head_input(self, data: TrainingSet, rng: np.random.Generator) -> "HeadInput":
        k = max(_SHARED_NEIGHBORS, self.n_neighbors, self.n_neighbors_between or 0)
        rows, order, settings = data.rows, data.order, self._score_settings()
        key = None
        if self.memory is not None:
            hashes = [hash_rows(values) for values in (rows.X, *rows.class_probas)]
            labeling = order.restore(order.labels), order.n_classes, data.grouping
            key = __version__, tuple(settings), k, self.random_state, hashes, labeling
        cached = check_memory(self.memory).cache(_cacheable_head_input, ignore=["arguments"])
        return cached(key, (rows, order, settings, k, rng))

    def _require_fit_memory(
        self, n_rows: int, n_features: int, n_classes: int, device: str | None
    ) -> None:
        from .training import training_memory

        size = default_reference_size(n_classes)
        work_bytes = refined_memory(n_rows, n_features, n_classes, size)
        require_fit_memory(n_rows, n_classes, work_bytes, device)
        shape = min(n_rows, size), min(n_features, MAX_COMPONENTS)
        require_memory(
            0,
            f"Training head={self.head!r} for {n_classes:,} classes",
            "Use head='low_rank', or HOCTransitionEstimator(local=True).",
            training_device(self.device) if device in (None, "cpu") else device,
            training_memory(self._objective(), *shape, n_classes),
        )

    @contextmanager
    def _using_field(self, X: Matrix) -> Iterator["HeadField"]:
        from .model import HeadField

        with self._predict_context(X), torch_context(self.n_jobs):
            yield HeadField(self._field)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the mean log likelihood of held-out noisy labels under T(x).

        The class probabilities behind it do not depend on the head, the graphs or ``lam``, so a
        grid search over those compares the matrices alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows should not have been in the training set.
        y : array-like of shape (n_samples,)
            The noisy labels. Those that ``fit`` did not see are left out.

        Returns
        -------
        float
            The mean log likelihood. Greater is better.
        """
        X = self._new_features(X)
        classes, codes = encode_labels(y, X.shape[0], unlabeled=self.unlabeled)
        labels = recode_known(codes, classes, self.classes_)
        if (labels == NO_LABEL).all():
            raise ValueError("None of the labels in y were seen in fit.")
        with self._using_field(X) as field:
            likelihoods = field.label_likelihoods(X, labels)
        return float(np.log(likelihoods[labels != NO_LABEL] + 1e-12).mean())
