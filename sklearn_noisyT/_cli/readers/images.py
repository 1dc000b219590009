"""Finding images that a table names, and leaving out those that can't be read."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from ..._utils.messages import first_few
from ...embedding._images import open_image
from ..dataset import counted

_SAMPLE_ROWS = 100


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
