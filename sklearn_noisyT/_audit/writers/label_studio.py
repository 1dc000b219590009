"""The next rows to check as Label Studio's tasks, and the labelling setup that shows them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from ..dataset import shorten
from ..findings import Findings

_MAX_LISTED = 30  # with more classes, they are chosen from a menu


def _task(findings: Findings, row: int, picture: str | None) -> dict[str, Any]:
    """The exports have an ``id`` of their own, so the row's is called ``item_id``."""
    data = findings.data
    task: dict[str, Any] = {"row": data.numbers()[row], "given_label": findings.given[row]}
    if data.ids:
        task["item_id"] = data.ids[row]
    if data.texts:
        task["text"] = data.texts[row]
    if data.images:
        task["image"] = picture or ""
    if data.cells:
        task["cells"] = "\n".join(f"{name}: {cell}" for name, cell in data.cells.of_row(row))
    return {"data": task}


def tasks_json(
    findings: Findings, batch: Sequence[int], pictures: Mapping[int, str | None]
) -> bytes:
    """The pictures are in the file, so Label Studio needs no access to the data."""
    lines = ",\n".join(json.dumps(_task(findings, row, pictures[row])) for row in batch)
    return f"[\n{lines}\n]\n".encode()


def config_xml(findings: Findings) -> bytes:
    """A reviewer sees the row, and neither its label nor our suggestion."""
    data, view, add = findings.data, ElementTree.Element("View"), ElementTree.SubElement
    shown = [
        name
        for name, has in [("image", data.images), ("text", data.texts), ("cells", data.cells)]
        if has
    ]
    shown = shown or ["item_id" if data.ids else "row"]
    for name in shown:
        add(view, "Image" if name == "image" else "Text", name=name, value=f"${name}")

    choice = "multiple" if data.tags else "single"
    choices = add(view, "Choices", name="true_label", toName=shown[0], choice=choice)
    if len(findings.names) > _MAX_LISTED:
        choices.set("layout", "select")
    # An export has the alias. In the value, a dollar sign would name a field of the task.
    options = {name: shorten(name, 1000).replace("$", "＄") for name in findings.names}
    if data.tags:
        options.setdefault("[]", "(no tags)")
    options.setdefault("?", "(can't tell)")
    for alias, value in options.items():
        add(choices, "Choice", value=value, alias=shorten(alias, 1000))
    add(
        view, "TextArea", name="comment", toName=shown[0], placeholder="Comment", maxSubmissions="1"
    )
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode() + b"\n"
