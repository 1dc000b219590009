"""From a dataset to its findings."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import __version__
from .._transition.hoc import HOCTransitionEstimator
from .._utils.persistence import FORMAT_VERSION
from .._utils.validation.labels import NO_LABEL
from ..embedding import ImageEmbedder, TextEmbedder
from ..exceptions import UnreliableEstimateWarning
from .categories import Categories, merge_spellings, read_classes
from .dataset import Dataset, Request, counted, shorten

_N_PAIRS = 20
_DIGITS = 6


@dataclass(frozen=True)
class Issue:
    row: int
    given: str
    suggested: str
    probability: float


@dataclass(frozen=True)
class Findings:
    summary: dict[str, Any]  # as in summary.json
    issues: list[Issue]


def _rounded(values: Any) -> Any:
    return np.round(np.asarray(values, dtype=float), _DIGITS).tolist()


def _usable_rows(data: Dataset, notes: list[str]) -> np.ndarray:
    if data.empty_rows:
        content = "text" if data.features is None else "any number"
        notes.append(f"Left out {counted(len(data.empty_rows), 'row')} without {content}.")
    return np.delete(np.arange(len(data.labels)), list(data.empty_rows))


def _features(
    data: Dataset, rows: np.ndarray, request: Request, verbose: bool
) -> tuple[Any, str | None]:
    """Return the features, and the model that made them."""
    if data.features is not None:
        if request.model or request.save_embeddings:
            raise ValueError("--model and --save-embeddings need images or a --text-column.")
        return data.features[rows] if data.empty_rows else data.features, None
    items: Any = data.images or data.texts
    embedder = (ImageEmbedder if data.images else TextEmbedder)(
        device=request.device, verbose=verbose
    )
    embedder.set_params(model=request.model or embedder.model)
    items = [items[row] for row in rows]
    if request.save_embeddings is None:
        return embedder.transform(items), embedder.model
    request.save_embeddings.parent.mkdir(parents=True, exist_ok=True)
    return embedder.transform_to_file(items, request.save_embeddings), embedder.model


def _fit(estimator: Any, X: Any, classes: Categories, sources: Any) -> list[str]:
    """Fit, and return the warnings that concern the estimate."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnreliableEstimateWarning)
        estimator.fit(X, classes.values(), sources=sources)
    return [str(warning.message) for warning in caught]


def _confused_pairs(T: np.ndarray, sizes: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    flips = sizes[:, None] * T * (1 - np.eye(len(T)))
    largest = np.argsort(-flips, axis=None, kind="stable")[:_N_PAIRS]
    return [
        {
            "true_class": names[true],
            "given_label": names[given],
            "rate": _rounded(T[true, given]),
            "n_rows": round(flips[true, given]),
        }
        for true, given in zip(*np.unravel_index(largest, T.shape), strict=True)
        if flips[true, given] > 0.5
    ]


def _by_source(estimator: Any, sources: np.ndarray, labelled: np.ndarray) -> list[dict[str, Any]]:
    codes = np.searchsorted(estimator.sources_, sources.astype(str))
    counts = np.bincount(codes[labelled], minlength=len(estimator.sources_))
    return [
        {
            "name": str(estimator.sources_[index]),
            "n_labels": int(counts[index]),
            "noise_rate": _rounded(estimator.source_noise_rates_[index]),
        }
        for index in np.argsort(-estimator.source_noise_rates_, kind="stable")
        if counts[index]
    ]


def analyse(data: Dataset, request: Request, notes: list[str], *, verbose: bool) -> Findings:
    rows = _usable_rows(data, notes)
    classes = read_classes([data.labels[row] for row in rows], request.unlabeled, notes)
    names, labelled = classes.names, classes.codes != NO_LABEL
    sources = None
    if data.sources is not None:
        typed = [data.sources[row] for row in rows]
        sources = merge_spellings(typed, "source", notes).values("(none)")
    X, model = _features(data, rows, request, verbose)

    estimator = HOCTransitionEstimator(
        unlabeled=[None], device=request.device, random_state=request.seed, verbose=verbose
    )
    doubts = _fit(estimator, X, classes, sources)
    order = np.searchsorted(estimator.classes_, names)
    T, prior = estimator.transition_matrix_[np.ix_(order, order)], estimator.class_prior_[order]
    counts = np.bincount(classes.codes[labelled], minlength=len(names))
    issues = [
        Issue(
            int(rows[index]),
            names[classes.codes[index]],
            str(estimator.suggested_labels_[index]),
            float(estimator.label_error_proba_[index]),
        )
        for index in estimator.label_issues_
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "sklearn_noisyT_version": __version__,
        "input": shorten(request.input.absolute().name, 255),
        "model": model,
        "seed": request.seed,
        "n_rows": len(rows),
        "n_unlabeled": int((~labelled).sum()),
        "n_features": X.shape[1],
        "feature_columns": data.feature_names,
        "noise_rate": _rounded(estimator.noise_rate_),
        "noise_rate_range": _rounded(estimator.noise_rate_range_),
        "n_label_issues": len(issues),
        "warnings": doubts,
        "notes": notes,
        "confused_pairs": _confused_pairs(T, prior * labelled.sum(), names),
        "sources": [] if sources is None else _by_source(estimator, sources, labelled),
        "classes": names,
        "class_counts": counts.tolist(),
        "class_prior": _rounded(prior),
        "transition_matrix": _rounded(T),
    }
    return Findings(summary, issues)
