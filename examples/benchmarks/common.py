"""Reading the benchmark data, whose format doc/benchmarks.rst describes."""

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


class Case(NamedTuple):
    name: str
    data: dict[str, np.ndarray]
    y: np.ndarray

    @property
    def X(self) -> np.ndarray:
        return self.data["X"]

    def matrix_error(self, T: np.ndarray) -> float:
        from sklearn_noisyT import metrics

        realised = metrics.realised_transition_matrix(self.data["y_true"], self.y)
        return metrics.transition_matrix_error(realised, T)

    def accuracy(self, classifier: Any) -> float:
        return 100 * classifier.score(self.data["X_test"], self.data["y_test"])


def cases(folder: Path, *wanted: str) -> Iterator[Case]:
    """Yield every set with each of its label vectors, if the name contains any of ``wanted``."""
    for path in sorted(folder.glob("*.npz")):
        data = np.load(path)
        if "X" not in data:
            continue
        keys = [*(key for key in data if key.startswith(("real_", "synthetic_"))), "clean"]
        keys = [key for key in keys if any(part in f"{path.stem}/{key}" for part in wanted or [""])]
        if not keys:
            continue
        data = dict(data)
        data["X"], data["X_test"] = data["X"].astype("f4"), data["X_test"].astype("f4")
        for key in keys:
            yield Case(f"{path.stem}/{key}", data, data.get(key, data["y_true"]).astype(int))


def run_parts(description: str | None, parts: list[Callable[[Path], None]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of .npz files")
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
