"""The moves that would put each picture into the folder of its cleaned label."""

import re
from itertools import chain, count
from pathlib import PurePosixPath

from ..findings import Findings
from .spreadsheets import Columns


def _folder_name(label: str) -> str:
    """A class that a reviewer has typed must not lead out of the folder."""
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", label)


def moves_table(findings: Findings) -> Columns:
    """Paths start from the audited folder. No move replaces a file, in whatever order they run."""
    data, best = findings.data, findings.best_labels()
    assert data.ids is not None and data.class_depths is not None
    paths, depths = [PurePosixPath(name).parts for name in data.ids], data.class_depths.tolist()
    # Folders such as Cat and cat are one class, and each split keeps its own spelling.
    folders = {
        (path[:depth], label): path[depth]
        for path, depth, label in zip(paths, depths, data.labels, strict=True)
        if label
    }
    rows = [row for row, label in enumerate(best) if label and label != data.labels[row]]
    taken, targets = {name.casefold() for name in data.ids}, []
    for row in rows:
        above, below = paths[row][: depths[row]], paths[row][depths[row] :]
        folder = folders.get((above, best[row]), _folder_name(best[row]))
        target = PurePosixPath(*above, folder, *(below[1:] or below))
        numbered = (target.with_stem(f"{target.stem}-{number}") for number in count(2))
        free = next(one for one in chain([target], numbered) if str(one).casefold() not in taken)
        taken.add(str(free).casefold())
        targets.append(str(free))
    return {
        "row": rows,
        "from": [data.ids[row] for row in rows],
        "to": targets,
        "given_label": findings.given[rows],
        "label": best[rows],
        "verified": findings.review.is_verified[rows],
    }
