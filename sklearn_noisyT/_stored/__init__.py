"""What users store: its format versions, and the migrations that bring it up to date.

Whatever is loaded passes through ``upgrade``, so all other code knows only today's formats.
"""

from typing import Any

from .migrations import MIGRATIONS

# Each kind begins at version 1, and each of its migrations leads to the next.
FORMAT_VERSIONS = {kind: len(steps) + 1 for kind, steps in MIGRATIONS.items()}


def check_format_version(kind: str, version: object, what: str) -> int:
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSIONS[kind]:
        raise ValueError(
            f"{what} has format version {version}, but this sklearn_noisyT reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade the package."
        )
    return version


def upgrade(kind: str, stored: dict[str, Any], version: object, what: str) -> dict[str, Any]:
    """Return stored state in today's format. ``what`` names it in an error."""
    for migrate in MIGRATIONS[kind][check_format_version(kind, version, what) - 1 :]:
        stored = migrate(dict(stored))
    return stored
