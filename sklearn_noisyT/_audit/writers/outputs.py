"""Writing the results, so that none is ever half written and nothing else is overwritten."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, count
from operator import methodcaller
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO, NamedTuple

from ..._stored import check_format_version
from ..._utils.files import draft_folder, naming_the_file, write_atomically
from ..dataset import CLEANED, FIXED_NAMES, ISSUES, RECORD, REVIEW, STATE, SUMMARY, counted


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _result_checksum(path: Path) -> str:
    """The state and the table's copy are large, and one save asks for their checksums often."""
    if path.is_dir():
        # datasets writes its caches into a folder that it has loaded, and macOS hidden files.
        files = [one for one in path.rglob("*") if not one.name.startswith(("cache-", "."))]
        files = sorted(filter(Path.is_file, files))
        listed = [(file.relative_to(path).as_posix(), _large_checksum(file)) for file in files]
        return _checksum(json.dumps(listed).encode())
    is_large = path.name == STATE or path.name.startswith(CLEANED)
    return _large_checksum(path) if is_large else _file_checksum(path)


def _large_checksum(file: Path) -> str:
    status = file.stat()
    return _cached_checksum(file, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4096)
def _cached_checksum(file: Path, *_version: int) -> str:
    return _file_checksum(file)


def _as_json(summary: dict[str, Any]) -> bytes:
    """One entry a line: an indented matrix would take a line for each number."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in summary.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


class Destination(NamedTuple):
    out: Path
    overwrite: bool
    origin: str | None  # a hash that says which labels were audited; None until they are read
    inputs: Sequence[Path] = ()  # which must not be replaced
    has_answer_files: bool = False


class _Earlier(NamedTuple):
    """What a folder's summary.json says of the audit that wrote it."""

    origin: str | None = None
    names: Mapping[str, str] = MappingProxyType({})  # each file's, by its usual one
    intact: Set[str] = frozenset()  # those files that nobody has changed
    max_error: float | None = None


def _earlier_results(out: Path) -> _Earlier:
    try:
        summary = json.loads((out / SUMMARY).read_bytes())
        checksums = dict(summary.pop("checksums"))
        names = {usual: Path(name).name for usual, name in summary.get("files", {}).items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return _Earlier()
    check_format_version("audit summary", summary.get("format_version"), str(out / SUMMARY))
    files = [out / name for name in {*FIXED_NAMES, *names.values()} if (out / name).exists()]
    found = {file.name: _result_checksum(file) for file in files}
    found[SUMMARY] = _checksum(_as_json(summary))
    intact = {name for name in found if found[name] == checksums.get(name)}
    return _Earlier(checksums.get("origin"), names, intact, summary.get("max_error"))


def _is_input(file: Path, destination: Destination) -> bool:
    """Whether it is an input, or a folder that holds one."""
    paths = [path.resolve() for path in destination.inputs if path.exists()]
    return any(file.samefile(one) for path in paths for one in (path, *path.parents))


def check_destination(destination: Destination) -> None:
    out = destination.out
    nearest = next(path for path in [out, *out.absolute().parents] if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"--out must be a folder, but {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"The folder {nearest} can't be written to. Choose another --out.")
    present = [out / name for name in FIXED_NAMES if (out / name).exists()]
    for file in present:
        if file.is_dir() or _is_input(file, destination):
            what = "a folder" if file.is_dir() else "an input"
            raise FileExistsError(f"{file} is {what}, and would be replaced. Choose another --out.")
        # Fails where a spreadsheet program holds the file open.
        file.open("r+b").close()
    if not destination.overwrite and present:
        _refuse_to_replace(present, destination)


def _refuse_to_replace(present: list[Path], destination: Destination) -> None:
    out, advice = destination.out, "Choose another --out, or pass --overwrite."
    earlier = _earlier_results(out)
    for file in present:
        if file.name not in earlier.intact:
            raise FileExistsError(f"{file} was edited, or is not from an audit. {advice}")
    if destination.origin not in (None, earlier.origin):
        raise FileExistsError(
            f"{out} holds the audit of other labels, or of labels from elsewhere. If it is the "
            "same file, repeat the earlier --label-column and --sheet. Otherwise choose another "
            "--out, or pass --overwrite, which goes on from its answers if these rows are the same."
        )
    for usual, name in earlier.names.items():
        if name in earlier.intact or not (out / name).exists() or destination.has_answer_files:
            continue
        use = "To use its answers, pass it with --verified. Otherwise: " if usual == REVIEW else ""
        raise FileExistsError(f"{out / name} was edited. {use}{advice}")


def _answers_in(review: bytes) -> set[tuple[str, str]]:
    rows = csv.DictReader(io.StringIO(review.decode("utf-8-sig"), newline=""))
    return {(row["row"], row["true_label"]) for row in rows if row["true_label"]}


def _numbered(name: str) -> Iterator[str]:
    return chain([name], (_marked(name, str(number)) for number in count(2)))


def _marked(name: str, mark: str) -> str:
    stem, dot, suffixes = name.partition(".")
    return f"{stem}-{mark}{dot}{suffixes}"


def _free_name(out: Path, name: str) -> str:
    return next(one for one in _numbered(name) if not (out / one).exists())


def choose_names(
    destination: Destination,
    wanted: dict[str, str],
    recorded: set[tuple[str, str]],
    notes: list[str],
) -> dict[str, str]:
    """Name the files that take a number rather than replace anything that a person has made.

    ``recorded`` has the row and the label of each answer in the record, as a file spells them.
    """
    out, names = destination.out, {}
    earlier = _earlier_results(out)
    intact = earlier.intact

    def is_free(file: Path, usual: str) -> bool:
        if not file.exists():
            return True
        if file.name not in intact or _is_input(file, destination):
            return False
        return usual != REVIEW or _answers_in(file.read_bytes()) <= recorded

    for usual, name in wanted.items():
        names[usual] = next(one for one in _numbered(name) if is_free(out / one, usual))
        if names[usual] != name:
            notes.append(f"{name} was left as it is, and the new one is {names[usual]}.")
    for name, kept in _outdated_copy(destination, names).items():
        notes.append(f"{name} has the labels of an earlier run, and is now called {kept}.")
    earlier_review = out / earlier.names.get(REVIEW, REVIEW)
    if earlier_review.name in intact:
        n_unused = len(_answers_in(earlier_review.read_bytes())) - len(recorded)
        if n_unused > 0:
            notes.append(
                f"These results lack {counted(n_unused, 'answer')} that the last audit had. To use "
                f"them, pass --verified {earlier_review}."
            )
    return names


def _outdated_copy(destination: Destination, names: Mapping[str, str]) -> dict[str, str]:
    """Rename an earlier copy of the data that no new one replaces. It may be the only one left."""
    out, earlier = destination.out, _earlier_results(destination.out)
    name = earlier.names.get(CLEANED, "")
    if name not in earlier.intact or name == names.get(CLEANED):
        return {}
    if _is_input(out / name, destination):
        return {}
    return {name: _free_name(out, f"{CLEANED}-outdated{''.join(Path(name).suffixes)}")}


def edited_issues(destination: Destination, notes: list[str]) -> dict[str, bytes]:
    """Return a copy of a list that is about to be overwritten, as people write answers into it."""
    file = destination.out / ISSUES
    if not file.exists() or ISSUES in _earlier_results(destination.out).intact:
        return {}
    name = _free_name(destination.out, _marked(ISSUES, "edited"))
    notes.append(f"The edited {ISSUES} was kept as {name}.")
    return {name: file.read_bytes()}


def draft_state(write: Callable[[BinaryIO], None], draft: Path) -> Path:
    """Write the state, which is too large for a second copy in memory, and learn its checksum."""
    with naming_the_file(draft), draft.open("wb") as file:
        write(file)
        file.flush()
        with ThreadPoolExecutor(1) as reader:  # while this thread waits for the disk
            reader.submit(_result_checksum, draft)
            os.fsync(file.fileno())
    return draft


def write_results(
    destination: Destination,
    summary: dict[str, Any],
    files: dict[str, bytes],
    finished: Mapping[str, Path],
) -> None:
    """Write every file aside first, so that a full disk leaves the earlier results whole.

    ``finished`` has the drafts of further files or folders, by the names that they get.
    """
    checksums = {"origin": destination.origin, **{n: _checksum(c) for n, c in files.items()}}

    def write_summary(file: BinaryIO) -> None:
        checksums[SUMMARY] = _checksum(_as_json(summary))
        file.write(_as_json({**summary, "checksums": checksums}))

    check_destination(destination)  # again, since an audit can take hours
    out = destination.out
    out.mkdir(parents=True, exist_ok=True)
    writers: dict[Path, Callable[[BinaryIO], object]] = {
        **{out / name: methodcaller("write", data) for name, data in files.items()},
        out / SUMMARY: write_summary,
    }
    checksums |= {name: _result_checksum(draft) for name, draft in finished.items()}
    outdated = _outdated_copy(destination, summary.get("files", {}))
    # In a folder of their own, where no draft can replace a file of the user's.
    with draft_folder(out) as drafts:
        write_atomically(writers, drafts, {out / name: draft for name, draft in finished.items()})
    for name, kept in outdated.items():
        (out / name).rename(out / kept)


def has_same_origin(destination: Destination) -> bool:
    """Whether the folder has no results, or those of the same labels."""
    return _earlier_results(destination.out).origin in (None, destination.origin)


def earlier_target(out: Path) -> float | None:
    return _earlier_results(out).max_error


def aside_name(out: Path) -> str:
    """Return a free name for the record of other labels."""
    return _free_name(out, RECORD)
