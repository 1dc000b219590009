"""The coordinates of the report's chart of the errors left against the reviews."""

from typing import Any

import numpy as np

from ..._utils.typing import FloatArray

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 440, 12, 200


def _ticks(most: float) -> FloatArray:
    """Return up to six round numbers from 0, of which the last is at least ``most``."""
    steps = 10 ** np.floor(np.log10(most / 5)) * np.array([1, 2, 5, 10])
    step = steps[5 * steps >= most][0]
    return step * np.arange(np.ceil(most / step) + 1)


def chart(summary: dict[str, Any]) -> dict[str, Any]:
    curves = {name: np.array(one) for name, one in summary["errors_left_curve"].items() if one}
    points, max_error = np.vstack(list(curves.values())), summary["max_error"]
    x_ticks = _ticks(max(points[:, 0].max(), 5))
    # The first ranges can be so wide as to flatten all else, so they may be cut off.
    y_ticks = _ticks(max(1.3 * points[:, 1].max(), curves["so_far"][-1, 3], max_error or 0, 0.005))

    def x_of(n_reviews: Any) -> Any:
        return np.interp(n_reviews, [0, x_ticks[-1]], [_LEFT, _RIGHT]).round(1)

    def y_of(shares: Any) -> Any:
        return np.interp(shares, [0, y_ticks[-1]], [_BOTTOM, _TOP]).round(1)

    def path(n_reviews: FloatArray, shares: FloatArray) -> str:
        return " ".join(f"{x},{y}" for x, y in zip(x_of(n_reviews), y_of(shares), strict=True))

    def shapes(curve: FloatArray) -> dict[str, str]:
        n_reviews, estimate, low, high = curve.T
        band = f"{path(n_reviews, high)} {path(n_reviews[::-1], low[::-1])}"
        return {"line": path(n_reviews, estimate), "band": band}

    return {
        "left": _LEFT,
        "right": _RIGHT,
        "bottom": _BOTTOM,
        "curves": {name: shapes(curve) for name, curve in curves.items()},
        "now": (x_of(curves["so_far"][-1, 0]), y_of(curves["so_far"][-1, 1])),
        "target": None if max_error is None else y_of(max_error),
        "x_ticks": [(x_of(tick), f"{tick:,.0f}") for tick in x_ticks],
        "y_ticks": [(y_of(tick), f"{100 * tick:.3g}%") for tick in y_ticks],
    }
