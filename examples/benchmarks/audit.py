"""Time and memory of a whole audit of a CSV file, beside pandas.read_csv and a fit.

python examples/benchmarks/audit.py [--rows N] [--columns N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import in_fresh_process, peak_megabytes

N_CLASSES, N_RUNS = 10, 7


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    from sklearn_noisyT import noise

    rng = np.random.default_rng(0)
    classes = rng.integers(N_CLASSES, size=n_rows)
    centers = 0.4 * rng.normal(size=(N_CLASSES, n_columns))
    table = pd.DataFrame(centers[classes] + rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    table.assign(label=noise.flip_pairs(classes, 0.2, random_state=0)).to_csv(path, index=False)


def run(name: str, path: Path) -> None:
    if name == "audit":
        from sklearn_noisyT._cli import main as noisyt

        if status := noisyt(["audit", str(path), "--out", str(path.with_name("audit"))]):
            sys.exit(status)
    else:
        from sklearn_noisyT import HOCTransitionEstimator

        table = pd.read_csv(path)
        labels = table.pop("label")
        HOCTransitionEstimator(random_state=0).fit(table, labels)
    print(f"\n{peak_megabytes():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run(arguments.run[0], Path(arguments.run[1]))
        return

    costs: dict[str, list[tuple[float, float]]] = {"audit": [], "pandas": []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_table(path, arguments.rows, arguments.columns)
        for name in list(costs) * N_RUNS:
            seconds, (peak,) = in_fresh_process(__file__, "--run", name, path)
            costs[name].append((seconds, float(peak)))
    medians = {name: np.median(runs, axis=0) for name, runs in costs.items()}
    for name, (seconds, peak) in medians.items():
        print(f"{name:8}{seconds:7.1f} s {peak:6.0f} MB")
    time_ratio, memory_ratio = medians["audit"] / medians["pandas"]
    print(f"audit / pandas: {time_ratio:.2f} in time, {memory_ratio:.2f} in memory")


if __name__ == "__main__":
    main()
