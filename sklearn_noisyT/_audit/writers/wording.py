"""The findings in sentences, which the screen and the report share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..dataset import ISSUES, LABELS, OUTLIERS, RANGE_CAVEAT, REPORT, REVIEW, counted


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def noun(summary: dict[str, Any]) -> str:
    return "vote" if summary["n_votes"] else "label"


def headline(summary: dict[str, Any]) -> str:
    rate, labels = summary["noise_rate"], f"{noun(summary)}s"
    if not summary["has_estimate"]:
        return f"The share of wrong {labels} can't be estimated"
    verb = "are" if summary["has_guarantee"] else "look"
    doubt = ", but see the warning" if summary["warnings"] and verb == "look" else ""
    if rate < 0.0005:
        return f"Hardly any {labels} {verb} wrong{doubt}"
    return f"About {percent(rate)} of the {labels} {verb} wrong{doubt}"


def range_name(summary: dict[str, Any]) -> str:
    return "95% confidence interval" if summary["has_guarantee"] else "plausible range"


def basis(summary: dict[str, Any], *, has_files: bool = True) -> list[str]:
    """Say what the range rests on, or how to get one that holds."""
    n_verified, n_drawn = summary["n_verified"], summary["n_drawn"]
    if not summary["has_guarantee"]:
        said = [RANGE_CAVEAT] if summary["has_estimate"] else []
        if n_verified:
            said.append(
                f"{counted(n_verified, 'checked row')} counted as picked by hand, which proves "
                "nothing about the others. A sample counts if it is answered from the top."
            )
        if not has_files:
            return [*said, "To find out, check the rows of ask, and give their classes to tell."]
        return [
            *said,
            "To find out, check the random sample, in the report or in "
            f"{summary['files'][REVIEW]}, and run the audit again with --verified and that file.",
        ]
    if not n_drawn:
        return ["Every label was checked, so that share was counted."]
    said = [
        f"It rests on {counted(n_drawn, 'checked row')} of a random sample, each weighted by its "
        "chance of being drawn. So it holds whatever the noise and the features, if those answers "
        "are right."
    ]
    if n_verified > n_drawn:
        said.append(f"The other {counted(n_verified - n_drawn, 'checked row')} counted as facts.")
    if n_passed_over := summary["n_passed_over"]:
        said.append(
            f"It allows for any class in {counted(n_passed_over, 'drawn row')} without an answer. "
            "Answering those would narrow it."
        )
    if n_unreachable := summary["n_unreachable"]:
        said.append(
            f"It allows for any class in {counted(n_unreachable, 'row')} that a draw could not "
            "reach, such as those added later. Checking the next sample would narrow it."
        )
    return said


def changes(summary: dict[str, Any]) -> str:
    """Say how many labels were changed without a person, and why or why not."""
    n_changed, low = summary["n_changed"], summary["noise_rate_range"][0]
    if summary["n_votes"]:
        return f"The consensus differs from the commonest vote on {counted(n_changed, 'item')}."
    others = " besides those that were checked" if summary["n_verified"] else ""
    if n_changed:
        return (
            f"Changed {counted(n_changed, 'label')}{others}, as the data shows that at least "
            f"{percent(low)} are wrong, and our suggestion for these rows is likelier even then."
        )
    if summary["n_verified"] or low > 0:
        return f"Changed no label{others}, as the data does not prove any suggestion to be better."
    return (
        "Changed no label, as the data does not prove that any is wrong: right labels of classes "
        "that overlap, or of an outcome that is partly chance, would look the same."
    )


def describe(summary: dict[str, Any], n_open_issues: int, folder: Path | None) -> Iterator[str]:
    """Yield the lines of the screen. They name the files if there is a folder."""

    def naming(name: str) -> str:
        return "." if folder is None else f": {folder / summary['files'].get(name, name)}"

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
    yield from basis(summary, has_files=folder is not None)
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    if summary["has_estimate"]:
        yield changes(summary)
    unit = "vote" if summary["n_votes"] else "row"
    for pair in summary["confused_pairs"][:3]:
        yield (
            f"{percent(pair['rate'])} of {pair['true_class']!r} is labelled "
            f"{pair['given_label']!r}: about {counted(pair['n_rows'], unit)}."
        )
    if n_pairs := summary["n_near_duplicates"]:
        yield f"Near-duplicates with different labels: {counted(n_pairs, 'pair')}."
    if n_outliers := summary["n_outliers"]:
        yield f"{counted(n_outliers, 'outlier')}{naming(OUTLIERS)}"
    if summary["has_estimate"]:
        yield f"{counted(n_open_issues, 'row')} to check{naming(ISSUES)}"
    if folder is not None:
        if summary["has_estimate"]:
            yield f"The labels to use{naming(LABELS)}"
        yield f"Report{naming(REPORT)}"
