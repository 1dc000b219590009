import json
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from sklearn_noisyT._cli import main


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


@pytest.fixture
def result():
    return lambda name: pd.read_csv(Path("out", name), dtype=str, keep_default_na=False)
