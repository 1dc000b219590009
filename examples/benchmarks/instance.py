"""T(x): its error, the manifold paper's ablations, its score, and what it does for a classifier."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.model_selection import ParameterGrid

from common import Case, cases, run_parts
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    metrics,
)

VARYING = [
    f"{name}/synthetic_{kind}"
    for name in ("agnews", "cifar10n")
    for kind in ("instance", "regional")
]
GRID = ParameterGrid({"lam": [0.03, 0.3, 3], "n_neighbors": [3, 7, 15], "sigma": [0.5, 1.1, 2]})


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


def grid(folder: Path) -> None:
    """One fold of a 3 x 3 x 3 grid: how its score ranks settings, and what the cache saves."""
    print("case,rank correlation,seconds with the cache,seconds without")
    for case in cases(folder, *VARYING[:2]):
        train, held_out = slice(2 * len(case.y) // 3), slice(2 * len(case.y) // 3, None)
        ManifoldTransitionEstimator().fit(case.X[:500], case.y[:500])  # loads torch
        seconds, scores, errors = np.zeros(2), [], []
        with tempfile.TemporaryDirectory() as cache:
            for settings in GRID:
                for index, memory in enumerate((cache, None)):
                    start = time.perf_counter()
                    estimator = ManifoldTransitionEstimator(
                        memory=memory, random_state=0, **settings
                    )
                    estimator.fit(case.X[train], case.y[train])
                    seconds[index] += time.perf_counter() - start
                scores.append(estimator.score(case.X[held_out], case.y[held_out]))
                errors.append(row_error(case, estimator, held_out))
        print(
            case.name, f"{spearmanr(scores, errors)[0]:.2f}", *seconds.round(1), sep=",", flush=True
        )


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
    run_parts(__doc__, [ablations, grid, classifier])
