"""T(x): its error, the manifold paper's ablations, its score, and what it does for a classifier."""

import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from common import Case, cases, run_parts
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    metrics,
)

VARYING = ("instance40", "regional")
GRIDS = {
    "paper's": {"lam": [0.03, 0.3, 3], "n_neighbors": [3, 7, 15], "sigma": [0.5, 1.1, 2]},
    "training": {"lam": [0.1, 0.3, 1], "alpha": [1, 4, 16], "max_epochs": [2, 5, 10]},
}


def row_error(case: Case, estimator: Any, rows: slice = slice(None)) -> float:
    """The L1 error of T(x)[true class], over that of the best constant matrix."""
    true, truth = case.data["y_true"][rows], case.data["rows_" + case.name.split("_")[-1]][rows]
    found = estimator.predict_transition(case.X[rows])[np.arange(len(true)), true]
    constant = metrics.realised_transition_matrix(case.data["y_true"], case.y)[true]
    return np.abs(found - truth).sum() / np.abs(constant - truth).sum()


def ablations(folder: Path) -> None:
    chosen = list(cases(folder, *VARYING))
    print("setting", *(case.name for case in chosen), sep=",")

    def show(title: object, estimator: Any) -> None:
        errors = [row_error(case, estimator.fit(case.X, case.y)) for case in chosen]
        print(title, *(f"{error:.2f}" for error in errors), sep=",", flush=True)

    for refine in (True, False):
        show(
            f"local HOC refine={refine}",
            HOCTransitionEstimator(local=True, refine=refine, random_state=0),
        )
    changes: list[dict[str, Any]] = [{"lam": lam} for lam in (0, 0.03, 0.3, 3)]
    changes += [
        {"affinity": "binary"},
        {"between_weight": 1},
        {"head": "linear"},
        {"class_scores": "joint"},
    ]
    changes += [{"max_epochs": n_epochs} for n_epochs in (1, 2, 10)]
    with tempfile.TemporaryDirectory() as cache:
        for change in changes:
            show(change, ManifoldTransitionEstimator(memory=cache, random_state=0, **change))


def split(case: Case) -> tuple[slice, slice]:
    n_trained = 2 * len(case.y) // 3
    return slice(n_trained), slice(n_trained, None)


def search(folder: Path) -> None:
    """Whether the settings with the best held-out score have a lower error than the defaults."""
    print("case,grid,rank correlation,default,best score,least error")
    for case in cases(folder, *VARYING):
        train, held_out = split(case)
        with tempfile.TemporaryDirectory() as cache:
            estimator = ManifoldTransitionEstimator(memory=cache, random_state=0)
            default = row_error(case, estimator.fit(case.X[train], case.y[train]), held_out)
            for name, values in GRIDS.items():
                scores, errors = [], []
                for settings in ParameterGrid(values):
                    one = clone(estimator).set_params(**settings).fit(case.X[train], case.y[train])
                    scores.append(one.score(case.X[held_out], case.y[held_out]))
                    errors.append(row_error(case, one, held_out))
                figures = (
                    spearmanr(scores, errors)[0],
                    default,
                    errors[np.argmax(scores)],
                    min(errors),
                )
                print(case.name, name, *(f"{value:.2f}" for value in figures), sep=",", flush=True)


def grid(folder: Path) -> None:
    """What the cache saves on one fold of a 3 x 3 x 3 grid."""
    print("case,seconds with the cache,seconds without,ratio")
    for case in islice(cases(folder, *VARYING), 2):
        train, _ = split(case)
        ManifoldTransitionEstimator().fit(case.X[:500], case.y[:500])  # loads torch
        seconds = np.zeros(2)
        with tempfile.TemporaryDirectory() as cache:
            for settings in ParameterGrid(GRIDS["paper's"]):
                for index, memory in enumerate((cache, None)):
                    start = time.perf_counter()
                    estimator = ManifoldTransitionEstimator(
                        memory=memory, random_state=0, **settings
                    )
                    estimator.fit(case.X[train], case.y[train])
                    seconds[index] += time.perf_counter() - start
        print(case.name, *seconds.round(1), f"{seconds[0] / seconds[1]:.2f}", sep=",", flush=True)


def classifier(folder: Path) -> None:
    """Clean test accuracy of plain forward correction through each noise model."""
    print("case,global,local HOC,manifold")
    for case in cases(folder, "instance40", "regional", "pair30", "symmetric40"):
        models = (
            HOCTransitionEstimator(),
            HOCTransitionEstimator(local=True),
            ManifoldTransitionEstimator(),
        )
        fits = [
            NoiseCorrectedClassifier(transition=model, recipe="once", random_state=0).fit(
                case.X, case.y
            )
            for model in models
        ]
        print(case.name, *(f"{case.accuracy(one):.2f}" for one in fits), sep=",", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, [ablations, search, grid, classifier])
