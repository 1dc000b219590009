"""Generated data in the forms in which labelling tools export it."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from sklearn_noisyT._audit.arguments import read_data
from sklearn_noisyT._audit.dataset import Request

NAMES = np.array(["billing", "login", "shipping"], dtype=object)


def read(name, labels=None, **options):
    notes, request = [], Request(Path(name), labels and Path(labels), **options)
    return read_data(name, labels, None, None, request, notes), " ".join(notes)


def noisy_table(n=300, rate=0.2, width=6):
    """Return a table of separate classes, and its true classes."""
    rng = np.random.default_rng(0)
    true = rng.integers(3, size=n)
    table = pd.DataFrame((rng.normal(size=(n, width)) + 6 * np.eye(width)[true]).round(4))
    return table.add_prefix("f").assign(label=NAMES[(true + (rng.random(n) < rate)) % 3]), NAMES[
        true
    ]


def picture(shade):
    content = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(content, "png")
    return content.getvalue()


def save_pictures(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(picture(0))


def save_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def annotation(user, *choices, name="topic", second=0, **more):
    result = {
        "from_name": name,
        "to_name": "text",
        "type": "choices",
        "value": {"choices": choices},
    }
    return {
        "id": 1000 * user + second,
        "completed_by": user,
        "result": [result] if choices else [],
        "was_cancelled": False,
        "updated_at": f"2024-05-01T10:00:{second:02}.000000Z",
        "lead_time": 1.5 + user,
    } | more


def _short_rows(tasks):
    """JSON-MIN has a row for each annotation, and one for a task that has none."""
    for task in tasks:
        kept = [one for one in task["annotations"] if not one["was_cancelled"]]
        for one in kept or [{}]:
            row = task["data"] | {"id": task["id"]}
            for result in one.get("result", ()):
                (values,) = result["value"].values()
                row[result["from_name"]] = values[0] if len(values) == 1 else result["value"]
            row |= {"annotator": one.get("completed_by"), "annotation_id": one.get("id")}
            yield row | {name: one.get(name) for name in ("created_at", "updated_at", "lead_time")}


def save_label_studio(form, tasks):
    """``tasks`` has each one's data and annotations."""
    tasks = [
        {"id": 501 + number, "data": data, "annotations": annotations, "predictions": []}
        for number, (data, annotations) in enumerate(tasks)
    ]
    if form != "CSV":
        Path("export.json").write_text(
            json.dumps(tasks if form == "JSON" else [*_short_rows(tasks)])
        )
        return "export.json"
    rows = [
        {name: json.dumps(cell) if isinstance(cell, dict) else cell for name, cell in row.items()}
        for row in _short_rows(tasks)
    ]
    with open("export.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted(set().union(*rows)), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(rows)
    return "export.csv"
