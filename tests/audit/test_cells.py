"""A reviewer sees each cell as the file has it, also after the audit was stored."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from samples import noisy_blobs
from sklearn_noisyT import Audit
from sklearn_noisyT._audit.writers.cards import card

X, _, NOISY = noisy_blobs(1100)
HEADER = ["x0", "x1", "x2", "zip", "price", "remark"]


def cells_after_saving(audit, folder, row):
    audit.save(folder)
    return card(Audit.load(folder)._review, row)["cells"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("encoding", "separator", "end", "top", "remark"),
    [
        ("utf-8", ",", "\n", "", "é"),
        ("utf-8-sig", ",", "\r\n", "", 'two\nlines, "quoted"'),
        ("cp1252", ";", "\r\n", "sep=;\r\nA title\r\n\r\n", "café\r\ncrème"),
        ("utf-16", "\t", "\r", "", "猫"),
    ],
)
def test_a_text_file(encoding, separator, end, top, remark, tmp_path):
    """The first leading zero comes after the rows from which a column's type is judged."""
    rows = []
    for row in range(1100):
        code = f"{10050 - row % 7 * (1 + 900 * (row > 1050)):05}"
        numbers = map("{:.2f}".format, X[row, :3])
        rows.append([*numbers, code, f"{row % 9}.50", f"{remark} {row}", "secret", NOISY[row]])
    text = io.StringIO(top, newline="")
    text.seek(len(top))
    writer = csv.writer(text, delimiter=separator, lineterminator=end)
    writer.writerows([[*HEADER, "private", "label"], *rows[:500], [], *rows[500:]])
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode(encoding))
    audit = Audit(tmp_path / "t.csv", ignore_column="private")
    assert rows[1098][3].startswith("0")
    for row in (0, 500, 1098, 1099):
        expected = list(zip(HEADER, rows[row], strict=False))
        assert cells_after_saving(audit, tmp_path / "out", row) == expected


def test_a_table_in_memory(tmp_path):
    table = pd.DataFrame(X[:, :3], columns=HEADER[:3]).assign(
        small=np.float32(0.1),
        long=2**60 + 1,
        day=pd.Timestamp("2020-02-03"),
        gap=pd.array([None, 1] * 550, dtype="Int64"),
        code=10 * NOISY,
        label=NOISY,
    )
    audit = Audit(table)
    table.loc[0, "x0"] = 0
    expected = [*map(repr, X[0, :3].tolist()), "0.1", str(2**60 + 1), "2020-02-03", ""]
    assert [cell for _, cell in cells_after_saving(audit, tmp_path, 0)] == expected


@pytest.mark.slow
def test_an_embeddings_columns_are_not_kept(tmp_path):
    table = pd.DataFrame(np.tile(X, 40)).add_prefix("e").assign(year=2020, label=NOISY)
    assert cells_after_saving(Audit(table), tmp_path, 0) == [("year", "2020")]
