"""NoiseCorrectedClassifier."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._algebra import normalise_rows
from .._checks.arrays import count_rows, is_dataset, is_module, is_tensor
from .._checks.labels import check_class_count, encode_ids, encode_labels, warn_of_column_vector
from .._checks.parameters import check_device, draw_seed, make_rng
from .._checks.weights import check_class_weight, check_sample_weight
from .._hoc.shortlist import MAX_DENSE
from .._linear import LinearSolver
from .._manifold_estimator import ManifoldTransitionEstimator
from .._neighbors import start_search
from .._parallel import native_threads, row_blocks
from .._row_noise import ANCHOR, RowNoise
from .._state import StoredEstimator, public
from . import shallow, transitions
from .memory import require_linear_memory, require_scikit_memory
from .probabilities import empty_proba, true_proba
from .transitions import NoiseSource
from .validation import check_input, check_parameters, dataset_labels, is_scikit


@public
class NoiseCorrectedClassifier(ClassifierMixin, StoredEstimator):
    """Train a classifier of the true classes from noisy labels.

    Parameters
    ----------
    backbone : {"linear", "mlp"}, torch module, callable or classifier, default="linear"
        A module returns logits; it is copied, with its starting weights. A callable is a factory
        ``(n_features, n_classes) -> Module``. A scikit-learn classifier must take
        ``sample_weight``, and is trained on the posterior of the true classes.
    transition : estimator, FrozenEstimator, array-like or "precomputed", default=None
        The noise model. An estimator is cloned and fitted in ``fit``; None is
        :class:`HOCTransitionEstimator`. "precomputed" reads a matrix from each row's last
        ``n_classes ** 2`` columns, as a ``passthrough=True`` step writes it.
    labels : array-like of shape (n_classes,), default=None
        The class of each row and column of an array. By default, the sorted classes of y.
    correction : {"forward", "backward", "reweight", "none"}, default="forward"
        The loss; see :mod:`sklearn_noisyT.nn`. "none" estimates no noise.
    recipe : {"auto", "once", "staged", "joint", "dividemix"}, default="auto"
        "once" estimates the noise and then trains. "staged" trains through a global matrix, and
        then through T(x) from the new features. "joint" trains a transition head with the network.
        "dividemix" adds a second network and MixUp to that. "auto" is "once" on embeddings and
        "staged" on other input, or "joint" there with a :class:`ManifoldTransitionEstimator`; it
        also makes the default noise model local, and adds the estimator's posterior to the loss.
    alpha : float, default=None
        For "linear", the L2 penalty, on features of total variance 1; None chooses it, and the
        sharpness of the probabilities, on held-out rows. For a network, the weight decay; None is
        0.05 with AdamW and 0.0005 with SGD.
    class_weight : dict or "balanced", default=None
        Weights of the true classes. They scale the predicted odds, as weighting the loss would at
        its optimum; weighting rows by their noisy labels would change the noise itself.
    max_epochs : int, default=None
        The epochs of all stages together. None is 12, or enough for 1,000 steps, up to 200. This
        and the next twelve apply to networks only.
    warm_up_epochs : int, default=None
        How many of them train on the labels as given, where a recipe needs that. None is a quarter.
    batch_size : int, default=128
        Rows a step.
    learning_rate : float, default=None
        The largest step. None is 0.002 for AdamW and 0.05 for SGD; use less to fine-tune.
    optimizer : {"adamw", "sgd"} or callable, default="adamw"
        A callable takes the parameters and returns an optimiser, with a step and decay of its own.
    schedule : {"cosine", "constant"} or callable, default="cosine"
        The step's course in each stage. A callable takes the optimiser and returns a scheduler,
        which is stepped once an epoch.
    early_stopping : bool, default=True
        Keep each stage's epoch with the best likelihood of held-out labels through the noise.
    validation_fraction : float, default=0.1
        The share of the rows that is held out for that, up to 5,000 of them.
    n_iter_no_change : int, default=5
        A stage ends after this many epochs without a better one.
    augment : callable, default=None
        Takes a training batch, as a tensor on the device, and returns it changed.
    balanced_batches : bool, default=False
        Draw each class equally often.
    feature_layer : str, default=None
        The layer, by its name in ``named_modules()``, whose output the noise model reads. None
        takes the input of the last linear or convolutional layer to run.
    mixed_precision : bool, default=None
        Train in half precision where that is safe. None does on CUDA.
    checkpoint_dir : str or path, default=None
        Save there after each epoch. A fit with the same data and settings resumes from it.
    device : str or torch.device, default="auto"
        "auto" trains a network on CUDA where there is one, and the linear backbone where X is.
    n_jobs : int, default=None
        The number of threads, also of a transition estimator that sets none. Above 1, one fewer
        processes load a Dataset.
    random_state : int, Generator or RandomState, default=None
        Seeds all of the fit: the estimate, starting weights, batches, dropout and augmentation.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    transition_matrix_ : ndarray of shape (n_classes, n_classes)
        The global matrix of the last estimate.
    transition_estimator_ : estimator or None
        The estimator that made it.
    recipe_ : str
        The recipe that ran.
    coef_, intercept_, alpha_ : ndarray, ndarray, float
        The linear backbone's weights, of shape (n_classes, n_features), bias and penalty.
    module_, peer_module_ : torch module
        The trained network, on the CPU, and DivideMix's second one or None.
    estimator_ : classifier
        The fitted scikit-learn backbone, whose classes are indices into ``classes_``.
    history_ : list of dict
        For each epoch of a network: "stage", "epoch", "train_loss", and with early stopping
        "validation_loss" and "validation_accuracy" (on the labels as given).
    n_iter_ : int
        The epochs run, or the linear solver's steps.
    n_features_in_ : int
        The length of X's second axis in ``fit``.
    feature_names_in_ : ndarray of str
        The columns' names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_noisyT import NoiseCorrectedClassifier, noise
    >>> X, y = load_digits(return_X_y=True)
    >>> noisy = noise.flip_pairs(y[::2], 0.3, random_state=0)
    >>> NoiseCorrectedClassifier(random_state=0).fit(X[::2], noisy).score(X[1::2], y[1::2]) > 0.9
    True
    """

    __metadata_request__fit: ClassVar = {"label_groups": True}

    def __init__(
        self,
        backbone: Any = "linear",
        *,
        transition: Any = None,
        labels: Any = None,
        correction: str = "forward",
        recipe: str = "auto",
        alpha: float | None = None,
        class_weight: Any = None,
        max_epochs: int | None = None,
        warm_up_epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        optimizer: Any = "adamw",
        schedule: Any = "cosine",
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        augment: Any = None,
        balanced_batches: bool = False,
        feature_layer: str | None = None,
        mixed_precision: bool | None = None,
        checkpoint_dir: Any = None,
        device: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.backbone = backbone
        self.transition = transition
        self.labels = labels
        self.correction = correction
        self.recipe = recipe
        self.alpha = alpha
        self.class_weight = class_weight
        self.max_epochs = max_epochs
        self.warm_up_epochs = warm_up_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.schedule = schedule
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.augment = augment
        self.balanced_batches = balanced_batches
        self.feature_layer = feature_layer
        self.mixed_precision = mixed_precision
        self.checkpoint_dir = checkpoint_dir
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, label_groups: Any = None
    ) -> Self:
        """Estimate the noise, and train the backbone through it.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            Embeddings, sparse features or images. Values reach a module as they are, as floats.
        y : array-like of shape (n_samples,)
            The noisy labels. A Dataset of ``(input, label)`` items may go without.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in training. The noise is estimated from all rows alike.
        label_groups : array-like of shape (n_samples,), default=None
            Rows with the same value share one act of labelling. They count once in the estimate,
            and are held out together.

        Returns
        -------
        self
            The fitted classifier.
        """
        check_parameters(self)
        rng, device = make_rng(self.random_state), check_device(self.device, X)
        with self._fitting():
            X = check_input(X, self, reset=True)
            n_rows = count_rows(X)
            y = dataset_labels(X) if y is None and is_dataset(X) else y
            self.classes_, labels = encode_labels(y, n_rows)
            warn_of_column_vector(y)
            check_class_count(self.classes_, labels)
            weights = check_sample_weight(sample_weight, n_rows)
            class_weights = check_class_weight(self.class_weight, self.classes_)
            groups = np.arange(n_rows)
            if label_groups is not None:
                groups = encode_ids(label_groups, "label_groups", n_rows)[1]

            n_classes, seed = len(self.classes_), draw_seed(rng)
            runtime = {"device": self.device, "n_jobs": self.n_jobs, "verbose": self.verbose}
            source = NoiseSource(
                self.classes_, labels, label_groups, {**runtime, "random_state": seed}
            )
            # Backward correction inverts each row's matrix, at K ** 3 steps a row.
            source.may_be_local = self.correction != "backward" or n_classes <= MAX_DENSE
            transitions.refuse_bare_matrices(X, getattr(self, "feature_names_in_", None), n_classes)
            flat = self._are_embeddings(X)
            X = transitions.resolve(source, self.transition, self.labels, X, flat)
            if self.correction == "none":
                source.fixed, source.fitted = RowNoise(np.eye(n_classes), labels), None
            self.recipe_ = self._choose_recipe(flat, source)
            self._model: dict[str, Any] = {}
            self.history_: list[dict[str, Any]] = []
            linear = isinstance(self.backbone, str) and self.backbone == "linear" and flat
            if is_scikit(self.backbone) or (linear and self.recipe_ == "once"):
                self._fit_shallow(X, source, weights, groups, device, rng)
            else:
                self._fit_network(X, source, weights, groups, flat, seed)
            self.transition_estimator_ = source.fitted

            if class_weights is None:
                shares = np.bincount(labels, weights) / weights.sum()
                class_weights = 1 / transitions.true_shares(shares, self.transition_matrix_)
            self._model.update(
                class_weights=class_weights,
                precomputed=isinstance(self.transition, str),
                per_row=source.fixed is None or source.fixed.matrices is not None,
            )
        return self

    def _are_embeddings(self, X: Any) -> bool:
        """Whether the noise can be estimated on X itself, unlike on images or token indices."""
        if is_dataset(X) or X.ndim != 2:
            return False
        if isinstance(self.backbone, str) or is_scikit(self.backbone):
            return True
        from .deep import takes_indices

        return not takes_indices(self, X)

    def _choose_recipe(self, flat: bool, source: NoiseSource) -> str:
        if self.recipe != "auto":
            return self.recipe
        if flat or source.fixed is not None:
            return "once"
        manifold = isinstance(self.transition, ManifoldTransitionEstimator)
        return "joint" if manifold and self.correction == "forward" else "staged"

    @property
    def _anchor(self) -> float:
        return ANCHOR if self.recipe == "auto" and self.correction == "forward" else 0.0

    def _fit_shallow(
        self,
        X: Any,
        source: NoiseSource,
        weights: np.ndarray,
        groups: np.ndarray,
        device: str,
        rng: np.random.Generator,
    ) -> None:
        require = require_scikit_memory if is_scikit(self.backbone) else require_linear_memory
        require(X, len(self.classes_))
        noise = source.estimate(X, local=self.recipe == "auto")
        self.transition_matrix_ = noise.T
        if is_scikit(self.backbone):
            noise = noise if self.correction == "none" else source.with_posterior(noise, X)
            with native_threads(self.n_jobs):
                self.estimator_ = shallow.fit_scikit(
                    self.backbone, X, noise, weights, self.correction, draw_seed(rng)
                )
            self.n_iter_ = 1
            return
        anchor = 0 if noise.posterior is None else self._anchor
        folds = rng.permutation(groups.max() + 1)[groups]
        with start_search("auto", device, rng, self.n_jobs, self.verbose) as search:
            solver = LinearSolver(X, weights, search.device, rng, search.workers)
            found = shallow.fit_linear(solver, noise, self.correction, anchor, self.alpha, folds)
        self.coef_, self.intercept_ = found.coef, found.intercept
        self.alpha_, self.n_iter_ = found.alpha, found.n_iter

    def _fit_network(
        self,
        X: Any,
        source: NoiseSource,
        weights: np.ndarray,
        groups: np.ndarray,
        flat: bool,
        seed: int,
    ) -> None:
        from .deep import fit_network

        course, self._model = fit_network(self, X, source, weights, groups, flat, seed)
        modules = [network.module.cpu() for network in course.networks]
        self.module_, self.peer_module_ = [*modules, None][:2]
        assert course.T is not None
        self.transition_matrix_, self.history_ = course.T, course.lesson.trainer.state["history"]
        self.n_iter_ = len(self.history_)

    def _read(self, X: Any) -> tuple[Any, Callable[[np.ndarray], np.ndarray] | None]:
        """Return validated features, and any precomputed matrices."""
        check_is_fitted(self)
        X = check_input(X, self, reset=False)
        if self._model["precomputed"]:
            return transitions.split_precomputed(X, len(self.classes_))
        return X, None

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each true class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        X = self._read(X)[0]
        proba = empty_proba(X, len(self.classes_))
        for block, values in true_proba(self, X):
            proba[block] = normalise_rows((values + 1e-300) * self._model["class_weights"])
        return proba

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest true class.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values from ``classes_``.
        """
        blocks = true_proba(self, self._read(X)[0])
        weights = self._model["class_weights"]
        likeliest = [((values + 1e-300) * weights).argmax(axis=1) for _, values in blocks]
        return self.classes_[np.concatenate(likeliest)]

    def predict_noisy_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each label that a row would be given.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), or torch Dataset
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The true classes' probabilities, without class weights, times the row's matrix.
        """
        X, matrices = self._read(X)
        proba = empty_proba(X, len(self.classes_))
        for block, values in true_proba(self, X):
            proba[block] = values
        matrices = (
            (matrices or transitions.row_matrices(self, X)) if self._model["per_row"] else None
        )
        if matrices is None:
            return proba @ self.transition_matrix_
        for block in row_blocks(len(proba), proba.shape[1] ** 2, 2**24):
            rows = np.arange(block.start, block.stop)
            proba[block] = np.einsum("ni,nij->nj", proba[block], matrices(rows))
        return proba

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for name, value in state.items():
            if is_tensor(value):
                state[name] = value.detach().cpu()
            elif is_module(value) and any(not t.is_cpu for t in value.state_dict().values()):
                state[name] = copy.deepcopy(value).cpu()
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transition_matrix_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags
