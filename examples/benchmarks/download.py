"""Downloading a public file once, and checking it."""

import hashlib
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 60


class Source(NamedTuple):
    url: str
    checksum: str | None = None  # such as "sha256:c4a3...", where one is published


class DownloadError(Exception):
    pass


def download(source: Source, folder: Path) -> Path:
    """Return the file's path in the folder. A file that is already there is only checked."""
    path = folder / source.url.rpartition("/")[2]
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {source.url}", flush=True)
        _save(source.url, path)
    if source.checksum:
        algorithm, expected = source.checksum.split(":")
        with path.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            raise DownloadError(
                f"{path} has the {algorithm} checksum {found}, not {expected}. "
                "Delete it to download it again."
            )
    return path


def _save(url: str, path: Path) -> None:
    # An interrupted download must not pass for the file.
    part = path.with_name(path.name + ".part")
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT) as response, part.open("wb") as file:
            shutil.copyfileobj(response, file)
            if file.tell() < int(response.headers.get("Content-Length", 0)):
                raise OSError("the connection closed early")
        part.replace(path)
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"Could not download {url}: {error}. Save it as {path} yourself, and run this again."
        ) from error
    finally:
        part.unlink(missing_ok=True)
