"""Small data sets of each kind, and a running ``noisyt review``."""

import json
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import make_blobs

N_ROWS = 300
MARKUP = "<img src=x onerror=\"document.title='ran'\"></td>{{ 7 * 7 }}</script>"
INTENTS = [
    "card_top_up_limit",
    "top_up",
    "top_up_failed",
    "up_top",
    *map("intent {}".format, "abcdefgh"),
]


def _blobs(names):
    """Every fifth label is the next class. The last row is an outlier, and row 1 copies row 0."""
    X, codes = make_blobs(N_ROWS, n_features=30, centers=len(names), random_state=0)
    X[1], codes[1], X[-1] = X[0], codes[0], 3 * X[-1][::-1]
    names = np.array(names, dtype=object)
    return X, names[codes], names[(codes + (np.arange(N_ROWS) % 5 == 0)) % len(names)]


# Each writes its files, and returns the command's arguments and each row's true class.


def pictures(folder):
    colours = {"blue": (40, 90, 200), "green": (40, 160, 90), "red": (210, 60, 50)}
    X, true, given = _blobs(list(colours))
    paths = [f"{label}-{row}.png" for row, label in enumerate(given)]
    for path, name in zip(paths, true, strict=True):
        Image.new("RGB", (120, 80), colours[name]).save(folder / path)
    np.save(folder / "x.npy", X)
    pd.DataFrame({"file": paths, "label": given}).to_csv(folder / "t.csv", index=False)
    return [folder / "x.npy", folder / "t.csv", "--image-column", "file"], true


def text(folder):
    X, true, given = _blobs(INTENTS)
    texts = [f"{MARKUP}\n{'Some words. ' * 400}The end of {row}." for row in range(N_ROWS)]
    np.save(folder / "x.npy", X)
    pd.DataFrame({"text": texts, "label": given}).to_csv(folder / "t.csv", index=False)
    return [folder / "x.npy", folder / "t.csv", "--text-column", "text"], true


def table(folder):
    X, true, given = _blobs(["007", "=cat", MARKUP])
    frame = pd.DataFrame(X).add_prefix("x").assign(zip="02134", label=given)
    frame.to_csv(folder / "t.csv", index=False, float_format="%.3f")
    return [folder / "t.csv"], true


def votes(folder):
    """Every third item has four votes, and those are tied."""
    names, rng, rows = np.array(["ham", "spam"]), np.random.default_rng(0), []
    codes = rng.integers(2, size=N_ROWS)
    for item, code in enumerate(codes):
        flips = rng.random(3) < 0.1 if item % 3 else [0, 0, 1, 1]
        rows += [(item, f"w{n}", names[code ^ flip], code) for n, flip in enumerate(flips)]
    frame = pd.DataFrame(rows, columns=["task", "worker", "label", "true"])
    frame.drop(columns="true").to_csv(folder / "t.csv", index=False)
    return [folder / "t.csv"], names[frame.true]


class Server:
    def __init__(self, address, process=None):
        self.address, self.process, self.port = address, process, urlsplit(address).port

    def get(self, path, content=None):
        address = self.address.replace("/?", f"{path}?")
        request = urllib.request.Request(address, content, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read()

    def post(self, path, **content):
        return json.loads(self.get(path, json.dumps(content).encode()))

    def answer(self, reviewer, row, label, kind="own"):
        id = f"{reviewer}{row}{label}"
        return self.post("/answer", id=id, kind=kind, reviewer=reviewer, rows=[row], label=label)


@contextmanager
def serving(*arguments, command="review", port=0, **options):
    words = [sys.executable, "-m", "sklearn_noisyT", command, *arguments, "--port", port]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*map(str, words), "--no-browser"], **pipes, **options) as process:
        try:
            lines = iter(process.stdout.readline, "")
            address = next((line.strip() for line in lines if line.startswith("http")), None)
            assert address, process.stderr.read()
            yield Server(address, process)
        finally:
            process.kill()
