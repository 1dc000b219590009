"""Cleaning, beside cleanlab's list and PAC labelling. True labels stand in for a person.

python examples/benchmarks/cleaning.py DATA
"""

import copy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from joblib import Parallel, delayed
from scipy.stats import gmean

from common import NOT_INJECTED, Case, cases, run_parts
from sklearn_noisyT import Audit

N_ROWS, BATCH, N_SEEDS, FORECAST_AFTER = 4000, 50, 3, 200
LEAST_ERROR = 0.01  # below which a ratio of errors means little


def budget(n_rows: int) -> int:
    return min(400, n_rows // 5) // BATCH * BATCH


def ours(X: np.ndarray, y: np.ndarray, true: np.ndarray, seed: int) -> dict[str, float]:
    """Spend the budget without a target, and then certify a third of the true noise rate."""
    audit, max_error = Audit(X, y, random_state=seed), np.mean(y != true) / 3
    for _ in range(budget(len(y)) // BATCH):
        rows = audit.ask(BATCH)
        audit.tell(rows, true[rows])
    left, (low, high) = np.mean(audit.labels != true), audit.errors_left_range
    found = {"left": left, "holds": low <= left <= high, "width": high - low}

    audit = Audit(X, y, max_error=max_error, random_state=seed)
    first, later, n_reviews, holds = audit.summary, copy.deepcopy(audit), 0, []
    while len(rows := audit.ask(BATCH)):
        audit.tell(rows, true[rows])
        if n_reviews < FORECAST_AFTER:
            later = copy.deepcopy(audit)
        n_reviews += len(rows)
        low, high = audit.errors_left_range
        holds.append(low <= np.mean(audit.labels != true) <= high)
    for name, summary in (("first", first), ("later", later.summary)):
        n_done, (least, most) = summary["n_verified"], summary["reviews_needed_range"]
        found[f"{name}_forecast"] = (n_done + summary["reviews_needed"]) / n_reviews
        found[f"{name}_range_holds"] = least <= n_reviews - n_done <= most
    is_false = np.mean(audit.labels != true) > max_error
    return found | {"reviews": n_reviews, "false": is_false, "all_hold": np.mean(holds)}


def compare(case: Case, n_seeds: int = N_SEEDS) -> pd.DataFrame:
    warnings.simplefilter("ignore")
    X, y, true = (values[:N_ROWS] for values in (case.X, case.y, case.data["y_true"]))
    left, n_reviews = peers.cleaning(X, y, true, budget(len(y)) // BATCH, BATCH)
    runs = pd.DataFrame([ours(X, y, true, seed) for seed in range(n_seeds)]).astype(float)
    return runs.assign(case=case.name, given=np.mean(y != true), cleanlab=left, pac=n_reviews)


def reviews(folder: Path) -> None:
    jobs = map(delayed(compare), cases(folder, *NOT_INJECTED))
    runs = pd.concat(Parallel(n_jobs=-1, batch_size=1)(jobs))
    shown = ["given", "cleanlab", "left", "pac", "reviews"]
    print(runs.groupby("case")[shown].mean().round(3).to_csv())
    errors = runs.left.clip(LEAST_ERROR) / runs.cleanlab.clip(LEAST_ERROR)
    print(f"errors left / cleanlab's: {gmean(errors):.3f}; worst run {errors.max():.2f}")
    print(f"reviews / PAC labelling's: {gmean(runs.reviews / runs.pac):.3f}")
    print(f"false certificates: {runs.false.sum():.0f} of {len(runs)}")
    print(
        f"intervals that hold: {runs.holds.mean():.3f}, of median width {runs.width.median():.3f}"
    )
    print(f"on the way to a certificate: {runs.all_hold.mean():.3f}")
    for name in ("first", "later"):
        quantiles = runs[f"{name}_forecast"].quantile([0.1, 0.5, 0.9]).round(2).tolist()
        holds = runs[f"{name}_range_holds"].mean()
        print(f"{name} forecast / reviews, at 10%, 50%, 90%: {quantiles}; range holds: {holds:.2f}")


if __name__ == "__main__":
    run_parts(__doc__, [reviews])
