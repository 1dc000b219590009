"""The headline figures, with every peer run live.

python examples/benchmarks/headline.py            # on generated data, without the network
python examples/benchmarks/headline.py --fetch    # on people's labels; see fetch_data.py --help
python examples/benchmarks/headline.py DATA       # on a folder of your own

True labels stand in for the person who reviews. Fashion-MNIST's figures are fashion_mnist.py's.
"""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import accuracy
import cleaning
import numpy as np
import pandas as pd
import verified
import votes
from generate_data import generate
from joblib import Parallel, delayed
from scipy.stats import gmean

from common import CACHE, ERROR_FLOOR, KINDS, NOT_INJECTED, Case, cases

LINE = "{:48}{:11}{:>6}{:>9}{:>9}{:>13}{:>6}{:>8}"
N_VERIFIED = 200


def measure_all(measure: Callable[[Any], dict], named: Iterable[tuple[str, Any]]) -> pd.DataFrame:
    """Return a row of figures for each case, with the kind of its labels."""

    def row(name: str, case: Any) -> dict:
        warnings.simplefilter("ignore")
        return {"case": name, "labels": KINDS[name.split("/")[1].split("_")[0]]} | measure(case)

    return pd.DataFrame(Parallel(-1, batch_size=1)(delayed(row)(*pair) for pair in named))


def named_cases(folder: Path, *wanted: str) -> Iterator[tuple[str, Case]]:
    return ((case.name, case) for case in cases(folder, *wanted))


def by_kind(table: pd.DataFrame, ours: str, peer: str) -> Iterator[tuple[str, Any, Any]]:
    if ours in table:
        for kind, rows in table.dropna(subset=[ours, peer]).groupby("labels"):
            yield kind, rows[ours], rows[peer]


def show_ratio(title: str, table: pd.DataFrame, ours: str, peer: str, floor: float = 0) -> None:
    """Print geometric means of a figure that should be low."""
    for kind, a, b in by_kind(table, ours, peer):
        a, b = a.clip(floor), b.clip(floor)
        means = (f"{gmean(values):.3f}" if floor else f"{gmean(values):.0f}" for values in (a, b))
        ratio = f"ratio {gmean(a / b):.2f}"
        print(LINE.format(title, kind, len(a), *means, ratio, sum(a < b), sum(a > b)), flush=True)


def show_gain(title: str, table: pd.DataFrame, ours: str, peer: str, digits: int) -> None:
    """Print means of a figure that should be high."""
    for kind, a, b in by_kind(table, ours, peer):
        means = (f"{values.mean():.{digits}f}" for values in (a, b))
        gain = f"gain {np.mean(a - b):+.{digits}f}"
        print(LINE.format(title, kind, len(a), *means, gain, sum(a > b), sum(a < b)), flush=True)


def estimate(folder: Path) -> pd.DataFrame:
    table = measure_all(accuracy.estimate_figures, named_cases(folder))
    show_ratio("Matrix error: cleanlab", table, "error", "cleanlab error", ERROR_FLOOR)
    show_ratio(
        "Matrix error: better of cleanlab and HOC", table, "error", "peer error", ERROR_FLOOR
    )
    show_gain("Average precision: cleanlab", table, "AP", "cleanlab AP", 3)
    show_gain("Average precision: better of it and SimiFeat", table, "AP", "peer AP", 3)
    return table


def reviews(folder: Path) -> pd.DataFrame:
    def measure(case: Case) -> dict:
        run = cleaning.compare(case, n_seeds=1).iloc[0]
        return run[["given", "left", "cleanlab", "reviews", "pac", "false"]].to_dict()

    table = measure_all(measure, named_cases(folder, *NOT_INJECTED))
    title = "Errors left after reviews: cleanlab's list"
    show_ratio(title, table, "left", "cleanlab", cleaning.LEAST_ERROR)
    show_ratio("Reviews for a certificate: PAC labelling", table, "reviews", "pac")
    if len(table):
        print(f"  False certificates: {table['false'].sum():.0f} of {len(table)}; 5% may be.")
    return table


def verify(folder: Path) -> pd.DataFrame:
    def measure(case: Case) -> dict:
        return verified.errors_with(case, min(N_VERIFIED, len(case.y) // 4))

    table = measure_all(measure, ((case.name, case) for case in verified.noisy_cases(folder)))
    title = f"Matrix error, {N_VERIFIED} verified"
    show_ratio(f"{title}: counting", table, "verified", "counting", ERROR_FLOOR)
    show_ratio(f"{title}: none verified", table, "verified", "alone", ERROR_FLOOR)
    return table


def consensus(folder: Path) -> pd.DataFrame:
    named = (
        (f"{name}/{'simulated' if 'simulated_annotator' in data else 'real'}_votes", data)
        for name, data in votes.vote_sets(folder)
    )
    table = measure_all(votes.accuracies, named)
    show_gain("Accuracy of votes alone: Dawid-Skene", table, "votes alone", "Dawid-Skene", 1)
    show_gain("Accuracy of votes and features: CROWDLAB", table, "with features", "CROWDLAB", 1)
    return table


def speed(folder: Path) -> None:
    """speed.py times CIFAR-10N where the folder has it, and otherwise generates its rows."""
    data = [folder] if (folder / "cifar10n.npz").exists() else []
    print("\nSpeed", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name("speed.py"), *data], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (estimate, reviews, verify, consensus, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("data", type=Path, nargs="?", help="a folder of .npz files")
    source.add_argument("--fetch", action="store_true", help="download and embed public sets")
    parser.add_argument("--parts", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--cases", action="store_true", help="print each case's figures too")
    arguments = parser.parse_args()

    folder = arguments.data or CACHE / ("fetched" if arguments.fetch else "generated")
    if arguments.fetch:
        from fetch_data import fetch

        fetch(folder)
    elif not arguments.data:
        generate(folder)
    elif not any(folder.glob("*.npz")):
        parser.error(f"{folder} has no .npz file.")

    print(f"Data: {folder}\nA ratio below 1, or a gain above 0, favours this package.\n")
    print(
        LINE.format("Figure: peer", "Labels", "Cases", "Ours", "Peer", "Result", "Wins", "Losses")
    )
    tables = {name: parts[name](folder) for name in arguments.parts}
    for name, table in tables.items():
        if arguments.cases and table is not None:
            print(f"\n{name}\n{table.round(3).to_csv(index=False)}", end="")


if __name__ == "__main__":
    main()
