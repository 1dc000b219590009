"""From a dataset to its findings."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import __version__
from .._inputs.labels import NO_LABEL
from .._utils.persistence import FORMAT_VERSION, naming_the_file
from .._utils.typing import IntArray
from ..embedding import ImageEmbedder, TextEmbedder
from .categories import Categories, merge_spellings, read_classes
from .dataset import Dataset, Request, counted, shorten
from .findings import Findings, Fit
from .label_fit import fit_labels
from .leaks import leave_out_leaks
from .readers.answers import Answers, read_answers
from .review import Review
from .summary import summarise_noise
from .vote_fit import VoteList, fit_votes
from .vote_items import describes_items, number_items, to_items

_MAX_DUPLICATES = 10_000  # in the summary


def _usable_rows(data: Dataset, notes: list[str]) -> IntArray:
    if data.empty_rows and not (data.images and data.features is None):
        content = "text" if data.features is None else "any feature"
        notes.append(f"Left out {counted(len(data.empty_rows), 'row')} without {content}.")
    return np.delete(np.arange(len(data)), list(data.empty_rows))


def _features(data: Dataset, request: Request, verbose: bool) -> tuple[Any, str | None]:
    """Return the features, and the model that made them. Votes may have neither."""
    items: Any = data.images or data.texts
    if data.features is not None or not items:
        if request.model or request.save_embeddings:
            raise ValueError("--model and --save-embeddings need images or a --text-column.")
        return data.features, None
    embedder = (ImageEmbedder if data.images else TextEmbedder)(
        device=request.device, verbose=verbose
    )
    embedder.set_params(model=request.model or embedder.model)
    if request.save_embeddings is None:
        return embedder.transform(items), embedder.model
    with naming_the_file(request.save_embeddings):
        request.save_embeddings.parent.mkdir(parents=True, exist_ok=True)
        return embedder.transform_to_file(items, request.save_embeddings), embedder.model


def _read_sources(data: Dataset, notes: list[str]) -> np.ndarray | None:
    if data.sources is None:
        return None
    return merge_spellings(data.sources, "source", notes).values("(none)")


def _read_votes(data: Dataset, request: Request, notes: list[str]) -> VoteList | None:
    if not (data.are_votes and describes_items(data)):
        return None
    sources = _read_sources(data, notes)
    assert sources is not None
    return VoteList(number_items(data), sources, read_classes(data.labels, request, notes))


def analyse(data: Dataset, request: Request, notes: list[str], *, verbose: bool) -> Findings:
    if votes := _read_votes(data, request, notes):
        data = replace(to_items(data, notes), labels=votes.commonest().values("").tolist())
    rows = _usable_rows(data, notes)
    used = data.take(rows.tolist()) if data.empty_rows else data
    sources: np.ndarray | None
    if votes:
        votes = votes.select(rows)
        classes, sources = votes.commonest(), votes.sources
    else:
        classes, sources = read_classes(used.labels, request, notes), _read_sources(used, notes)
    given = _given_labels(data, rows, classes, request)
    answers = read_answers(data, given, classes.names, request, notes)
    review = Review.of(answers, rows)

    if not votes:
        leave_out_leaks(used, classes, request, notes)
    X, model = _features(used, request, verbose)
    if votes:
        fit = fit_votes(X, votes, review, request)
    else:
        fit = fit_labels(X, classes.values(), sources, review, request, verbose=verbose)

    figures, T = summarise_noise(fit, votes.classes if votes else classes, sources)
    summary = {
        "format_version": FORMAT_VERSION,
        "sklearn_noisyT_version": __version__,
        "input": shorten(request.input.absolute().name, 255),
        "model": model,
        "seed": request.seed,
        "n_rows": len(rows),
        "n_votes": sum(figures["class_counts"]) if votes else None,
        "n_unlabeled": int((classes.codes == NO_LABEL).sum()),
        "n_features": 0 if X is None else X.shape[1],
        "feature_columns": used.feature_names,
        "n_verified": len(answers.true_labels),
        "n_drawn": fit.n_drawn,
        "n_unanswered": len(set().union(*answers.samples) - set(answers.true_labels)),
        "warnings": [*used.doubts, *fit.warnings],
        "notes": notes,
        **figures,
    }
    return _findings(data, rows, given, answers, fit, summary, T)


def _given_labels(
    data: Dataset, rows: IntArray, classes: Categories, request: Request
) -> list[str]:
    """Name each row's label by its class. A row that was left out may have one of its own."""
    labels = np.empty(len(data), dtype=object)
    labels[rows] = classes.values("")
    if left_out := list(data.empty_rows):
        typed = [*classes.names, *(data.labels[row] for row in left_out)]
        merged = merge_spellings(typed, "label", [], request.unlabeled, exact=request.exact_labels)
        names = np.array([*merged.names, ""], dtype=object)
        names[merged.codes[: len(classes.names)]] = classes.names
        labels[left_out] = names[merged.codes[len(classes.names) :]]
    return labels.tolist()


def _findings(
    data: Dataset,
    rows: IntArray,
    given: list[str],
    answers: Answers,
    fit: Fit,
    summary: dict[str, Any],
    T: np.ndarray,
) -> Findings:
    """Give the fit's results the dataset's rows. Without an estimate, none gets a suggestion."""
    suggested, error_proba = np.full(len(data), "", dtype=object), np.full(len(data), np.nan)
    chances = np.ones(len(data))
    chances[rows] = fit.chances
    issues = [row for row, name in answers.true_labels.items() if given[row] not in ("", name)]
    if fit.has_estimate:
        suggested[rows], error_proba[rows] = fit.suggested, fit.error_proba
        issues = rows[fit.issues].tolist()
    for row, name in answers.true_labels.items():
        suggested[row], error_proba[row] = name, given[row] != name
    error_proba[np.equal(np.array(given, dtype=object), "")] = np.nan

    duplicates, numbers = rows[fit.duplicates].tolist(), data.numbers()
    summary |= {
        "n_label_issues": len(issues),
        "n_outliers": len(fit.outliers),
        "n_near_duplicates": len(duplicates),
        "near_duplicates": [[numbers[a], numbers[b]] for a, b in duplicates[:_MAX_DUPLICATES]],
    }
    return Findings(
        data=data,
        summary=summary,
        transition=T,
        given=given,
        suggested=suggested.tolist(),
        error_proba=error_proba,
        true_labels=answers.true_labels,
        chances=chances,
        issues=issues,
        sample=rows[fit.sample].tolist(),
        outliers=dict(
            zip(rows[fit.outliers].tolist(), fit.outlier_distances.tolist(), strict=True)
        ),
        duplicates=duplicates,
    )
