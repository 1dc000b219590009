"""Finding images: in a folder with a subfolder for each class, or by the paths in a table."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from ..._utils.messages import first_few, import_optional
from ...embedding._images import open_image
from ..categories import natural_order
from ..dataset import FILE_NAMES, Dataset, check_row_count, counted

_SAMPLE_ROWS = 100
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", *FILE_NAMES}
_SPLIT_WORD = re.compile(
    r"(train|training|trainval|trn|test|testing|tst|val|valid|validate|validation|dev|eval"
    r"|evaluation|holdout|heldout|pred|predict|prediction|unlabell?ed|fold|split)"
    r"(ing)?(set|data|dataset|images|imgs)?s?"
)
# Pillow reads these only with a plug-in. They are tried, so that they are named if they fail.
_OTHER_SUFFIXES = {".heic", ".heif", ".avif", ".jxl"}
# Pillow knows these, but needs another program to draw them.
_NOT_PICTURES = {"EPS", "HDF5", "GRIB", "BUFR", "MPEG", "PDF", "WMF"}


def _is_readable(path: Path) -> bool:
    try:
        open_image(path, 0, draft=32)
    except ValueError:
        return False
    return True


def find_unreadable(
    paths: Sequence[Path], names: Sequence[str], where: Path, notes: list[str]
) -> list[int]:
    """Try each image before the long extraction, which one damaged file would otherwise end."""
    progress = tqdm(dict.fromkeys(paths), desc="Checking", disable=None)
    unreadable = {path for path in progress if not _is_readable(path)}
    rows = [row for row, path in enumerate(paths) if path in unreadable]
    shown = [names[row] for row in rows]
    if len(rows) == len(paths):
        raise ValueError(f"None of the images in {where} can be read: {first_few(shown)}.")
    if rows:
        notes.append(f"Left out {counted(len(rows), 'unreadable image')}: {first_few(shown, 100)}.")
    return rows


def locate_images(cells: Sequence[str], table: Path, folders: Sequence[Path]) -> list[Path]:
    """Take relative paths from the first of the folders that has the most of them."""
    names = [PureWindowsPath(cell.strip()).as_posix() for cell in cells]
    sample = names[:: len(names) // _SAMPLE_ROWS + 1]
    n_found = {folder: sum((folder / name).is_file() for name in sample) for folder in folders}
    best = max(n_found, key=n_found.__getitem__)
    if not n_found[best]:
        raise ValueError(
            f"The images that {table} names, such as {first_few(cells, 2)}, are not in "
            f"{folders[0].absolute()}. Give their folder as INPUT, and the table as LABELS."
        )
    return [best / name for name in names]


def _raise(error: OSError) -> None:
    raise error


def list_files(folder: Path) -> list[str]:
    files: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in [here, *here.parents]}  # a link to these would loop
        folders[:] = [f for f in folders if _counts(f) and (here / f).resolve() not in above]
        files += [(here / name).relative_to(folder).as_posix() for name in names if _counts(name)]
        check_row_count(len(files), folder)
    return sorted(files, key=natural_order)


def _counts(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def _names_a_split(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(_SPLIT_WORD.fullmatch(word.lower()) for word in words)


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
    splits = [top for top in groups if _names_a_split(top)]
    hold_folders = any(_by_subfolder(groups[top]) for top in splits)
    return hold_folders and len(splits) >= max(2, len(groups) / 2)


def _classes_of(names: list[str], prefix: str, split: str | None = None) -> dict[str, str]:
    """Return each image's class: its first folder that is neither a split nor a mere wrapper."""
    groups = _by_subfolder(names)
    are_splits = _are_splits(groups)
    classes = {prefix + name: "" for name in names if "/" not in name}
    for top, inner in groups.items():
        is_only = len(groups) == 1
        is_wrapper = is_only and (bool(_by_subfolder(inner)) or top in (split, "images"))
        if are_splits or is_wrapper:
            classes |= _classes_of(inner, f"{prefix}{top}/", top)
        else:
            classes |= {f"{prefix}{top}/{name}": top for name in inner}
    return classes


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
    class_of = _classes_of(images, "")
    classes = sorted(set(class_of.values()) - {""})
    if len(classes) < 2 or all(map(_names_a_split, classes)):
        found = f"only {first_few(classes)}" if classes else "none"
        raise ValueError(
            f"{folder} needs a subfolder of images for each class, as in cat/1.jpg and dog/2.jpg, "
            f"but has {found}. If a table has the labels, give it as LABELS, with --image-column."
        )
    if outer := sorted(set(_by_subfolder(images)) - set(classes)):
        notes.append(f"The folders {first_few(outer)} are no classes, and were audited together.")

    unreadable = set(find_unreadable([folder / name for name in images], images, folder, notes))
    ids = [name for row, name in enumerate(images) if row not in unreadable]
    labels = [class_of[name] for name in ids]
    doubts = _doubt_classes(ids, labels, folder)
    return Dataset(labels, images=[folder / name for name in ids], ids=ids, doubts=doubts)
