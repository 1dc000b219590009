"""The bytes that an estimate needs, roughly."""

from .._checks.resources import require_memory
from .._geometry import MAX_COMPONENTS
from .estimation import ROWS_AT_ONCE
from .shortlist import MAX_DENSE, MAX_LISTED


def _values_a_row(n_classes: int) -> int:
    return n_classes if n_classes <= MAX_DENSE else 2 * MAX_LISTED


def working_memory(n_rows: int, n_features: int, n_classes: int, panel_size: int | None) -> int:
    """Features, neighbours and scores, which are on the GPU if there is one.

    No ``panel_size`` means the published method.
    """
    if panel_size is None:
        return 8 * n_rows * n_features
    n_held = min(n_rows, panel_size + ROWS_AT_ONCE)
    return 4 * n_held * (min(n_features, MAX_COMPONENTS) + 250 + 15 * _values_a_row(n_classes))


def result_memory(n_rows: int, n_classes: int) -> int:
    """Per-row results and K x K statistics, which are on the host."""
    return n_rows * (150 + 24 * _values_a_row(n_classes)) + 300 * n_classes**2


def require_fit_memory(n_rows: int, n_classes: int, working: int, device: str | None) -> None:
    require_memory(
        result_memory(n_rows, n_classes),
        f"Fitting {n_rows:,} rows and {n_classes:,} classes",
        "Fit on a random sample of the rows, or on fewer classes.",
        device,
        working,
    )
