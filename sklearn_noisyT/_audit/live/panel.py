"""The figures that are always in view on the live page."""

from typing import Any

from ..findings import Findings
from ..outlook import describe_agreement
from ..writers.chart import chart
from ..writers.pages import TEMPLATES
from ..writers.wording import errors_left, headline, percent, target


def render_panel(findings: Findings) -> dict[str, Any]:
    """Only ``curve`` is markup, and it has no text of users."""
    summary = findings.overview
    has_figure, agreement = bool(errors_left(summary)), summary["reviewer_agreement"]
    needed, certificate = summary["reviews_needed"], summary["certificate"]
    low, high = map(percent, summary["errors_left_range"])
    curve = TEMPLATES.get_template("curve.html")
    return {
        "texts": {
            "errors-left": percent(summary["errors_left"]) if has_figure else "?",
            "errors-range": f"{low} to {high}" if has_figure else "",
            "reviews-needed": "–" if needed is None else f"{needed:,}",
            "outlook": f"{headline(summary)}. {errors_left(summary)}",
            "target": target(summary) or "To learn when you are done, set a target under Results.",
            "agreement": describe_agreement(agreement) if agreement else "",
            "claim": certificate["claim"] if certificate else "",
            "assumption": certificate["assumption"] if certificate else "",
        },
        "curve": curve.render(chart=chart(summary)) if has_figure else "",
        "maxError": summary["max_error"],
        "isCertified": summary["is_certified"],
        "classes": summary["classes"],
    }
