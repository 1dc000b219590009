"""One audit, from start to finish."""

import sys
from collections.abc import Iterator

from .._utils.devices import check_device
from .._utils.validation.parameters import check_number
from .analysis import analyse
from .dataset import ISSUES, LABELS, MATRIX, OUTLIERS, REPORT, REVIEW, Request, counted, shorten
from .findings import Findings
from .readers.inputs import read_dataset
from .writers import spreadsheets
from .writers.outputs import (
    check_destination,
    choose_names,
    edited_issues,
    origin_of,
    write_results,
)
from .writers.report import render_report
from .writers.wording import basis, headline, percent, range_name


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
