"""How many of 60 planted leaks between train and test are found, beside cleanlab's Datalab.

python examples/benchmarks/leaks.py

Sixty test rows are replaced by training rows. Half are exact copies. In the others, each measured
column is moved by random noise of 1% of its standard deviation.
"""

import contextlib
import io
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from cleanlab import Datalab
from sklearn.datasets import load_breast_cancer, load_digits

from sklearn_noisyT import Audit

N_LEAKS, JITTER = 60, 0.01


def tables(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for n_rows, width in [(2000, 4), (2000, 12), (30_000, 100)]:
        y = rng.integers(3, size=n_rows)
        yield f"blobs, {width} columns", rng.normal(size=(n_rows, width)) + 4 * np.eye(width)[y], y
    y = rng.integers(2, size=8000)
    measured = [rng.normal(40 + 5 * y, 12), rng.normal(11, 0.6, 8000), rng.normal(y, 1)]
    marks = np.eye(6)[rng.choice(6, 8000, p=[0.6, 0.2, 0.1, 0.05, 0.03, 0.02])]
    yield "3 numbers, 1 category", np.column_stack([*measured, marks]), y
    yield "digits", *load_digits(return_X_y=True)
    yield "breast cancer", *load_breast_cancer(return_X_y=True)


def by_audit(X: np.ndarray, y: np.ndarray, is_test: np.ndarray) -> dict[str, set[int]]:
    table = (
        pd.DataFrame(X).add_prefix("x").assign(label=y, split=np.where(is_test, "test", "train"))
    )
    listed = Audit(table).duplicates.query("spans_splits and split == 'test'")
    return {
        "audit, listed": set(listed.row),
        "audit, certain": set(listed.query("match != 'chance'").row),
    }


def by_datalab(X: np.ndarray, y: np.ndarray, is_test: np.ndarray) -> dict[str, set[int]]:
    lab = Datalab({"label": y}, label_name="label", verbosity=0)
    with contextlib.redirect_stdout(io.StringIO()):
        lab.find_issues(features=X, issue_types={"near_duplicate": {}})
    sets = lab.get_issues("near_duplicate").near_duplicate_sets
    return {
        "Datalab": {row for row in np.flatnonzero(is_test) if not is_test[list(sets[row])].all()}
    }


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    for name, X, y in tables(rng):
        is_test = rng.random(len(y)) < 0.25
        sources, leaks = (
            rng.choice(np.flatnonzero(rows), N_LEAKS, replace=False) for rows in (~is_test, is_test)
        )
        is_measured = ~np.isin(X, (0, 1)).all(axis=0)
        noise = JITTER * X.std(axis=0) * is_measured * rng.normal(size=(N_LEAKS, X.shape[1]))
        X[leaks], y[leaks] = X[sources] + noise * (np.arange(N_LEAKS) % 2)[:, None], y[sources]
        for way, found in (by_audit(X, y, is_test) | by_datalab(X, y, is_test)).items():
            n_found = len(found & set(leaks))
            print(f"{name:24}{way:16}{n_found:3} found, {len(found) - n_found:5} others")


if __name__ == "__main__":
    main()
