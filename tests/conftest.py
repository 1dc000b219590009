"""Shared fixtures.

Each imports what it needs, since the workers start only when pytest has loaded this file.
"""

import json
import os
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    # The workers already take a core each. They and their own children inherit these limits.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    n_cases = Counter()
    for item in items:
        if marker := item.get_closest_marker("slow_after"):
            test = item.parent, item.originalname
            n_cases[test] += 1
            if n_cases[test] > marker.args[0]:
                item.add_marker("slow")


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    from simulated_gpu import simulated_gpu

    with simulated_gpu() if request.param == "simulated" else nullcontext():
        yield "cuda"


@pytest.fixture(scope="session")
def blobs():
    """Three separate classes, and asymmetric noise. Read-only, so that no code may change them."""
    from samples import noisy_blobs

    sample = noisy_blobs(1500)
    for array in sample:
        array.setflags(write=False)
    return sample


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Audit a DataFrame, or else t.csv as it is, and return the summary and what was said."""
    from sklearn_noisyT._cli import main

    monkeypatch.chdir(tmp_path)

    def audit(table, *options):
        if table is not None:
            table.to_csv("t.csv", index=False)
        status = main(["audit", "t.csv", *options, "--out", "out"])
        found = {} if status else json.loads(Path("out/summary.json").read_bytes())
        return SimpleNamespace(status=status, said="".join(capsys.readouterr()), **found)

    return audit


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
)
def browser(request, tmp_path_factory):
    from browsers import open_browser

    with open_browser(request.param, tmp_path_factory.mktemp("downloads")) as opened:
        yield opened


@pytest.fixture
def result():
    import pandas as pd

    return lambda name: pd.read_csv(Path("out", name), dtype=str, keep_default_na=False)
