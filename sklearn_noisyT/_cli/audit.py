"""One audit, from start to finish."""

import sys

from .._utils.devices import check_device
from .._utils.validation.parameters import check_number
from .analysis import Findings, analyse
from .dataset import ISSUES, MATRIX, RANGE_CAVEAT, REPORT, Request, counted, shorten
from .readers.inputs import read_dataset
from .writers.outputs import check_destination, write_results
from .writers.report import headline, percent, render_report
from .writers.spreadsheets import issues_csv, matrix_csv


def _summarise(findings: Findings, request: Request) -> list[str]:
    summary = findings.summary
    low, high = map(percent, summary["noise_rate_range"])
    return [
        f"{counted(summary['n_rows'], 'row')}, {len(summary['classes'])} classes, "
        f"{counted(summary['n_features'], 'feature')}.",
        *(f"Note: {note}" for note in summary["notes"]),
        f"{headline(summary)} (plausibly {low} to {high}).",
        RANGE_CAVEAT,
        *(f"Warning: {warning}" for warning in summary["warnings"]),
        *(
            f"{percent(pair['rate'])} of {pair['true_class']!r} is labelled "
            f"{pair['given_label']!r}: about {counted(pair['n_rows'], 'row')}."
            for pair in summary["confused_pairs"][:3]
        ),
        f"{counted(len(findings.issues), 'row')} to check: {request.out / ISSUES}",
        f"Report: {request.out / REPORT}",
    ]


def run_audit(request: Request) -> None:
    check_number(request.seed, "--seed", 0, integer=True)
    check_device(request.device)
    check_destination(request)
    notes: list[str] = []
    data = read_dataset(request, notes)
    findings = analyse(data, request, notes, verbose=sys.stderr.isatty())
    files = {
        MATRIX: matrix_csv(findings),
        ISSUES: issues_csv(findings, data),
        REPORT: render_report(findings, data),
    }
    write_results(request, findings.summary, files)
    for line in _summarise(findings, request):
        print(shorten(line, 600))
