"""How soon ``noisyt review`` acknowledges an answer, with several reviewers at once.

python examples/benchmarks/review.py [--rows N] [--reviewers N] [--answers N] [--pause SECONDS]

Each reviewer is a thread that sends what the page does, and answers with the true class. The peer
is a server that would update the audit before it replies: one Audit.tell and Audit.ask.
"""

import argparse
import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from audit import generate
from sklearn_noisyT import Audit

N_COLUMNS, MAX_ERROR = 128, 0.001  # a target that outlasts the run
N_AHEAD, TARGET_SECONDS = 4, 0.1


def review(
    address: str, name: str, classes: np.ndarray, n_answers: int, pause: float
) -> tuple[list[float], int]:
    """Return the seconds until each acknowledgement, and how often no row was ready."""
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)

    def post(path: str, **content: Any) -> dict[str, Any]:
        body, headers = json.dumps(content).encode(), {"Content-Type": "application/json"}
        connection.request("POST", f"{path}?{parts.query}", body, headers)
        return json.load(connection.getresponse())

    rng, rows, seconds, n_waits = np.random.default_rng(list(name.encode())), [], [], 0
    while len(seconds) < n_answers:
        reply = post("/next", reviewer=name, rows=rows, nMore=N_AHEAD - len(rows))
        if reply["status"]["isDone"]:
            break
        if not (rows := reply["rows"]):
            n_waits += 1
            time.sleep(0.2)
            continue
        time.sleep(pause * rng.uniform(0.8, 1.2))
        row, start = rows.pop(0), time.perf_counter()
        label = str(classes[row])
        post("/answer", id=f"{name}{row}", kind="own", reviewer=name, rows=[row], label=label)
        seconds.append(time.perf_counter() - start)
    connection.close()
    return seconds, n_waits


def time_updates(audit: Audit, classes: np.ndarray) -> float:
    seconds = []
    for _ in range(10):
        start, rows = time.perf_counter(), audit.ask(1)
        audit.tell(rows, classes[rows])
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--reviewers", type=int, default=5)
    parser.add_argument("--answers", type=int, default=300, help="of each reviewer")
    parser.add_argument("--pause", type=float, default=0.5, help="before each answer")
    options = parser.parse_args()

    X, classes, labels = generate(options.rows, N_COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        Audit(X.astype(np.float32), labels, max_error=MAX_ERROR, out=folder)
        command = [sys.executable, "-m", "sklearn_noisyT", "review", folder, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            address = next(line.strip() for line in server.stdout or () if line.startswith("http"))

            def work(number: int) -> tuple[list[float], int]:
                return review(address, f"r{number}", classes, options.answers, options.pause)

            try:
                with ThreadPoolExecutor(options.reviewers) as pool:
                    results = list(pool.map(work, range(options.reviewers)))
            finally:
                server.terminate()
                server.communicate()
        audit = Audit.load(folder)

    seconds = np.concatenate([times for times, _ in results])
    median, late, latest = 1000 * np.quantile(seconds, [0.5, 0.95, 1])
    print(f"{len(seconds):,} answers, {len(audit._review.record.answers):,} in the record")
    print(f"within {1000 * TARGET_SECONDS:.0f} ms: {np.mean(seconds <= TARGET_SECONDS):.1%}")
    print(f"median {median:.0f} ms, 95% {late:.0f} ms, slowest {latest:.0f} ms")
    print(f"no row was ready {sum(n_waits for _, n_waits in results)} times")
    update = 1000 * time_updates(audit, classes)
    print(f"an update takes {update:.0f} ms; 95% of the answers take {late / update:.2f} of that")


if __name__ == "__main__":
    main()
