"""One audit, from start to finish."""

import sys
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

from .. import metrics, noise
from .._audit.analysis import analyse
from .._audit.dataset import (
    ISSUES,
    LABELS,
    MATRIX,
    OUTLIERS,
    RANGE_CAVEAT,
    REPORT,
    REVIEW,
    Request,
    counted,
    shorten,
)
from .._audit.findings import Findings
from .._audit.readers.inputs import read_dataset
from .._audit.writers import spreadsheets
from .._audit.writers.outputs import (
    check_destination,
    choose_names,
    edited_issues,
    origin_of,
    write_results,
)
from .._audit.writers.report import render_report
from .._audit.writers.wording import basis, headline, percent, range_name
from .._inputs.parameters import check_number
from .._transition.hoc import HOCTransitionEstimator
from .._utils.devices import check_device


def _summarise(findings: Findings, request: Request) -> Iterator[str]:
    summary, out = findings.summary, request.out
    yield (
        f"{counted(summary['n_rows'], 'item' if summary['n_votes'] else 'row')}, "
        f"{len(summary['classes']):,} classes, {counted(summary['n_features'], 'feature')}."
    )
    yield from (f"Note: {note}" for note in summary["notes"])
    low, high = map(percent, summary["noise_rate_range"])
    rate_range = (
        f" The {range_name(summary)} is {low} to {high}." if summary["has_estimate"] else ""
    )
    yield f"{headline(summary)}.{rate_range}"
    yield from basis(summary)
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    unit = "vote" if summary["n_votes"] else "row"
    for pair in summary["confused_pairs"][:3]:
        yield (
            f"{percent(pair['rate'])} of {pair['true_class']!r} is labelled "
            f"{pair['given_label']!r}: about {counted(pair['n_rows'], unit)}."
        )
    if findings.duplicates:
        yield f"Near-duplicates with different labels: {counted(len(findings.duplicates), 'pair')}."
    if findings.outliers:
        yield f"{counted(len(findings.outliers), 'outlier')}: {out / summary['files'][OUTLIERS]}"
    if summary["has_estimate"]:
        yield f"{counted(len(findings.open_issues()), 'row')} to check: {out / ISSUES}"
        yield f"The labels to use: {out / summary['files'][LABELS]}"
    yield f"Report: {out / REPORT}"


def run_audit(request: Request) -> None:
    check_number(request.seed, "--seed", 0, integer=True)
    check_number(request.review_size, "--review-size", 0, integer=True, optional=True)
    check_device(request.device)
    check_destination(request)
    notes: list[str] = []
    findings = analyse(read_dataset(request, notes), request, notes, verbose=sys.stderr.isatty())
    review = spreadsheets.review_csv(findings)
    names = findings.summary["files"] = choose_names(request, review, notes)
    files = {
        **edited_issues(request, notes),
        MATRIX: spreadsheets.matrix_csv(findings),
        ISSUES: spreadsheets.issues_csv(findings),
        names[LABELS]: spreadsheets.labels_csv(findings),
        names[REVIEW]: review,
        names[OUTLIERS]: spreadsheets.outliers_csv(findings),
        REPORT: render_report(findings, origin_of(request)),
    }
    write_results(request, findings.summary, files)
    for line in _summarise(findings, request):
        print(shorten(line, 600))


def _percentages(row: np.ndarray) -> str:
    return "".join(f"{round(100 * share) or '.':>3}" for share in row)


def run_demo() -> None:
    X, y = load_digits(return_X_y=True)
    noisy = noise.flip_pairs(y, 0.3, random_state=0)
    estimator = HOCTransitionEstimator(random_state=0).fit(X, noisy)
    true, estimated = metrics.realised_transition_matrix(y, noisy), estimator.transition_matrix_

    print(f"{len(y):,} handwritten digits; 30% of the labels were flipped to the next digit.")
    print("Rows are true classes and columns given labels, in percent.\n")
    print(f"     {'estimated, from the noisy labels':<36}true")
    for digit, rows in enumerate(zip(estimated, true, strict=True)):
        print(f"{digit}: " + "      ".join(map(_percentages, rows)))
    low, high = estimator.noise_rate_range_
    wrong, issues = noisy != y, estimator.label_issues_
    error = metrics.transition_matrix_error(true, estimated)
    print(f"\nNoise rate: {estimator.noise_rate_:.1%} ({low:.1%} to {high:.1%})", end="")
    print(f"; truly {wrong.mean():.1%}")
    print(RANGE_CAVEAT)
    print(f"Matrix error (mean L1 of the rows): {error:.3f}")
    print(f"Rows flagged: {len(issues)}, of which {wrong[issues].sum()} are truly wrong")
