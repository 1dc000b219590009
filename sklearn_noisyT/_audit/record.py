"""The record of a review: every draw and every answer, in SQLite. It is only ever added to."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._stored import FORMAT_VERSIONS, check_format_version
from .._utils.typing import FloatArray, IntArray

_TABLES = (
    """CREATE TABLE draws (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,   -- a hash of the draw
        labels_digest TEXT NOT NULL, -- a hash of the labels and ids of all rows at the time
        is_ordered INTEGER NOT NULL, -- 0 if only a file listed the rows, which may have been sorted
        chances BLOB NOT NULL        -- of all rows, as little-endian float32
    )""",
    """CREATE TABLE drawn_rows (
        draw INTEGER NOT NULL REFERENCES draws,
        position INTEGER NOT NULL,
        row INTEGER NOT NULL,
        chance REAL NOT NULL,
        PRIMARY KEY (draw, position)
    )""",
    """CREATE TABLE answers (
        time TEXT NOT NULL,          -- in UTC; a row's latest answer counts
        reviewer TEXT,
        row INTEGER NOT NULL,
        row_key INTEGER NOT NULL,    -- a hash of the row's label, id and content
        label TEXT,                  -- NULL for "can't tell"
        UNIQUE (time, row)
    )""",
)


class RecordedDraw(NamedTuple):
    rows: IntArray  # in the order of the draw
    chances: FloatArray  # (n,) float32: 0 for a row that could not be drawn
    labels_digest: str
    is_ordered: bool

    @property
    def name(self) -> str:
        content = self.rows.astype("<i8").tobytes() + self.labels_digest.encode()
        return hashlib.sha256(content).hexdigest()[:32]


class RecordedAnswer(NamedTuple):
    time: str
    reviewer: str | None
    row: int
    row_key: int
    label: str | None


@dataclass(frozen=True)
class Record:
    draws: tuple[RecordedDraw, ...] = ()
    answers: tuple[RecordedAnswer, ...] = ()  # oldest first

    def with_draw(self, draw: RecordedDraw) -> "Record":
        return self.merged(Record(draws=(draw,)))

    def with_answers(
        self, labels: Mapping[int, str | None], row_keys: IntArray, reviewer: str | None
    ) -> "Record":
        """The answers come after all others, even if the clock has stood still or gone back."""
        now = datetime.now(UTC)
        if self.answers:
            now = max(
                now, datetime.fromisoformat(self.answers[-1].time) + timedelta(microseconds=1)
            )
        time = now.isoformat(timespec="microseconds")
        new = (
            RecordedAnswer(time, reviewer, row, int(row_keys[row]), label)
            for row, label in labels.items()
        )
        return Record(self.draws, (*self.answers, *new))

    def to_plain(self) -> dict[str, Any]:
        return {"draws": list(map(tuple, self.draws)), "answers": list(map(tuple, self.answers))}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Record":
        draws = tuple(map(RecordedDraw._make, plain["draws"]))
        return cls(draws, tuple(map(RecordedAnswer._make, plain["answers"])))

    def merged(self, other: "Record") -> "Record":
        draws = {draw.name: draw for draw in (*self.draws, *other.draws)}
        answers = dict.fromkeys((*self.answers, *other.answers))
        return Record(tuple(draws.values()), tuple(sorted(answers, key=lambda one: one.time)))


@contextmanager
def _transaction(path: Path, kind: str) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """Give the connection, and whether the file has its tables yet."""
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(f"BEGIN {kind}")
            has_tables = bool(connection.execute("SELECT 1 FROM sqlite_master").fetchone())
            if has_tables:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if not version:
                    raise sqlite3.DatabaseError("it is another program's")
                check_format_version("audit record", version, str(path))
            yield connection, has_tables
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"Can't use the record {path}: {error}.") from error


def read_record(path: Path) -> Record:
    if not path.exists():
        return Record()
    with _transaction(path, "DEFERRED") as (connection, has_tables):
        if not has_tables:
            return Record()
        draws = []
        query = "SELECT id, chances, labels_digest, is_ordered FROM draws ORDER BY id"
        for number, chances, digest, is_ordered in connection.execute(query).fetchall():
            query = "SELECT row FROM drawn_rows WHERE draw = ? ORDER BY position"
            rows = np.array(connection.execute(query, [number]).fetchall(), dtype=int).ravel()
            draws.append(
                RecordedDraw(rows, np.frombuffer(chances, "<f4"), digest, bool(is_ordered))
            )
        query = "SELECT time, reviewer, row, row_key, label FROM answers ORDER BY time, rowid"
        return Record(tuple(draws), tuple(map(RecordedAnswer._make, connection.execute(query))))


def add_to_record(path: Path, record: Record) -> None:
    """Add what the file lacks, all of it or none."""
    with _transaction(path, "IMMEDIATE") as (connection, has_tables):
        if not has_tables:
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSIONS['audit record']}")
        for draw in record.draws:
            chances = draw.chances.astype("<f4").tobytes()
            added = connection.execute(
                "INSERT OR IGNORE INTO draws VALUES (NULL, ?, ?, ?, ?)",
                (draw.name, draw.labels_digest, draw.is_ordered, chances),
            )
            if added.rowcount:
                rows = [
                    (added.lastrowid, position, row, float(draw.chances[row]))
                    for position, row in enumerate(draw.rows.tolist())
                ]
                connection.executemany("INSERT INTO drawn_rows VALUES (?, ?, ?, ?)", rows)
        connection.executemany(
            "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?)", record.answers
        )
