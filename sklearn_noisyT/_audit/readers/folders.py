"""Finding images: in a folder with a subfolder for each class, or by the paths in a table."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from tqdm import tqdm

from ..._utils.messages import first_few, import_optional
from ...embedding._images import open_image
from ..categories import natural_order
from ..dataset import CLEANED, FILE_NAMES, STATE, Dataset, check_row_count, counted
from ..pictures import Pictures
from ..splits import names_a_split

_SAMPLE_ROWS = 100
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", *FILE_NAMES}
_COPY = re.compile(rf"{CLEANED}(-outdated)?(-\d+)?(\..*)?")
# Label Studio puts eight random letters in front of the name of an upload.
_UPLOAD = re.compile(r"^/data/upload/\d+/[0-9a-f]{8}-")
_ADDRESS = re.compile(r"\w+://[^/]*/|/data/local-files/\?d=")
# Pillow reads these only with a plug-in. They are tried, so that they are named if they fail.
_OTHER_SUFFIXES = {".heic", ".heif", ".avif", ".jxl"}
# Pillow knows these, but needs another program to draw them.
_NOT_PICTURES = {"EPS", "HDF5", "GRIB", "BUFR", "MPEG", "PDF", "WMF"}


def _is_readable(picture: Any) -> bool:
    try:
        open_image(picture, 0, draft=32)
    except ValueError:
        return False
    return True


def find_unreadable(
    images: Sequence[Path] | Pictures, names: Sequence[str], where: Path, notes: list[str]
) -> list[int]:
    """Try each image before the long extraction, which one damaged file would otherwise end."""
    if isinstance(images, Pictures):
        progress = tqdm(images, desc="Checking", disable=None)
        rows = [row for row, picture in enumerate(progress) if not _is_readable(picture)]
    else:
        progress = tqdm(dict.fromkeys(images), desc="Checking", disable=None)
        unreadable = {path for path in progress if not _is_readable(path)}
        rows = [row for row, path in enumerate(images) if path in unreadable]
    shown = [names[row] for row in rows]
    if len(rows) == len(images):
        raise ValueError(f"None of the images in {where} can be read: {first_few(shown)}.")
    if rows:
        notes.append(f"Left out {counted(len(rows), 'unreadable image')}: {first_few(shown, 100)}.")
    return rows


def _local_names(cells: Sequence[str]) -> list[list[str]]:
    """Return the ways to read cells as paths. An address may have lost any of its first folders."""
    ways = [[PureWindowsPath(cell.strip()).as_posix() for cell in cells]]
    if any(_UPLOAD.match(cell) or _ADDRESS.match(cell) for cell in cells):
        paths = [unquote(_ADDRESS.sub("", cell.strip(), 1).partition("?")[0]) for cell in cells]
        depth = max(path.count("/") for path in paths)
        ways += [[path.split("/", cut)[-1] for path in paths] for cut in range(depth + 1)]
        ways.append([_UPLOAD.sub("", path) for path in paths])
    # Two pictures must never become one, as cat/1.jpg and dog/1.jpg would.
    return [names for names in ways if len(set(names)) == len(set(ways[0]))]


def locate_images(cells: Sequence[str], table: Path, folders: Sequence[Path]) -> list[Path]:
    """Take relative paths from the first of the folders that has the most of them."""
    ways, step = _local_names(cells), len(cells) // _SAMPLE_ROWS + 1
    n_found = {
        (folder, way): sum(os.path.isfile(folder / name) for name in names[::step])
        for way, names in enumerate(ways)
        for folder in folders
    }
    best = max(n_found, key=n_found.__getitem__)
    if not n_found[best]:
        raise ValueError(
            f"The images that {table} names, such as {first_few(cells, 2)}, are not in "
            f"{folders[0].absolute()}. Give their folder as INPUT, and the table as LABELS."
        )
    return [best[0] / name for name in ways[best[1]]]


def _raise(error: OSError) -> None:
    raise error


def list_files(folder: Path) -> list[str]:
    files: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in [here, *here.parents]}  # a link to these would loop
        folders[:] = [f for f in folders if _counts(f) and (here / f).resolve() not in above]
        if STATE in names:  # so an audit's copy of the data lies here
            folders[:] = filterfalse(_COPY.fullmatch, folders)
            names[:] = filterfalse(_COPY.fullmatch, names)
        files += [(here / name).relative_to(folder).as_posix() for name in names if _counts(name)]
        check_row_count(len(files), folder)
    return sorted(files, key=natural_order)


def _counts(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def _by_subfolder(names: list[str]) -> dict[str, list[str]]:
    """Group paths by their first folder, and give each without it."""
    groups = defaultdict(list)
    for name in names:
        if "/" in name:
            top, _, rest = name.partition("/")
            groups[top].append(rest)
    return groups


def _are_splits(groups: dict[str, list[str]]) -> bool:
    """A class may be called "train" or "test_tube", but seldom two that also hold folders."""
    splits = [top for top in groups if names_a_split(top)]
    hold_folders = any(_by_subfolder(groups[top]) for top in splits)
    return hold_folders and len(splits) >= max(2, len(groups) / 2)


class _Place(NamedTuple):
    label: str
    split: str
    depth: int  # the number of folders above its class's folder, or above a loose image


def _places_of(names: list[str], prefix: str = "", split: str = "") -> dict[str, _Place]:
    """An image's class is its first folder that is neither a split nor a mere wrapper."""
    groups, depth = _by_subfolder(names), prefix.count("/")
    are_splits = _are_splits(groups)
    places = {prefix + name: _Place("", split, depth) for name in names if "/" not in name}
    for top, inner in groups.items():
        is_only, is_repeat = len(groups) == 1, f"/{prefix}".endswith(f"/{top}/")
        is_wrapper = is_only and (bool(_by_subfolder(inner)) or is_repeat or top == "images")
        if are_splits or is_wrapper:
            is_split = are_splits or (names_a_split(top) and not split)
            places |= _places_of(inner, f"{prefix}{top}/", top if is_split else split)
            continue
        for name in inner:
            # The splits may also lie within each class, as in cat/test/1.jpg.
            below = name.rpartition("/")[0].partition("/")[0]
            own_split = split or (below if names_a_split(below) else "")
            places[f"{prefix}{top}/{name}"] = _Place(top, own_split, depth)
    return places


def _doubt_classes(names: list[str], labels: list[str], folder: Path) -> list[str]:
    """Splits under names that nobody could know show only in having the same subfolders."""
    groups = _by_subfolder(names)
    inner = [set(_by_subfolder(paths)) for paths in groups.values()]
    if set(groups) != set(labels) - {""} or len(shared := sorted(set.intersection(*inner))) < 2:
        return []
    return [
        f"The folders {first_few(list(groups))} were taken as the classes, but each holds "
        f"{first_few(shared)}. If those are the classes, audit one folder, such as "
        f"{folder / next(iter(groups))}."
    ]


def list_images(folder: Path, notes: list[str]) -> list[str]:
    formats = import_optional("PIL.Image", "images").registered_extensions()
    suffixes = {suffix for suffix in formats if formats[suffix] not in _NOT_PICTURES}
    files = list_files(folder)
    images = [name for name in files if Path(name).suffix.lower() in suffixes | _OTHER_SUFFIXES]
    if others := sorted(set(files) - set(images)):
        notes.append(
            f"Left out {counted(len(others), 'file')} of other kinds: {first_few(others)}."
        )
    return images


def read_folder(folder: Path, notes: list[str]) -> Dataset:
    images = list_images(folder, notes)
    places = _places_of(images)
    classes = sorted({place.label for place in places.values()} - {""})
    if len(classes) < 2 or all(map(names_a_split, classes)):
        found = f"only {first_few(classes)}" if classes else "none"
        raise ValueError(
            f"{folder} needs a subfolder of images for each class, as in cat/1.jpg and dog/2.jpg, "
            f"but has {found}. If a table has the labels, give it as LABELS, with --image-column."
        )
    if outer := sorted(set(_by_subfolder(images)) - set(classes)):
        notes.append(f"The folders {first_few(outer)} are no classes, and were audited together.")

    unreadable = set(find_unreadable([folder / name for name in images], images, folder, notes))
    ids = [name for row, name in enumerate(images) if row not in unreadable]
    labels, splits, depths = map(list, zip(*map(places.__getitem__, ids), strict=True))
    return Dataset(
        labels,
        images=[folder / name for name in ids],
        ids=ids,
        splits=splits if any(splits) else None,
        class_depths=np.array(depths),
        doubts=_doubt_classes(ids, labels, folder),
    )
