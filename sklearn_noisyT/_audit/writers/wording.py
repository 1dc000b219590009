"""The findings in sentences, which the screen and the report share."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._utils.messages import first_few
from ..dataset import (
    CLEANED,
    DUPLICATES,
    ISSUES,
    LABELS,
    MOVES,
    OUTLIERS,
    RANGE_CAVEAT,
    REPORT,
    REVIEW,
    counted,
)
from ..outlook import describe_agreement, describe_unknown

_N_SHOWN_SHARES = 5  # with more classes, only the report has their shares
_N_SHOWN_SPLITS = 5


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def noun(summary: dict[str, Any]) -> str:
    return "vote" if summary["n_votes"] else "label"


def headline(summary: dict[str, Any]) -> str:
    """Say how many of the labels to use are wrong."""
    share, is_measured = summary["errors_left"], summary["errors_left_is_measured"]
    if not (summary["has_estimate"] or is_measured):
        return "The share of wrong labels can't be estimated"
    verb = "are" if is_measured else "look"
    doubt = ", but see the warning" if summary["warnings"] and not is_measured else ""
    amount = "Hardly any" if share < 0.0005 else f"About {percent(share)}"
    if summary["has_tags"]:
        verb = "have" if is_measured else "seem to have"
        return f"{amount} of the rows still {verb} a missing or wrong tag{doubt}"
    return f"{amount} of the labels to use {verb} wrong{doubt}"


def errors_left(summary: dict[str, Any]) -> str:
    is_measured = summary["errors_left_is_measured"]
    if not (summary["has_estimate"] or is_measured):
        return ""
    low, high = map(percent, summary["errors_left_range"])
    name = "95% confidence interval" if is_measured else "plausible range"
    rows = counted(summary["n_errors_left"], "row")
    return f"That is roughly {rows}. The {name} is {low} to {high}."


def target(summary: dict[str, Any]) -> str:
    """Say whether the labels are certified, or else how far that is."""
    if summary["max_error"] is None:
        return ""
    if summary["is_certified"]:
        return f"Certified: {summary['certificate']['claim']}"
    start = f"Not certified to have at most {100 * summary['max_error']:.6g}% wrong"
    if summary["reviews_needed"] is None:
        unknown = describe_unknown(summary["n_cannot_tell"], summary["n_disputed"])
        return (
            f"{start}, and that can't be done: {unknown}, and such rows count as wrong. Answer "
            "them, or allow more errors."
        )
    low, high = summary["reviews_needed_range"]
    spread = f" ({low:,} to {high:,} at the two ends of that range)" if low < high else ""
    if not (summary["has_estimate"] or summary["errors_left_is_measured"]):
        return f"{start}. That takes from {low:,} to {counted(high, 'review')}."
    return f"{start}. Expect {counted(summary['reviews_needed'], 'more review')}{spread}."


def given_noise(summary: dict[str, Any]) -> str:
    """Say how many of the labels were wrong as they were given."""
    rate, (low, high) = summary["noise_rate"], map(percent, summary["noise_rate_range"])
    verb = "are" if summary["has_guarantee"] else "look"
    amount = "hardly any" if rate < 0.0005 else f"about {percent(rate)}"
    given = counted(sum(summary["class_counts"]), noun(summary))
    if summary["has_tags"]:
        given = f"{summary['n_rows'] - summary['n_unlabeled']:,} sets of tags"
    return (
        f"Of the {given} as given, {amount} {verb} "
        f"wrong. The {range_name(summary)} is {low} to {high}."
    )


def range_name(summary: dict[str, Any]) -> str:
    return "95% confidence interval" if summary["has_guarantee"] else "plausible range"


def basis(summary: dict[str, Any], *, has_files: bool = True) -> list[str]:
    """Say what the range rests on, or how to get one that holds."""
    n_verified, n_drawn = summary["n_verified"], summary["n_drawn"]
    if not summary["has_guarantee"]:
        said = [RANGE_CAVEAT] if summary["has_estimate"] else []
        if n_verified and not summary["errors_left_is_measured"]:
            said.append(
                f"{counted(n_verified, 'checked row')} counted as picked by hand, which proves "
                "nothing about the others. A batch counts if it is answered from the top. For a "
                "random sample of your own, add a column review_proba."
            )
        if not has_files:
            return [*said, "To find out, check the rows of ask, and give their classes to tell."]
        return [
            *said,
            "To find out, run noisyt review on the audit's folder. Or check the next batch in the "
            f"report or in {summary['files'][REVIEW]}, and pass that file with --verified.",
        ]
    if not n_drawn:
        return ["Every label was checked, so that share was counted."]
    said = [
        f"The intervals rest on {counted(n_drawn, 'checked row')} that were drawn at random. So "
        "they hold whatever the noise and the features, if the answers are right."
    ]
    if n_verified > n_drawn:
        said.append(f"The other {counted(n_verified - n_drawn, 'checked row')} counted as facts.")
    if summary["reviewer_agreement"]:
        said.append(describe_agreement(summary["reviewer_agreement"]))
    if n_passed_over := summary["n_passed_over"]:
        said.append(
            f"They allow for any class in {counted(n_passed_over, 'drawn row')} without an answer. "
            "Answering those would narrow them."
        )
    if n_unreachable := summary["n_unreachable"]:
        said.append(
            f"They allow for any class in {counted(n_unreachable, 'row')} that a draw could not "
            "reach, such as those added later. Checking more batches would narrow them."
        )
    return said


def changes(summary: dict[str, Any]) -> str:
    """Say how many labels were changed without a person, and why or why not."""
    n_changed, low = summary["n_changed"], summary["noise_rate_range"][0]
    if summary["n_votes"]:
        return f"The consensus differs from the commonest vote on {counted(n_changed, 'item')}."
    others = " besides those that were checked" if summary["n_verified"] else ""
    if n_changed and summary["n_verified"]:
        return (
            f"Changed {counted(n_changed, 'label')}{others}, as the answers or the data show that "
            "such changes help."
        )
    if n_changed:
        return (
            f"Changed {counted(n_changed, 'label')}, as the data shows that at least "
            f"{percent(low)} are wrong, and our suggestion for these rows is likelier even then."
        )
    if summary["splits"] and all(split["is_held_out"] for split in summary["splits"]):
        return f"Changed no label{others}, as no split is named for training."
    if summary["n_verified"] or low > 0:
        return f"Changed no label{others}, as the data does not prove any suggestion to be better."
    return (
        "Changed no label, as the data does not prove that any is wrong: right labels of classes "
        "that overlap, or of an outcome that is partly chance, would look the same."
    )


def about_splits(summary: dict[str, Any]) -> list[str]:
    """Say what leaks from one split into another, and which labels only a person changes."""
    held_out, said = [split for split in summary["splits"] if split["is_held_out"]], []
    if n_sets := summary["n_sets_across_splits"]:
        counts = [
            f"{counted(split['n_in_other_splits'], 'row')} of {split['name']!r}"
            for split in held_out[:_N_SHOWN_SPLITS]
            if split["n_in_other_splits"]
        ]
        rows = f", with {' and '.join(counts)}" if counts else ""
        said.append(f"Leaks between splits: {counted(n_sets, 'set')} of duplicates{rows}.")
    if n_sets := summary["n_chance_sets_across_splits"]:
        said.append(
            "Equal or close across splits, though that may be chance: "
            f"{counted(n_sets, 'set')} of rows."
        )
    if n_groups := summary["n_groups_across_splits"]:
        names = first_few([group["group"] for group in summary["groups_across_splits"]], 3)
        said.append(f"Groups with rows in several splits: {n_groups:,} ({names}).")
    if held_out:
        said.append(
            f"In {first_few([split['name'] for split in held_out])}, only a person changes a "
            "label, since a model's opinion would flatter the models that are tested there."
        )
    return said


def _noise_by_split(summary: dict[str, Any]) -> Iterator[str]:
    rated = [split for split in summary["splits"] if split["noise_rate"] is not None]
    for split in rated[:_N_SHOWN_SPLITS]:
        labels = "sets of tags" if summary["has_tags"] else f"{noun(summary)}s"
        start = f"Of the {labels} in {split['name']!r}, about {percent(split['noise_rate'])}"
        if ends := split["noise_rate_range"]:
            yield f"{start} are wrong (95% confidence interval {' to '.join(map(percent, ends))})."
        else:
            yield f"{start} look wrong."


def votes_agreement(summary: dict[str, Any]) -> str:
    if (alpha := summary["agreement"]) is None:
        return ""
    return f"The annotators' agreement (Krippendorff's alpha, 0 by chance) is {alpha:.2f}."


def fine_percent(share: float) -> str:
    return f"{share:.1%}"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def verdict(compared: dict[str, Any], *, is_measured: bool) -> str:
    """Say whether a difference between two models is real."""
    if not compared["is_real"]:
        return "not shown to be real" if is_measured else "needs a random sample"
    return f"real: {compared['model' if compared['difference'] > 0 else 'baseline']} is better"


def _measures(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the true shares of a few classes, and the models' accuracy."""
    is_measured, ranges = summary["measures_have_guarantee"], summary["class_shares_range"]

    def interval(value: float, ends: list[float], spell: Callable[[float], str]) -> str:
        return f"{spell(value)} (95% confidence interval {spell(ends[0])} to {spell(ends[1])})"

    if is_measured and ranges and len(ranges) <= _N_SHOWN_SHARES:
        shares = summary["classes"], summary["given_class_shares"], summary["class_shares"], ranges
        for name, given, true, ends in zip(*shares, strict=True):
            truly = interval(true, ends, fine_percent)
            yield f"The share of {name!r} is {given:.1%} as given, and truly {truly}."
    for found in summary["model_scores"]:
        if found["metric"] == "accuracy":
            start = f"The accuracy of {found['model']!r} is {found['apparent']:.1%} on the labels"
            if is_measured:
                true = interval(found["score"], found["score_range"], fine_percent)
                yield f"{start}, and truly {true}."
            else:
                yield f"{start}. Its true accuracy needs a random sample."
    for found in summary["model_differences"]:
        if found["metric"] == "accuracy" and is_measured:
            yield (
                f"{found['model']!r} against {found['baseline']!r}, in points: "
                f"{interval(found['difference'], found['difference_range'], points)}. "
                f"That is {verdict(found, is_measured=True)}."
            )


def describe(
    summary: dict[str, Any], n_open_issues: int, folder: Path | None, n_next: int
) -> Iterator[str]:
    """Yield the lines of the screen. They name the files if there is a folder.

    ``n_next`` is the number of rows that its review.csv asks.
    """

    def naming(name: str) -> str:
        return "." if folder is None else f": {folder / summary['files'].get(name, name)}"

    yield f"{headline(summary)}. {errors_left(summary)}".strip()
    if summary["max_error"] is not None:
        yield target(summary)
    yield (
        f"{counted(summary['n_rows'], 'item' if summary['n_votes'] else 'row')}, "
        f"{len(summary['classes']):,} {'tags' if summary['has_tags'] else 'classes'}, "
        f"{counted(summary['n_features'], 'feature')}."
    )
    if summary["has_estimate"]:
        yield given_noise(summary)
    yield from basis(summary, has_files=folder is not None)
    yield from filter(None, [votes_agreement(summary), *_measures(summary)])
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    yield from (f"Note: {note}" for note in summary["notes"])
    if summary["has_estimate"]:
        yield changes(summary)
    unit = "vote" if summary["n_votes"] else "row"
    for pair in summary["confused_pairs"][:3]:
        yield (
            f"{percent(pair['rate'])} of {pair['true_class']!r} is labelled "
            f"{pair['given_label']!r}: about {counted(pair['n_rows'], unit)}."
        )
    for tag in summary["tags"][:3]:
        yield (
            f"{tag['name']!r} is missing from about {counted(tag['n_missing'], 'row')} "
            f"({percent(tag['missing_rate'])}), and spurious in about {tag['n_spurious']:,}."
        )
    yield from _noise_by_split(summary)
    yield from about_splits(summary)
    if n_sets := summary["n_duplicate_sets"]:
        yield f"{counted(n_sets, 'set')} of duplicates{naming(DUPLICATES)}"
    if n_pairs := summary["n_near_duplicates"]:
        yield f"Near-duplicates with different labels: {counted(n_pairs, 'pair')}."
    if n_outliers := summary["n_outliers"]:
        yield f"{counted(n_outliers, 'outlier')}{naming(OUTLIERS)}"
    if summary["has_estimate"]:
        rows = counted(n_open_issues, "unchecked row")
        yield f"{rows} whose given label looks wrong{naming(ISSUES)}"
    if folder is not None:
        if n_next:
            yield f"The next {counted(n_next, 'row')} to check{naming(REVIEW)}"
        if summary["has_estimate"] or summary["n_verified"]:
            yield f"The labels to use{naming(LABELS)}"
            if CLEANED in summary["files"]:
                yield f"Your table with those labels in a further column{naming(CLEANED)}"
            if MOVES in summary["files"]:
                yield f"The pictures to move{naming(MOVES)}"
        yield f"Report{naming(REPORT)}"
