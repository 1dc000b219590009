"""What an audit says on standard error while it works."""

import numpy as np
import pytest

from samples import noisy_blobs
from sklearn_noisyT import Audit
from sklearn_noisyT._utils import status
from sklearn_noisyT._utils.blocks import map_blocks
from sklearn_noisyT._utils.execution import execution_context, status_line

X, TRUE, NOISY = noisy_blobs(300, n_features=4)


@pytest.mark.parametrize(
    ("verbose", "slow_seconds", "is_shown"),
    [(None, np.inf, False), (None, 0, True), (True, np.inf, True), (False, 0, False)],
)
def test_slow_calls_show_progress(verbose, slow_seconds, is_shown, monkeypatch, capsys):
    monkeypatch.setattr("sklearn_noisyT._audit.audit.SLOW_SECONDS", slow_seconds)
    audit = Audit(X, NOISY, class_model=None, verbose=verbose)
    assert ("Auditing" in capsys.readouterr().err) == is_shown
    rows = audit.ask(30)
    audit.tell(rows, TRUE[rows])
    assert ("Updating" in capsys.readouterr().err) == is_shown


def test_short_loops_show_progress_once_the_task_is_slow(monkeypatch, capsys):
    clock = iter(range(100))
    monkeypatch.setattr(status, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with status_line("Task", delay=4), execution_context(2):
        map_blocks(abs, range(3), "First")
        assert capsys.readouterr().err == ""
        assert map_blocks(abs, [-1, -2], "Second") == [1, 2]
    assert "Task, second: block 2 of 2 [5 s]" in capsys.readouterr().err
