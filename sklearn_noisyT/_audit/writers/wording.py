"""The sentences about the noise rate, which the screen and the report share."""

from typing import Any

from ..dataset import RANGE_CAVEAT, REVIEW, counted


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


def basis(summary: dict[str, Any]) -> list[str]:
    """Say what the range rests on, or how to get one that holds."""
    n_verified, n_drawn = summary["n_verified"], summary["n_drawn"]
    if not summary["has_guarantee"]:
        said = [RANGE_CAVEAT] if summary["has_estimate"] else []
        if n_verified:
            said.append(
                f"{counted(n_verified, 'checked row')} counted as picked by hand, which proves "
                "nothing about the others."
            )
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
    if n_unanswered := summary["n_unanswered"]:
        said.append(
            f"The sample had {counted(n_unanswered, 'row')} without an answer. If those were "
            "skipped for being hard, the interval is too low."
        )
    return said
