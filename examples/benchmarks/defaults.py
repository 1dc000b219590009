"""Choose the estimate's tuned constants while leaving one data set out at a time.

python examples/benchmarks/defaults.py DATA [--cache FOLDER]

For each set, every constant is chosen on the other sets, and the set is then fitted with those
choices. The last line of choices is made on all sets: any entry there should become the default.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import peers
from joblib import Memory, Parallel, delayed

from common import ERROR_FLOOR, KINDS, Findings, cases, package_value, replacing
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
MIN_GAIN = 2  # in standard errors: a constant changes only for more than this


def peer_scores(folder: Path, data_set: str) -> dict[str, dict[str, list[float]]]:
    return {
        case.name: peers.estimate_scores(case).T.to_dict("list")
        for case in cases(folder, f"{data_set}/")
    }


def measure(
    folder: Path, data_set: str, values: dict, by_case: dict
) -> dict[str, dict[str, float]]:
    """Return each of a set's cases' figures against the better peer's, under these constants."""
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    figures = {}
    for case in cases(folder, f"{data_set}/"):
        with replacing(values):
            found = HOCTransitionEstimator(issue_threshold="auto", n_jobs=1, random_state=0)
            found.fit(case.X, case.y)
        ours, peer = case.score(Findings.of(found)), by_case[case.name]
        errors = np.maximum([ours.pop("error"), min(peer["error"])], ERROR_FLOOR)
        gains = {name: score - max(peer[name]) for name, score in ours.items()}
        figures[case.name] = {"error": np.log(errors[0] / errors[1])} | gains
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
    memory = Memory(arguments.cache, verbose=0)
    cached = memory.cache(measure)
    jobs = (delayed(memory.cache(peer_scores))(arguments.data, name) for name in sets)
    scores = dict(zip(sets, Parallel(-1)(jobs), strict=True))

    def run(changes_by_set: dict[str, dict]) -> dict[str, dict]:
        tasks = [
            (arguments.data, name, defaults | one, scores[name])
            for name, one in changes_by_set.items()
        ]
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
            if not error:
                continue
            shown = [f"{np.mean(values):+.3f}" if values else "" for values in gains]
            print(title, kind, f"{np.exp(np.mean(error)):.2f}", *shown, sep=",")


if __name__ == "__main__":
    main()
