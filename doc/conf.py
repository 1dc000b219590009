"""Sphinx settings."""

from typing import Any

import sklearn_noisyT

project = "sklearn_noisyT"
release = sklearn_noisyT.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
html_theme = "pydata_sphinx_theme"
html_title = project
html_theme_options = {"secondary_sidebar_items": ["page-toc"]}
html_sidebars: dict[str, list[str]] = {"quickstart": []}  # it has no pages below it
html_show_copyright = False
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "download_all_examples": False,
}


def skip_inherited(
    _app: Any, _what: str, name: str, member: Any, skip: bool, _options: Any
) -> bool:
    """Leave the methods of scikit-learn and torch to their own manuals."""
    home = getattr(member, "__module__", None) or ""
    return skip or name.endswith("_request") or home.split(".")[0] != "sklearn_noisyT"


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", skip_inherited)
