"""Time and memory of a whole audit of a CSV file, beside pandas.read_csv and a fit.

python examples/benchmarks/audit.py [--rows N] [--columns N] [--answers [--max-error SHARE]]

The audit is timed with and without its copy of the table, which pandas does not write.
With --answers, it times instead a round of Audit.tell and Audit.ask, beside the audit's first fit.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from common import in_fresh_process, peak_megabytes

N_CLASSES, N_RUNS = 10, 7
N_ROUNDS, N_ANSWERS = 20, 50


def generate(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, the true classes and the noisy labels."""
    from sklearn_noisyT import noise

    rng = np.random.default_rng(0)
    classes = rng.integers(N_CLASSES, size=n_rows)
    centers = 0.4 * rng.normal(size=(N_CLASSES, n_columns))
    X = centers[classes] + rng.normal(size=(n_rows, n_columns))
    return X, classes, noise.flip_pairs(classes, 0.2, random_state=0)


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    X, _, labels = generate(n_rows, n_columns)
    pd.DataFrame(X).add_prefix("x").assign(label=labels).to_csv(path, index=False)


def time_answers(n_rows: int, n_columns: int, max_error: float | None) -> None:
    """The true classes stand in for a reviewer."""
    from sklearn_noisyT import Audit

    X, classes, labels = generate(n_rows, n_columns)
    X = X.astype(np.float32)
    fits = []
    for _ in range(3):
        start = time.perf_counter()
        audit = Audit(X, labels, max_error=max_error)
        fits.append(time.perf_counter() - start)

    rounds = []
    rows = audit.ask(N_ANSWERS)
    for _ in range(N_ROUNDS):
        start = time.perf_counter()
        audit.tell(rows, classes[rows])
        rows = audit.ask(N_ANSWERS)
        rounds.append(time.perf_counter() - start)
        if not len(rows):
            break
    ratios = np.array(rounds) / np.median(fits)
    print(f"fit {np.median(fits):.2f} s; each round over the fit: {ratios.round(3)}")
    print(f"median {np.median(ratios):.3f}, greatest {ratios.max():.3f}; {peak_megabytes():.0f} MB")


def run(name: str, path: Path) -> None:
    if name != "pandas":
        from sklearn_noisyT._audit import folder
        from sklearn_noisyT._cli import main as noisyt

        if name == "audit":
            folder._draft_copy = lambda *_: None
        if status := noisyt(["audit", str(path), "--out", str(path.with_name("audit"))]):
            sys.exit(status)
    else:
        from sklearn_noisyT import HOCTransitionEstimator

        table = pd.read_csv(path)
        labels = table.pop("label")
        HOCTransitionEstimator(random_state=0).fit(table, labels)
    print(f"\n{time.process_time():.2f} {peak_megabytes():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--answers", action="store_true")
    parser.add_argument("--max-error", type=float)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run(arguments.run[0], Path(arguments.run[1]))
        return
    if arguments.answers:
        time_answers(arguments.rows, arguments.columns, arguments.max_error)
        return

    costs: dict[str, list[list[float]]] = {"audit": [], "with copy": [], "pandas": []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_table(path, arguments.rows, arguments.columns)
        for name in list(costs) * N_RUNS:
            seconds, others = in_fresh_process(__file__, "--run", name, path)
            costs[name].append([seconds, *map(float, others)])
            shutil.rmtree(path.with_name("audit"), ignore_errors=True)
    medians = {name: np.median(runs, axis=0) for name, runs in costs.items()}
    for name, (seconds, cpu_seconds, peak) in medians.items():
        ratios = (medians[name] / medians["pandas"]).round(2)
        print(f"{name:10}{seconds:6.1f} s {cpu_seconds:6.1f} s of CPU {peak:6.0f} MB  {ratios}")


if __name__ == "__main__":
    main()
