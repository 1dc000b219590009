"""Reading a folder of images that has a subfolder for each class."""

import os
from pathlib import Path

from tqdm import tqdm

from ..._utils.messages import first_few
from ..._utils.optional import import_optional
from ...embedding._images import open_image
from ..categories import natural_order
from ..dataset import FILE_NAMES, Dataset, check_row_count, counted

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", *FILE_NAMES}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
# Pillow reads these only with a plug-in. They are tried, so that they are named if they fail.
_OTHER_SUFFIXES = {".heic", ".heif", ".avif", ".jxl"}
# Pillow knows these, but needs another program to draw them.
_NOT_PICTURES = {"EPS", "HDF5", "GRIB", "BUFR", "MPEG", "PDF", "WMF"}


def _raise(error: OSError) -> None:
    raise error


def _list_files(folder: Path) -> list[str]:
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


def _is_readable(path: Path) -> bool:
    try:
        open_image(path, 0, draft=32)
    except ValueError:
        return False
    return True


def read_folder(folder: Path, notes: list[str]) -> Dataset:
    formats = import_optional("PIL.Image", "images").registered_extensions()
    suffixes = {suffix for suffix in formats if formats[suffix] not in _NOT_PICTURES}
    files = _list_files(folder)
    images = [name for name in files if Path(name).suffix.lower() in suffixes | _OTHER_SUFFIXES]
    if others := sorted(set(files) - set(images)):
        notes.append(
            f"Left out {counted(len(others), 'file')} of other kinds: {first_few(others)}."
        )
    classes = sorted({name.partition("/")[0] for name in images if "/" in name})
    nested = any(name.count("/") > 1 for name in images)
    if nested and (len(classes) == 1 or {name.casefold() for name in classes} <= _SPLITS):
        raise ValueError(
            f"The subfolders of {folder} ({first_few(classes)}) hold folders, and don't look like "
            f"classes. Audit one of them, such as {folder / classes[0]}."
        )
    if len(classes) < 2:
        raise ValueError(
            f"{folder} needs a subfolder of images for each class, as in cat/1.jpg and dog/2.jpg, "
            f"but has {counted(len(classes), 'such subfolder')}."
        )

    # Before the long extraction, which one damaged file would otherwise end.
    progress = tqdm(images, desc="Checking", disable=None)
    readable = [_is_readable(folder / name) for name in progress]
    if damaged := [name for name, fine in zip(images, readable, strict=True) if not fine]:
        notes.append(
            f"Left out {counted(len(damaged), 'unreadable image')}: {first_few(damaged, 100)}."
        )
    ids = [name for name, fine in zip(images, readable, strict=True) if fine]
    if not ids:
        raise ValueError(f"None of the images in {folder} can be read: {first_few(damaged)}.")
    labels = [name.partition("/")[0] if "/" in name else "" for name in ids]
    return Dataset(labels, images=[folder / name for name in ids], ids=ids)
