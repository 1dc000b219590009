"""The version of all that users store: pickles, checkpoints and embedding files."""

from typing import Any

FORMAT_VERSION = 1


def check_format_version(version: Any, what: str) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, but this sklearn_noisyT reads up to "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
