"""The bytes that an estimate needs, roughly, so that one that would not fit is refused early."""

from .._features.projection import MAX_COMPONENTS
from .._labels.candidates import MAX_CANDIDATES, MAX_DENSE_CLASSES
from .._scores.reference import REFERENCE_ROWS
from .._utils.memory import require_memory
from .mixture import MAX_ROWS_PER_BLOCK


def _values_per_row(n_classes: int) -> int:
    # A sampled class takes an index beside its value.
    return n_classes if n_classes <= MAX_DENSE_CLASSES else 2 * MAX_CANDIDATES


def published_memory(n_rows: int, n_features: int) -> int:
    """Return the bytes for all rows' features, which are on the GPU if there is one."""
    return 8 * n_rows * n_features


def refined_memory(n_rows: int, n_features: int, n_classes: int, reference_size: int) -> int:
    """Return the bytes for features, neighbours and scores, which are on any GPU."""
    n_held = min(n_rows, reference_size + MAX_ROWS_PER_BLOCK)
    n_components = min(n_features, MAX_COMPONENTS)
    return 4 * n_held * (n_components + 250 + 15 * _values_per_row(n_classes))


def result_memory(n_rows: int, n_classes: int) -> int:
    """Return the bytes for per-row results and K x K statistics, which are on the host."""
    return n_rows * (150 + 24 * _values_per_row(n_classes)) + 300 * n_classes**2


def require_fit_memory(n_rows: int, n_classes: int, work_bytes: int, device: str | None) -> None:
    require_memory(
        result_memory(n_rows, n_classes),
        f"Fitting {n_rows:,} rows and {n_classes:,} classes",
        "Fit on a random sample of the rows, or on fewer classes.",
        device,
        work_bytes,
    )


def require_tag_memory(n_rows: int, n_tags: int, n_features: int, device: str | None) -> None:
    n_reference = min(n_rows, REFERENCE_ROWS)
    require_memory(
        n_tags * (30 * n_rows + 40 * n_reference + 70 * n_tags),
        f"Fitting {n_rows:,} rows and {n_tags:,} tags",
        "Fit on a random sample of the rows, or leave out rare tags.",
        device,
        refined_memory(n_rows, n_features, n_tags, REFERENCE_ROWS),
    )


def require_source_memory(n_sources: int, n_classes: int) -> None:
    require_memory(
        40 * n_sources * n_classes**2,
        f"A matrix for each of {n_sources:,} sources",
        "Merge small sources.",
    )
