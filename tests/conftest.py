import json
import os
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from browsers import open_browser
from samples import noisy_blobs
from simulated_gpu import simulated_gpu
from sklearn_noisyT._cli import main

if "PYTEST_XDIST_WORKER" in os.environ:
    # The test processes already take a core each.
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    with simulated_gpu() if request.param == "simulated" else nullcontext():
        yield "cuda"


@pytest.fixture(scope="session")
def blobs():
    """Three separate classes, and asymmetric noise. Read-only, so that no code may change them."""
    sample = noisy_blobs(1500)
    for array in sample:
        array.setflags(write=False)
    return sample


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Audit a DataFrame, or else t.csv as it is, and return the summary and what was said."""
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
    with open_browser(request.param, tmp_path_factory.mktemp("downloads")) as opened:
        yield opened


@pytest.fixture
def result():
    return lambda name: pd.read_csv(Path("out", name), dtype=str, keep_default_na=False)
