"""``noisyt demo``."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from .. import Audit, metrics, noise
from .._audit.dataset import RANGE_CAVEAT
from .._transition.hoc import HOCTransitionEstimator
from .._utils.files import draft_folder
from .._utils.messages import import_optional

_MAX_ERROR = 0.05  # which takes a person a few minutes


def _percentages(row: np.ndarray) -> str:
    return "".join(f"{round(100 * share) or '.':>3}" for share in row)


def run_demo(review: bool, host: str, port: int | None, no_browser: bool) -> None:
    X, y = load_digits(return_X_y=True)
    noisy = noise.flip_pairs(y, 0.3, random_state=0)
    if not review:
        _print_estimate(X, y, noisy)
        return
    with draft_folder(Path(tempfile.gettempdir()), "noisyt-demo-") as folder:
        audit = Audit(*_write_digits(X, noisy, folder), image_column="image", max_error=_MAX_ERROR)
        print(f"{len(y):,} handwritten digits; 30% of the labels were flipped to the next digit.")
        print("The folder of this demo is deleted when it stops.")
        audit.review(folder / "audit", host=host, port=port, browser=not no_browser)
    print(f"The audit puts the errors left at {audit.errors_left:.1%}.", end=" ")
    print(f"By the set's own labels, they are {np.mean(audit.labels != y):.1%}.")


def _write_digits(X: np.ndarray, noisy: np.ndarray, folder: Path) -> tuple[Path, Path]:
    """Return a file of the pixels, which need no model, and one of the labels and the pictures."""
    pillow = import_optional("PIL.Image", "review")
    names = [f"{row}.png" for row in range(len(X))]
    for name, pixels in zip(names, X, strict=True):
        ink = np.pad(pixels.reshape(8, 8) / X.max(), 2)
        picture = pillow.fromarray((255 - 255 * ink).astype(np.uint8))
        picture.resize((60, 60), pillow.Resampling.BICUBIC).save(folder / name)
    np.save(folder / "digits.npy", X)
    pd.DataFrame({"image": names, "label": noisy}).to_csv(folder / "labels.csv", index=False)
    return folder / "digits.npy", folder / "labels.csv"


def _print_estimate(X: np.ndarray, y: np.ndarray, noisy: np.ndarray) -> None:
    estimator = HOCTransitionEstimator(random_state=0).fit(X, noisy)
    true, estimated = metrics.realised_transition_matrix(y, noisy), estimator.transition_matrix_

    print(f"{len(y):,} handwritten digits; 30% of the labels were flipped to the next digit.")
    print("Rows are true classes and columns given labels, in percent.\n")
    print(f"     {'estimated, from the noisy labels':<36}true")
    for digit, rows in enumerate(zip(estimated, true, strict=True)):
        print(f"{digit}: " + "      ".join(map(_percentages, rows)))
    low, high = estimator.noise_rate_range_
    wrong, issues = noisy != y, estimator.label_issues_
    error = metrics.transition_matrix_error(true, estimated)
    print(f"\nNoise rate: {estimator.noise_rate_:.1%} ({low:.1%} to {high:.1%})", end="")
    print(f"; truly {wrong.mean():.1%}")
    print(RANGE_CAVEAT)
    print(f"Matrix error (mean L1 of the rows): {error:.3f}")
    print(f"Rows flagged: {len(issues)}, of which {wrong[issues].sum()} are truly wrong")
