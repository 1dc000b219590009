"""ManifoldTransitionEstimator."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, check_memory

from . import __version__
from ._backend import Array, place, smallest, to_host
from ._base import Findings, TransitionEstimator
from ._checks.arrays import is_dask
from ._checks.features import check_features
from ._checks.labels import as_values, encode_labels
from ._checks.parameters import check_number, check_option, draw_seed, training_device
from ._checks.resources import require_memory
from ._copies import Arrangement, fingerprints
from ._geometry import MAX_COMPONENTS, Projection, project
from ._hoc.estimation import default_panel_size
from ._hoc.head_input import prepare_head_input
from ._hoc.shortlist import Shortlist
from ._linear import linear_proba
from ._neighbors import Search
from ._parallel import row_blocks, torch_threads
from ._state import public

if TYPE_CHECKING:
    from ._training.joint import HeadSettings

_SHARED_NEIGHBOURS = 20  # searched for at any smaller k, so that a grid shares one search
_N_SCORED_CLASSES = 10


def _prepare(key: Any, arguments: tuple[Any, ...]) -> Any:
    """``key`` stands for the arguments in a cache, which holds nothing that is on a device."""
    rows, estimate, prepared = prepare_head_input(*arguments)
    if key is not None:
        prepared = {name: to_host(value) for name, value in prepared.items()}
    return rows, estimate, prepared


def _features(X: Any, projection: Projection, search: Search) -> Iterator[tuple[slice, Array]]:
    """The head's input, in blocks of X's rows."""
    for block in row_blocks(X.shape[0], len(projection["offset"]), 2**24):
        yield block, project(X[block], projection, search.workers.quiet(), device=search.device)


def _own_columns(
    head: Any,
    X: Any,
    rows: Arrangement,
    shortlist: Shortlist,
    projection: Projection,
    search: Search,
) -> np.ndarray:
    """The chance of each training row's label under its listed classes. X is read in its order."""
    from ._training.manifold import head_columns

    positions = rows.positions()
    columns = np.empty((X.shape[0], shortlist.width), dtype=np.float32)
    for block, features in _features(X, projection, search):
        some = positions[block]
        labels, listed = np.maximum(rows.labels[some], 0), shortlist[some].classes
        columns[some] = head_columns(head, features, labels, listed, search.workers)
    return columns


@public
class ManifoldTransitionEstimator(TransitionEstimator):
    """Learn a transition matrix for each row, T(x), with manifold regularisation (MEIDTM).

    A head maps features to a matrix. It starts from the global estimate of
    :class:`HOCTransitionEstimator`, and is trained on confidently classified rows to explain their
    labels, while near rows with one label are drawn to like matrices.

    Parameters
    ----------
    lam : float, default=0.3
        The weight of the manifold term, which is summed over neighbours and averaged over rows.
    n_neighbors : int, default=7
        How many nearest rows count where the labels agree (k1).
    n_neighbors_between : int, default=None
        How many count where they differ (k2). None means ``n_neighbors``; 0 turns that term off.
    sigma : float, default=1.1
        The width of the Gaussian, in units of the median distance to the seventh neighbour.
    affinity : {"rbf", "binary"}, default="rbf"
        Gaussian weights (kMEIDTM), or equal ones (MEIDTM).
    between_weight : float, default=0.1
        The weight of the edges between differing labels, which push matrices apart. The paper's
        is 1.
    head : {"auto", "linear", "hidden", "low_rank"}, default="auto"
        One linear layer as in the paper, a hidden layer of 64 units, or rank 8. "auto" is "hidden"
        up to 30 classes, and "low_rank" beyond.
    class_scores : {"leave_one_out", "joint"}, default="leave_one_out"
        What T(x) is fitted against: fixed scores that never saw a row's own label, or, as in the
        paper, a linear classifier that is warmed up with early stopping and then trained with it.
    alpha : float, default=4.0
        The L2 penalty that shrinks T(x) towards the global matrix.
    max_flip_rate : float, default=0.3
        The bound ρ on the flip rate. Each epoch trains on the rows whose top class probability
        exceeds (1 + ρ) / 2, and on at least the surer half of each class.
    max_epochs : int, default=5
        Passes over those rows. The one with the best held-out likelihood is kept.
    learning_rate : float, default=0.02
        Adam's largest step.
    validation_fraction : float, default=0.1
        The share of the rows that is held out, up to 5,000 of them. 0 keeps the last epoch.
    metric : {"auto", "cosine", "euclidean"}, default="auto"
        How rows are compared, as in :class:`HOCTransitionEstimator`.
    algorithm : {"auto", "exact", "partitioned", "pynndescent", "torch"}, default="auto"
        The neighbour search.
    unlabeled : list, default=()
        The values of y that mean "no label".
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
        Seeds the whole fit.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        The global matrix: ``[i, j]`` is P(given label j | true class i).
    class_prior_ : ndarray of shape (n_classes,)
        The shares of the true classes.
    noise_rate_ : float
        The share of wrong labels.
    noise_rate_range_ : tuple of float
        Its plausible range.
    label_error_proba_ : ndarray of shape (n_samples,)
        The chance that each training row's label is wrong, given its own matrix.
    suggested_labels_ : ndarray of shape (n_samples,)
        Each training row's likeliest class.
    label_issues_ : ndarray of int
        The rows whose label is more likely wrong than right, worst first.
    history_ : list of dict
        For each epoch: "stage", "epoch", "train_loss", "validation_loss" and "distilled_share".
    n_iter_ : int
        The number of epochs run.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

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
        random_state: Any = None,
        verbose: int = 0,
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

    def _head_settings(self) -> "HeadSettings":
        """Validate the parameters, and return those of the head and its objective."""
        from ._training.joint import HeadSettings
        from .nn import ManifoldLoss

        self._check_parameters()
        check_number(self.lam, "lam", 0)
        check_option(self.head, "head", ("auto", "linear", "hidden", "low_rank"))
        check_option(self.class_scores, "class_scores", ("leave_one_out", "joint"))
        check_option(self.metric, "metric", ("auto", "cosine", "euclidean"))
        check_number(self.alpha, "alpha", 0)
        check_number(self.max_flip_rate, "max_flip_rate", 0, 1)
        check_number(self.max_epochs, "max_epochs", 1, integer=True)
        check_number(self.learning_rate, "learning_rate", 0, above=True)
        check_number(self.validation_fraction, "validation_fraction", 0, 0.5)
        graph = ManifoldLoss(
            self.n_neighbors,
            self.n_neighbors_between,
            self.sigma,
            self.affinity,
            self.between_weight,
        )
        return HeadSettings(self.lam, graph.settings, self.head, self.alpha, self.max_flip_rate)

    def fit(self, X: Any, y: Any, label_groups: Any = None) -> Self:
        """Estimate the noise in y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Embeddings or other numeric features: NumPy, pandas, sparse or torch.
        y : array-like of shape (n_samples,)
            The noisy labels.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling, and count once.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, y, label_groups)
        return self

    def fit_transform(self, X: Any, y: Any, label_groups: Any = None) -> Any:
        """Fit, and return each row's flattened matrix.

        Parameters
        ----------
        X, y, label_groups : array-like
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes ** 2)
            As from :meth:`transform`.
        """
        return self._fit_transform(X, y, label_groups)

    def _fit(self, X: Any, y: Any, label_groups: Any, *, cross_fit: bool = False) -> Findings:
        from ._training.joint import head_state

        settings, memory = self._head_settings(), check_memory(self.memory)
        if is_dask(X):
            raise ValueError("Only HOCTransitionEstimator takes a Dask array. Fit on a sample.")
        device = training_device(self.device, X)
        with self._fitting(), self._start_search(X) as search, torch_threads(self.n_jobs):
            seed, workers = draw_seed(search.rng), search.workers
            X, rows = self._arrange(X, y, label_groups, search)
            k = max(_SHARED_NEIGHBOURS, self.n_neighbors, self.n_neighbors_between or 0)
            key = None
            if self.memory is not None:
                data = fingerprints(X, workers), rows.restore(rows.labels), as_values(label_groups)
                key = (__version__, self.metric, self.algorithm, k, self.random_state), data
            arguments = X, rows, self.metric, default_panel_size(rows.n_classes), k, search
            rows, estimate, prepared = memory.cache(_prepare, ignore=["arguments"])(key, arguments)
            head = self._train(rows, prepared, settings, seed, device)

            own = _own_columns(
                head, X, rows, estimate.evidence.shortlist, prepared["projection"], search
            )
            evidence = estimate.evidence.with_columns(own, prepared["T"], rows.labels)
            self._field = {name: prepared[name] for name in ("projection", "reference")}
            self._field["head"] = head_state(head)
            self._publish(replace(estimate, evidence=evidence), rows)
        return Findings(X, rows, evidence, len(estimate.triples), own)

    def _require_fit_memory(self, X: Any, n_classes: int, device: str | None) -> None:
        from ._training.manifold import head_memory

        super()._require_fit_memory(X, n_classes, device)
        shape = min(X.shape[0], default_panel_size(n_classes)), min(X.shape[1], MAX_COMPONENTS)
        require_memory(
            0,
            f"Training head={self.head!r} for {n_classes:,} classes",
            "Use head='low_rank', or HOCTransitionEstimator(local=True).",
            training_device(self.device, X),
            head_memory(self._head_settings(), *shape, n_classes),
        )

    def _train(
        self,
        rows: Arrangement,
        prepared: dict[str, Any],
        settings: "HeadSettings",
        seed: int,
        device: str,
    ) -> Any:
        from ._training.batches import Source
        from ._training.joint import head_training
        from ._training.lesson import Lesson, hold_out
        from ._training.loop import Trainer, new_state
        from ._training.manifold import train_head

        n_rows = len(prepared["features"])
        training = head_training(
            n_rows, self.learning_rate, patience=self.max_epochs, verbose=bool(self.verbose)
        )
        # In the array's place, so that the features are held once.
        prepared["features"] = place(prepared["features"], device)
        trainer = Trainer(Source(prepared["features"], device), training, new_state(seed))
        parts = hold_out(np.arange(n_rows), np.ones(n_rows), self.validation_fraction)
        lesson = Lesson(trainer, rows.labels[:n_rows], rows.n_classes, np.ones(n_rows), *parts)
        head = train_head(lesson, prepared, settings, self.max_epochs, self.class_scores == "joint")
        self.history_ = trainer.state["history"]
        self.n_iter_ = len(self.history_)
        return head

    def _head(self, search: Search) -> Any:
        from ._training.joint import restore_head

        assert self._field is not None
        return restore_head(self._field["head"]).to(search.device or "cpu")

    def _matrices(self, X: Any, owner: np.ndarray | None = None) -> np.ndarray:
        from ._training.manifold import head_matrices

        assert self._field is not None
        matrices = np.empty((X.shape[0], *self.transition_matrix_.shape))
        with self._start_prediction(X) as search, torch_threads(self.n_jobs):
            head = self._head(search)
            for block, features in _features(X, self._field["projection"], search):
                head_matrices(head, features, search.workers, out=matrices[block])
        return matrices

    def score(self, X: Any, y: Any) -> float:
        """Return the mean log likelihood of held-out noisy labels under T(x).

        The class probabilities behind it do not depend on the head, the graphs or ``lam``, so a
        grid search over those compares the matrices alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that were not in the training set.
        y : array-like of shape (n_samples,)
            Their noisy labels. Those that ``fit`` did not see are left out.

        Returns
        -------
        float
            Greater is better.
        """
        from ._training.manifold import head_columns

        check_is_fitted(self)
        assert self._field is not None
        X = check_features(X, self, reset=False, in_place=True)
        classes, labels = encode_labels(y, X.shape[0], unlabeled=self.unlabeled)
        position = {label: index for index, label in enumerate(self.classes_.tolist())}
        labels = np.array([*(position.get(label, -1) for label in classes.tolist()), -1])[labels]
        if (labels < 0).all():
            raise ValueError("None of the labels in y were seen in fit.")
        likelihood = np.empty(len(labels))
        coef, intercept = self._field["reference"]
        with self._start_prediction(X) as search, torch_threads(self.n_jobs):
            head, workers = self._head(search), search.workers
            for block, features in _features(X, self._field["projection"], search):
                proba, listed = linear_proba(features, coef, intercept, workers), None
                if len(self.classes_) > 4 * _N_SCORED_CLASSES:
                    listed = smallest(-proba, _N_SCORED_CLASSES)
                    proba = np.take_along_axis(proba, listed, axis=1)
                given = np.maximum(labels[block], 0)
                columns = head_columns(head, features, given, listed, workers)
                likelihood[block] = (proba * columns).sum(axis=1)
        return float(np.log(likelihood[labels >= 0] + 1e-12).mean())
