"""Model selection on noisy labels: what each score picks, by the clean test accuracy."""

from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from common import cases, run_parts
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier
from sklearn_noisyT.metrics import corrected_accuracy, corrected_log_loss

GRID = {"correction": ["none", "forward"], "alpha": [3, 0.3, 0.03]}
CASES = ("pair30", "instance40")


def scorers(folder: Path) -> None:
    print("case,best,corrected accuracy,corrected log loss,plain accuracy,plain log loss")
    for case in cases(folder, *CASES):
        if len(np.unique(case.y)) > 100:
            continue
        reference = HOCTransitionEstimator(random_state=0).fit(case.X, case.y)
        scoring = {
            "corrected accuracy": corrected_accuracy(reference),
            "corrected log loss": corrected_log_loss(reference),
            "accuracy": "accuracy",
            "log loss": "neg_log_loss",
        }
        model = NoiseCorrectedClassifier(transition=HOCTransitionEstimator(), random_state=0)
        search = GridSearchCV(model, GRID, scoring=scoring, refit=False, cv=3)
        results = search.fit(case.X, case.y).cv_results_
        clean = [
            case.accuracy(clone(model).set_params(**one).fit(case.X, case.y))
            for one in results["params"]
        ]
        picks = [clean[results[f"mean_test_{name}"].argmax()] for name in scoring]
        print(case.name, *(f"{value:.1f}" for value in (max(clean), *picks)), sep=",", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, [scorers])
