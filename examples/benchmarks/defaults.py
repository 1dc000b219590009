"""Choose the estimate's tuned constants while leaving one data set out at a time.

python examples/benchmarks/defaults.py DATA [--cache FOLDER]

For each set, every constant is chosen on the other sets, and the set is then fitted with those
choices. The last line of choices is made on all sets: any entry there should become the default.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from joblib import Memory, Parallel, delayed
from sklearn.metrics import average_precision_score, f1_score

from common import cases, package_value, replacing
from sklearn_noisyT import HOCTransitionEstimator

# Each constant's candidates. Where a step can be turned off, one of them does that.
CANDIDATES = {
    "SEARCH_COMPONENTS": [(32, 256), (64, 256), (128, 256)],
    "TARGET_DAMPING": [0.01, 0.03, 0.1],
    "RIDGE_FLOOR": [0.02, 0.05, 0.12],
    "VOTE_FLOOR": [0.007, 0.02, 0.06],
    "N_FAR_NEIGHBORS": [20, 40, 80],
    "BALANCE_SCALE": [0.03, 0.07, 1e6],
    "POOLING_ROWS": [0, 30, 100],
    "STRAY_SHARE": [0.0, 0.05, 0.1],
    "UNEVENNESS_RANGE": [(-2.0, -1.0), (0.05, 0.25), (0.15, 0.45)],
    "SELF_TRAINING_RANGE": [(0.02, 0.07), (0.05, 0.12), (8.0, 9.0)],
}
KINDS = ("synthetic", "real", "clean")
ERROR_FLOOR = 0.02  # smaller errors are sampling noise
MIN_GAIN = 2  # in standard errors: a constant changes only for more than this


def measure(folder: Path, data_set: str, values: dict) -> dict[str, dict[str, float]]:
    """Return each of a set's cases' figures against the better peer's, under these constants."""
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    peers, figures = json.loads((folder / "peers.json").read_text()), {}
    for case in cases(folder, f"{data_set}/"):
        peer, wrong = peers[case.name], case.y != case.data["y_true"]
        with replacing(values):
            found = HOCTransitionEstimator(issue_threshold="auto", n_jobs=1, random_state=0)
            found.fit(case.X, case.y)
        errors = case.matrix_error(found.transition_matrix_), min(peer["error"].values())
        row = {"error": np.log(max(errors[0], ERROR_FLOOR) / max(errors[1], ERROR_FLOOR))}
        if wrong.any():
            listed = np.isin(np.arange(len(wrong)), found.label_issues_)
            precision = average_precision_score(wrong, found.label_error_proba_)
            row["F1"] = f1_score(wrong, listed) - max(peer["f1"].values())
            row["AP"] = precision - max(peer["ap"].values())
        figures[case.name] = row
    return figures


def column(by_set: list[dict], kind: str, key: str) -> list[float]:
    rows = [row for figures in by_set for name, row in figures.items() if f"/{kind}" in name]
    return [row[key] for row in rows if key in row]


def change(
    trial: dict[str, dict], present: dict[str, dict], sets: list[str]
) -> tuple[float, float]:
    """Return the mean change of the log matrix error, and its standard error.

    Each kind of noise in each set counts once.
    """
    changes = [
        np.mean(column([trial[name]], kind, "error")) - np.mean(errors)
        for name in sets
        for kind in KINDS
        if (errors := column([present[name]], kind, "error"))
    ]
    return np.mean(changes), np.std(changes, ddof=1) / np.sqrt(len(changes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", help="keeps the fits' figures; empty it when the code changes")
    arguments = parser.parse_args()
    sets = sorted({case.name.split("/")[0] for case in cases(arguments.data)})
    defaults = {name: package_value(name) for name in CANDIDATES}
    cached = Memory(arguments.cache, verbose=0).cache(measure)

    def run(changes_by_set: dict[str, dict]) -> dict[str, dict]:
        tasks = [(arguments.data, name, defaults | one) for name, one in changes_by_set.items()]
        return dict(zip(sets, Parallel(-1)(delayed(cached)(*task) for task in tasks), strict=True))

    present, trials = run({name: {} for name in sets}), {}
    print("constant,value,change of the log error,standard error")
    for name, values in CANDIDATES.items():
        for value in [value for value in values if value != defaults[name]]:
            trials[name, value] = run({data_set: {name: value} for data_set in sets})
            mean, error = change(trials[name, value], present, sets)
            print(f'{name},"{value}",{mean:+.3f},{error:.3f}', flush=True)

    def choose(kept: list[str]) -> dict:
        changes, chosen = {key: change(trial, present, kept) for key, trial in trials.items()}, {}
        for name, value in sorted(changes, key=changes.get):
            mean, error = changes[name, value]
            if mean < -MIN_GAIN * error:
                chosen.setdefault(name, value)
        return chosen

    choices = {name: choose([other for other in sets if other != name]) for name in sets}
    for name, chosen in [*choices.items(), ("none", choose(sets))]:
        print(f"{name} left out: {chosen or 'the defaults'}")

    print("constants,noise,error ratio,F1 gain,AP gain")
    for title, by_set in (("defaults", present), ("left out", run(choices))):
        for kind in KINDS:
            error, *gains = (column([*by_set.values()], kind, key) for key in ("error", "F1", "AP"))
            shown = [f"{np.mean(values):+.3f}" if values else "" for values in gains]
            print(title, kind, f"{np.exp(np.mean(error)):.2f}", *shown, sep=",")


if __name__ == "__main__":
    main()
