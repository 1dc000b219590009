"""Plots of a transition matrix, of where the noise lies, of training, and of cleaning.

They need the ``plot`` extra.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from ._inputs.features import check_features
from ._inputs.labels import as_column, positions_in
from ._inputs.matrices import check_transition_matrix
from ._inputs.parameters import check_number, check_option, draw_seed, make_rng
from ._utils.arrays import to_host
from ._utils.blocks import row_blocks
from ._utils.messages import first_few, import_optional

__all__ = [
    "ErrorsLeftDisplay",
    "NoiseMapDisplay",
    "TrainingHistoryDisplay",
    "TransitionMatrixDisplay",
]

_MAX_CLASSES_WITH_VALUES = 15
_MAX_TICKS = 30
_TSNE_AXES = 50
_VALUE_NAMES = {
    "label_error": "Chance that the label is wrong",
    "flip_rate": "Local share of wrong labels",
}


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return import_optional("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _final_step(estimator: Any, attribute: str) -> tuple[Any, list[Any]]:
    """Return the fitted estimator inside searches and pipelines, and the steps before it."""
    before = []
    while isinstance(estimator := getattr(estimator, "best_estimator_", estimator), Pipeline):
        *steps, estimator = (step for _, step in estimator.steps)
        before += [step for step in steps if step not in (None, "passthrough")]
    if not hasattr(estimator, attribute):
        if hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise ValueError(f"This plot needs {attribute}, which {type(estimator).__name__} lacks.")
    return estimator, before


class TransitionMatrixDisplay:
    """A transition matrix as a heat map, with a row for each true class.

    Parameters
    ----------
    transition_matrix : array-like of shape (n_classes, n_classes)
        ``[i, j]`` is P(given label j | true class i).
    display_labels : array-like of shape (n_classes,), default=None
        The classes' names. None numbers them from 0.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The heat map.
    text_ : ndarray of shape (n_classes, n_classes) or None
        The figures written in the cells.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.
    """

    def __init__(self, transition_matrix: Any, *, display_labels: Any = None) -> None:
        self.transition_matrix = transition_matrix
        self.display_labels = display_labels

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, display_labels: Any = None, ax: Any = None, **kwargs: Any
    ) -> Self:
        """Plot a fitted estimator's matrix.

        Parameters
        ----------
        estimator : estimator
            Anything with a ``transition_matrix_``, or a pipeline or search that ends in it.
        display_labels : array-like of shape (n_classes,), default=None
            The names to show. None takes ``classes_``.
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`plot`.

        Returns
        -------
        TransitionMatrixDisplay
            The display.
        """
        final, _ = _final_step(estimator, "transition_matrix_")
        labels = final.classes_ if display_labels is None else display_labels
        return cls(final.transition_matrix_, display_labels=labels).plot(ax, **kwargs)

    def plot(
        self,
        ax: Any = None,
        *,
        include_values: bool | None = None,
        colorbar: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Draw the matrix.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        include_values : bool, default=None
            Whether to write each entry in its cell, in percent. None does for up to 15 classes.
        colorbar : bool, default=True
            Whether to add a colour bar.
        **kwargs : dict
            Passed to ``imshow``. By default the colours follow the entries' square roots, so
            that small flips show beside the diagonal.

        Returns
        -------
        self
            The display.
        """
        T = check_transition_matrix(self.transition_matrix)
        labels = np.arange(len(T)) if self.display_labels is None else self.display_labels
        labels = as_column(labels, "display_labels", len(T))
        ax = _axes(ax)
        from matplotlib.colors import PowerNorm
        from matplotlib.ticker import PercentFormatter

        if not {"norm", "vmin", "vmax"} & set(kwargs):
            kwargs["norm"] = PowerNorm(0.5, vmin=0, vmax=1)
        self.im_ = ax.imshow(T, **{"cmap": "Blues", "interpolation": "nearest", **kwargs})
        self.text_ = None
        if len(T) <= _MAX_CLASSES_WITH_VALUES if include_values is None else include_values:
            self.text_ = np.empty(T.shape, dtype=object)
            is_dark = self.im_.to_rgba(T)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
            for (i, j), share in np.ndenumerate(T):
                text = f"{100 * share:.0f}" if share > 0.005 else ""
                color = "white" if is_dark[i, j] else "black"
                self.text_[i, j] = ax.text(j, i, text, ha="center", va="center", color=color)

        ticks = np.arange(0, len(T), -(-len(T) // _MAX_TICKS))
        names = [str(label) for label in labels[ticks]]
        style = {"parse_math": False, "fontsize": "x-small" if len(ticks) > 20 else None}
        slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(ticks, names, **style, **(slant if sum(map(len, names)) > 30 else {}))
        ax.set_yticks(ticks, names, **style)
        ax.set(xlabel="Given label", ylabel="True class")
        if colorbar:
            ax.figure.colorbar(self.im_, ax=ax, format=PercentFormatter(1))
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _project(X: Any, method: str, seed: int) -> np.ndarray:
    n_axes = min(2 if method == "pca" else _TSNE_AXES, min(X.shape) - sp.issparse(X))
    if X.shape[1] > 2:
        X = PCA(n_axes, random_state=seed).fit_transform(X.astype(np.float64))
    X = X.toarray() if sp.issparse(X) else X
    if X.shape[1] <= 2:
        return np.pad(X, [(0, 0), (0, 2 - X.shape[1])])
    return TSNE(perplexity=min(30, (len(X) - 1) / 3), random_state=seed).fit_transform(X)


def _flip_rates(estimator: Any, X: Any, n_rows: int, classes: np.ndarray | None) -> np.ndarray:
    """Each row's chance of a flip, given its class or else over the class prior."""
    prior = estimator.class_prior_
    blocks = (_safe_indexing(X, block) for block in row_blocks(n_rows, len(prior) ** 2))
    kept = np.vstack(
        [estimator.predict_transition(part).diagonal(0, 1, 2).copy() for part in blocks]
    )
    if classes is None:
        return 1 - kept @ prior
    return 1 - kept[np.arange(n_rows), positions_in(estimator.classes_, classes, "classes_")]


class NoiseMapDisplay:
    """Rows on a 2-D map, coloured by how noisy their labels are.

    Parameters
    ----------
    coordinates : array-like of shape (n_points, 2)
        The rows' places on the map.
    values : array-like of shape (n_points,)
        A probability for each.
    value_name : str, default=None
        The title of the colour bar.

    Attributes
    ----------
    scatter_ : matplotlib.collections.PathCollection
        The points, drawn with the noisiest on top.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.
    """

    def __init__(self, coordinates: Any, values: Any, *, value_name: str | None = None) -> None:
        self.coordinates = coordinates
        self.values = values
        self.value_name = value_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        values: str = "label_error",
        classes: Any = None,
        projection: Any = "tsne",
        subsample: int | None = 2000,
        random_state: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Map the rows of X, and colour them by a fitted transition estimator.

        Parameters
        ----------
        estimator : estimator
            A transition estimator, or a pipeline or search that ends in one. The map shows the
            features that reach the last step.
        X : array-like of shape (n_samples, n_features)
            The rows.
        values : {"label_error", "flip_rate"}, default="label_error"
            "label_error" is ``label_error_proba_``, and needs the X of ``fit``. "flip_rate" is one
            minus the diagonal of ``predict_transition(X)``, averaged by ``class_prior_``; it
            varies only if the matrix depends on the row.
        classes : array-like of shape (n_samples,), default=None
            Each row's likeliest class, such as ``suggested_labels_``. "flip_rate" is then that
            class's alone, and not diluted by classes that don't occur near the row.
        projection : {"tsne", "pca"} or array-like of shape (n_samples, 2), default="tsne"
            How to make the map, or a map of your own.
        subsample : int or None, default=2000
            The most rows to show, chosen at random.
        random_state : int, Generator or RandomState, default=None
            Seeds the choice of rows and the projection.
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`plot`.

        Returns
        -------
        NoiseMapDisplay
            The display.
        """
        import_optional("matplotlib", "plot")  # before the slow projection
        check_option(values, "values", tuple(_VALUE_NAMES))
        check_number(subsample, "subsample", 2, integer=True, optional=True)
        final, before = _final_step(estimator, "label_error_proba_")
        X = X.tocsr() if sp.issparse(X) else X
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if values == "label_error" and n_rows != len(final.label_error_proba_):
            raise ValueError(
                f"X has {n_rows} rows, but the estimator was fitted on "
                f"{len(final.label_error_proba_)}. Pass the X of fit, or values='flip_rate'."
            )
        if isinstance(projection, str):
            check_option(projection, "projection", ("tsne", "pca"))
        elif np.shape(projection) != (n_rows, 2):
            raise ValueError(f"projection has shape {np.shape(projection)}, not ({n_rows}, 2).")

        rng = make_rng(random_state)
        rows = np.sort(rng.permutation(n_rows)[:subsample])
        X = _safe_indexing(X, rows)
        for step in before:
            X = step.transform(X)
        if isinstance(projection, str):
            coordinates = _project(check_features(X), projection, draw_seed(rng))
        else:
            coordinates = to_host(check_features(projection)[rows])
        if values == "flip_rate":
            classes = None if classes is None else as_column(classes, "classes", n_rows)[rows]
            shown = _flip_rates(final, X, len(rows), classes)
        else:
            shown = final.label_error_proba_[rows]
        return cls(coordinates, shown, value_name=_VALUE_NAMES[values]).plot(ax, **kwargs)

    def plot(self, ax: Any = None, *, colorbar: bool = True, **kwargs: Any) -> Self:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        colorbar : bool, default=True
            Whether to add a colour bar.
        **kwargs : dict
            Passed to ``scatter``.

        Returns
        -------
        self
            The display.
        """
        values = as_column(self.values, "values").astype(float)
        if (shape := np.shape(self.coordinates)) != (len(values), 2):
            raise ValueError(f"coordinates has shape {shape}, not ({len(values)}, 2).")
        order = np.argsort(values, kind="stable")
        x, y = check_features(self.coordinates)[order].T
        ax = _axes(ax)
        from matplotlib.colors import LinearSegmentedColormap
        from matplotlib.ticker import PercentFormatter

        colours = LinearSegmentedColormap.from_list("noise", ["#bcd2e0", "#f5a04a", "#a3160f"])
        style: dict[str, Any] = {"s": 10, "linewidths": 0, "cmap": colours}
        if "norm" not in kwargs:
            style.update(vmin=0, vmax=max(values.max(), 0.1))
        self.scatter_ = ax.scatter(x, y, c=values[order], **{**style, **kwargs})
        ax.set(xticks=[], yticks=[])
        if colorbar:
            ax.figure.colorbar(
                self.scatter_, ax=ax, label=self.value_name, format=PercentFormatter(1)
            )
        self.ax_, self.figure_ = ax, ax.figure
        return self


class TrainingHistoryDisplay:
    """Losses and other figures by epoch, with the stages of training side by side.

    Parameters
    ----------
    history : list of dict
        One entry an epoch, with its "stage", its "epoch" within the stage, and the figures.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
        The line of each metric, which breaks between stages.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.
    """

    def __init__(self, history: Sequence[Mapping[str, Any]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        """Plot a fitted estimator's history.

        Parameters
        ----------
        estimator : estimator
            Anything with a ``history_``, or a pipeline or search that ends in it.
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`plot`.

        Returns
        -------
        TrainingHistoryDisplay
            The display.
        """
        return cls(_final_step(estimator, "history_")[0].history_).plot(ax, **kwargs)

    def plot(
        self, ax: Any = None, *, metrics: str | Sequence[str] | None = None, **kwargs: Any
    ) -> Self:
        """Draw the history.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        metrics : str or list of str, default=None
            The keys to draw, such as "validation_accuracy". None draws "train_loss", and
            "validation_loss" if there is one.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        self
            The display.
        """
        if not len(self.history):
            raise ValueError("The history is empty: no epoch was trained.")
        known = sorted({key for entry in self.history for key in entry} - {"stage", "epoch"})
        if metrics is None:
            metrics = ["train_loss", *({"validation_loss"} & set(known))]
        metrics = [metrics] if isinstance(metrics, str) else list(metrics)
        if not metrics or set(metrics) - set(known):
            raise ValueError(f"metrics must be among {first_few(known, 20)}; got {metrics!r}.")

        ax = _axes(ax)
        epochs: list[float] = []
        entries: list[Mapping[str, Any]] = []
        middles = {}
        stages = groupby(enumerate(self.history, 1), lambda pair: pair[1]["stage"])
        for stage, members in stages:
            numbers, stage_entries = zip(*members, strict=True)
            if epochs:
                ax.axvline(numbers[0] - 0.5, color="0.8", linewidth=1)
            middles[np.mean(numbers)] = stage
            # A gap, since each stage has a loss of its own.
            epochs += [*numbers, np.nan]
            entries += [*stage_entries, {}]
        self.lines_ = {}
        for name in metrics:
            figures = np.array([entry.get(name) for entry in entries], dtype=float)
            style = {"label": name.replace("_", " "), "marker": ".", **kwargs}
            (self.lines_[name],) = ax.plot(epochs, figures, **style)
        ax.set_xlabel("Epoch")
        top = ax.secondary_xaxis("top")
        top.set_xticks([*middles], [*middles.values()], rotation=30, ha="left")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


class ErrorsLeftDisplay:
    """The errors left against the reviews: measured so far, and expected from here.

    Parameters
    ----------
    so_far, expected : array-like of shape (n_points, 4)
        Each point has the number of reviews, the share of wrong labels, and the two ends of its
        range.
    max_error : float, default=None
        The target.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
        The lines "so far", "expected" and "target", so far as there are any.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.
    """

    def __init__(self, so_far: Any, expected: Any, *, max_error: float | None = None) -> None:
        self.so_far = np.reshape(so_far, (-1, 4))
        self.expected = np.reshape(expected, (-1, 4))
        self.max_error = max_error

    @classmethod
    def from_audit(cls, audit: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        """Plot an audit's progress.

        Parameters
        ----------
        audit : Audit
            The audit, with or without answers.
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`plot`.

        Returns
        -------
        ErrorsLeftDisplay
            The display.
        """
        summary = audit.summary
        return cls(**summary["errors_left_curve"], max_error=summary["max_error"]).plot(
            ax, **kwargs
        )

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the curves, each within its range.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        self
            The display.
        """
        ax, self.lines_ = _axes(ax), {}
        curves = {"so far": (self.so_far, ".-"), "expected": (self.expected, "--")}
        for name, (points, style) in curves.items():
            if len(points):
                n_reviews, estimate, low, high = points.T
                options = {"label": name, "color": "C0", **kwargs}
                (self.lines_[name],) = ax.plot(n_reviews, estimate, style, **options)
                color = self.lines_[name].get_color()
                ax.fill_between(n_reviews, low, high, color=color, alpha=0.15, linewidth=0)
        if self.max_error is not None:
            self.lines_["target"] = ax.axhline(self.max_error, color="C3", lw=1, label="target")
        ax.set(xlabel="Reviews", ylabel="Share of wrong labels")
        ax.set_ylim(bottom=0)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
