"""Reading, writing and scoring the benchmarks' data.

A DATA folder has one .npz file a set, with these arrays. Classes are numbered from 0.

X, y_true        the features and the true classes
X_test, y_test   the same for other rows
real_*           labels from people, rules or a language model
simulated_*      labels from a weak model or from simulated annotators
synthetic_*      labels with injected noise
rows_*           optional: each row's true distribution of the synthetic labels of that name
annotations      optional: items by annotators, with -1 for no vote. A set may have only these and
                 y_true. They count as simulated in a set that has simulated_annotator.

Each label vector is a case, and the case "clean" has the true classes as its labels.
"""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

Data = dict[str, np.ndarray]
CACHE = Path(__file__).resolve().parents[2] / "build" / "benchmarks"
ERROR_FLOOR = 0.02  # smaller matrix errors are sampling noise
# How a case's name starts, and what its labels are called.
KINDS = {"synthetic": "injected", "simulated": "simulated", "real": "real", "clean": "clean"}
NOT_INJECTED = ("/real_", "/simulated_")


class Findings(NamedTuple):
    matrix: np.ndarray
    doubts: np.ndarray  # higher where a label is likelier to be wrong
    is_listed: np.ndarray

    @classmethod
    def of(cls, estimator: Any) -> "Findings":
        doubts = estimator.label_error_proba_
        is_listed = np.isin(np.arange(len(doubts)), estimator.label_issues_)
        return cls(estimator.transition_matrix_, doubts, is_listed)


class Case(NamedTuple):
    name: str
    data: Data
    y: np.ndarray

    @property
    def X(self) -> np.ndarray:
        return self.data["X"]

    def matrix_error(self, T: np.ndarray) -> float:
        from sklearn_noisyT import metrics

        realised = metrics.realised_transition_matrix(self.data["y_true"], self.y)
        return metrics.transition_matrix_error(realised, T)

    def score(self, found: Findings) -> dict[str, float]:
        """Return the matrix error, and how well the wrong labels are found if there are any."""
        from sklearn.metrics import average_precision_score, f1_score

        scores, is_wrong = {"error": self.matrix_error(found.matrix)}, self.y != self.data["y_true"]
        if is_wrong.any():
            scores["F1"] = f1_score(is_wrong, found.is_listed)
            scores["AP"] = average_precision_score(is_wrong, found.doubts)
        return scores

    def accuracy(self, classifier: Any) -> float:
        return 100 * classifier.score(self.data["X_test"], self.data["y_test"])


def cases(folder: Path, *wanted: str) -> Iterator[Case]:
    """Yield every set with each of its label vectors, if the name contains any of ``wanted``."""
    for path in sorted(folder.glob("*.npz")):
        data = np.load(path)
        if "X" not in data:
            continue
        keys = [key for key in data if key.startswith(("real_", "simulated_", "synthetic_"))]
        keys.append("clean")
        keys = [key for key in keys if any(part in f"{path.stem}/{key}" for part in wanted or [""])]
        if not keys:
            continue
        data = dict(data)
        data["X"], data["X_test"] = data["X"].astype("f4"), data["X_test"].astype("f4")
        for key in keys:
            yield Case(f"{path.stem}/{key}", data, data.get(key, data["y_true"]).astype(int))


def save_set(folder: Path, name: str, data: Data) -> None:
    """Write a set, so that an interrupted run leaves no broken file under its name."""
    folder.mkdir(parents=True, exist_ok=True)
    part = folder / f"{name}.part"
    with part.open("wb") as file:
        np.savez(file, **data)
    part.replace(folder / f"{name}.npz")


def one_vote_each(votes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    chosen = (rng.random(votes.shape) + (votes >= 0)).argmax(axis=1)
    return votes[np.arange(len(votes)), chosen]


def run_parts(description: str | None, parts: list[Callable[[Path], None]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder of .npz files, as in common.py")
    parser.add_argument("--parts", choices=by_name, nargs="+", default=list(by_name))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The estimate is unreliable")
    for name in arguments.parts:
        print(f"\n{name}", flush=True)
        by_name[name](arguments.data)


def _modules_with(name: str) -> list[Any]:
    loaded = [module for key, module in sys.modules.items() if key.startswith("sklearn_noisyT.")]
    if not (found := [module for module in loaded if name in vars(module)]):
        raise LookupError(f"No loaded module of the package has {name}.")
    return found


def package_value(name: str) -> Any:
    """Return a constant, function or class of the package, wherever it is defined."""
    return getattr(_modules_with(name)[0], name)


def replacing(values: dict[str, Any]) -> ExitStack:
    """Replace constants, functions or ``Class.method`` in the package, until the block ends."""
    stack = ExitStack()
    for name, value in values.items():
        owner, _, attribute = name.rpartition(".")
        for target in [package_value(owner)] if owner else _modules_with(name):
            stack.enter_context(patch.object(target, attribute, value))
    return stack


def in_fresh_process(script: str, *arguments: Any) -> tuple[float, list[str]]:
    """Return the seconds that a script takes, imports included, and its last line's words."""
    start = time.perf_counter()
    command = [sys.executable, script, *map(str, arguments)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return time.perf_counter() - start, printed.splitlines()[-1].split()


def peak_megabytes() -> float:
    """Linux's high-water mark of this process's resident memory."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def cleanlab_matrix(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """cleanlab's estimate, from 5-fold logistic regression."""
    from cleanlab import count
    from sklearn.linear_model import LogisticRegression

    found = count.estimate_py_noise_matrices_and_cv_pred_proba(
        X, y, clf=LogisticRegression(max_iter=1000), cv_n_folds=5, seed=0
    )
    return found[1].T
