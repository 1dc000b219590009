"""The templates, styles and scripts of the report and of the live page."""

import base64
import hashlib
import re

import jinja2

from ..dataset import counted, shorten
from .wording import fine_percent, percent, points, verdict

_WORD_END = re.compile(r"(?<=[ _/.:,;|>])(?=.)|(?<=[a-z])(?=[A-Z][a-z])")
_LOADER = jinja2.PackageLoader(__package__, "page")

TEMPLATES = jinja2.Environment(
    loader=_LOADER,
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(percent=percent, counted=counted, shorten=shorten, words=_WORD_END.split)
TEMPLATES.filters.update(fine_percent=fine_percent, points=points, verdict=verdict)
# Both pages begin with these.
SHARED_SCRIPTS = ("elements.js", "search.js", "form.js")
SHARED_STYLES = ("base.css", "form.css")


def joined(*names: str) -> str:
    return "\n".join(_LOADER.get_source(TEMPLATES, name)[0] for name in names)


def policy_source(code: str) -> str:
    """Return what a content security policy lists to allow this script or style, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
