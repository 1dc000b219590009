"""The record of a review: its draws, batches, tests and answers, in SQLite. It is only added to."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._stored import FORMAT_VERSIONS, check_format_version, upgrade
from .._utils.typing import FloatArray, IntArray
from .answers import FINAL, RecordedAnswer

_TABLES = (
    """CREATE TABLE IF NOT EXISTS draws (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,   -- a hash of the draw
        labels_digest TEXT NOT NULL, -- a hash of the labels and ids of all rows at the time
        is_ordered INTEGER NOT NULL, -- 0 if only a file listed the rows, which may have been sorted
        chances BLOB NOT NULL        -- of all rows, as little-endian float32
    )""",
    """CREATE TABLE IF NOT EXISTS drawn_rows (
        draw INTEGER NOT NULL REFERENCES draws,
        position INTEGER NOT NULL,
        row INTEGER NOT NULL,
        chance REAL NOT NULL,
        PRIMARY KEY (draw, position)
    )""",
    """CREATE TABLE IF NOT EXISTS answers (
        time TEXT NOT NULL,          -- in UTC
        reviewer TEXT,
        row INTEGER NOT NULL,
        row_key INTEGER NOT NULL,    -- a hash of the row's label, id and content
        label TEXT,                  -- NULL for "can't tell"
        UNIQUE (time, row)
    )""",
    """CREATE TABLE IF NOT EXISTS batches (
        name TEXT PRIMARY KEY,       -- a hash of the batch
        rows TEXT NOT NULL,          -- as a JSON list, in the order in which they were asked
        labels_digest TEXT NOT NULL,
        n_answered INTEGER NOT NULL, -- the rows that had been answered before
        errors_left TEXT NOT NULL    -- at that time: the estimate and its range, as a JSON list
    )""",
    """CREATE TABLE IF NOT EXISTS tests (
        name TEXT PRIMARY KEY,       -- a hash of the test
        guesses BLOB NOT NULL,       -- the fixed labels: positions in names, as little-endian int32
        names TEXT NOT NULL,         -- of the classes, as a JSON list
        rows_digest TEXT NOT NULL,   -- a hash of the labels, ids and content of all rows
        n_answers INTEGER NOT NULL   -- in the record, when the labels were fixed
    )""",
    """CREATE TABLE IF NOT EXISTS test_draws (
        draw INTEGER PRIMARY KEY REFERENCES draws,
        test TEXT NOT NULL REFERENCES tests,
        ratio REAL NOT NULL          -- of the test's alternative to its hypothesis
    )""",
)
# Format 3 added these to the answers. The module ``answers`` explains them.
_ANSWER_COLUMNS = (f"kind TEXT NOT NULL DEFAULT '{FINAL}'", "id TEXT", "comment TEXT")


class RecordedDraw(NamedTuple):
    rows: IntArray  # in the order of the draw
    chances: FloatArray  # (n,) float32: 0 for a row that could not be drawn
    labels_digest: str
    is_ordered: bool
    test: str | None = None  # the name of the test that it was made for
    ratio: float | None = None  # as in that test

    @property
    def name(self) -> str:
        return _name(self.rows.astype("<i8").tobytes(), self.labels_digest + (self.test or ""))


class RecordedBatch(NamedTuple):
    rows: IntArray  # in the order in which they were asked
    labels_digest: str
    n_answered: int  # rows, before this batch
    errors_left: tuple[float, float, float]  # at that time: the estimate and its range

    @property
    def name(self) -> str:
        return _name(self.rows.astype("<i8").tobytes(), f"{self.labels_digest}{self.n_answered}")


class RecordedTest(NamedTuple):
    """The labels that were fixed, so that later draws can prove something about them."""

    name: str
    guesses: IntArray  # (n,) int32: positions in ``names``, or -1
    names: list[str]
    rows_digest: str
    n_answers: int

    @classmethod
    def of(
        cls, guesses: IntArray, names: list[str], rows_digest: str, n_answers: int
    ) -> "RecordedTest":
        guesses = guesses.astype("<i4")
        name = _name(guesses.tobytes(), json.dumps([names, rows_digest, n_answers]))
        return cls(name, guesses, names, rows_digest, n_answers)


def _name(content: bytes, more: str) -> str:
    return hashlib.sha256(content + more.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Record:
    draws: tuple[RecordedDraw, ...] = ()
    answers: tuple[RecordedAnswer, ...] = ()  # oldest first
    batches: tuple[RecordedBatch, ...] = ()
    tests: tuple[RecordedTest, ...] = ()

    @property
    def sizes(self) -> list[int]:
        return [len(entries) for entries in vars(self).values()]

    def adding(
        self,
        draws: Iterable[RecordedDraw] = (),
        batches: Iterable[RecordedBatch] = (),
        tests: Iterable[RecordedTest] = (),
    ) -> "Record":
        """Add those entries that are new."""

        def distinct(*entries: Any) -> tuple[Any, ...]:
            return tuple({entry.name: entry for entry in entries}.values())

        return replace(
            self,
            draws=distinct(*self.draws, *draws),
            batches=distinct(*self.batches, *batches),
            tests=distinct(*self.tests, *tests),
        )

    def with_answers(
        self,
        labels: Mapping[int, str | None],
        row_keys: IntArray,
        reviewer: str | None,
        kind: str = FINAL,
        id: str | None = None,
        comment: str | None = None,
    ) -> "Record":
        """The answers come after all others, even if the clock has stood still or gone back."""
        now = datetime.now(UTC)
        if self.answers:
            now = max(
                now, datetime.fromisoformat(self.answers[-1].time) + timedelta(microseconds=1)
            )
        time = now.isoformat(timespec="microseconds")
        new = (
            RecordedAnswer(time, reviewer, row, int(row_keys[row]), label, kind, id, comment)
            for row, label in labels.items()
        )
        return replace(self, answers=(*self.answers, *new))

    def to_plain(self) -> dict[str, Any]:
        entries = {kind: list(map(tuple, entries)) for kind, entries in vars(self).items()}
        return {"record_version": FORMAT_VERSIONS["audit record"], **entries}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], what: str) -> "Record":
        plain = upgrade("audit record", plain, plain.get("record_version", 1), what)
        return cls(
            tuple(map(RecordedDraw._make, plain["draws"])),
            tuple(map(RecordedAnswer._make, plain["answers"])),
            tuple(map(RecordedBatch._make, plain["batches"])),
            tuple(map(RecordedTest._make, plain["tests"])),
        )

    def beyond(self, other: "Record") -> "Record":
        """Return the draws, batches and tests that the other record lacks."""

        def new(kind: str) -> tuple[Any, ...]:
            known = {entry.name for entry in getattr(other, kind)}
            return tuple(entry for entry in getattr(self, kind) if entry.name not in known)

        return Record(draws=new("draws"), batches=new("batches"), tests=new("tests"))

    def merged(self, other: "Record") -> "Record":
        answers = sorted(dict.fromkeys((*self.answers, *other.answers)), key=lambda one: one.time)
        return replace(self.adding(other.draws, other.batches, other.tests), answers=tuple(answers))


@contextmanager
def _transaction(path: Path, kind: str) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Give the connection, and the file's format version, which is 0 if it has no tables yet."""
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(f"BEGIN {kind}")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version:
                check_format_version("audit record", version, str(path))
            elif connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise sqlite3.DatabaseError("it is another program's")
            yield connection, version
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(f"Can't use the record {path}: {error}.") from error


def read_record(path: Path) -> Record:
    if not path.exists():
        return Record()
    with _transaction(path, "DEFERRED") as (connection, version):
        if not version:
            return Record()
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}

        def read(table: str, columns: str) -> list[Any]:
            """A table that an earlier format lacks is empty."""
            query = f"SELECT {columns} FROM {table} ORDER BY rowid"
            return connection.execute(query).fetchall() if table in tables else []

        draws = []
        tests_of = {draw: test for draw, *test in read("test_draws", "draw, test, ratio")}
        columns = "id, chances, labels_digest, is_ordered"
        for number, content, digest, is_ordered in read("draws", columns):
            query = "SELECT row FROM drawn_rows WHERE draw = ? ORDER BY position"
            rows = np.array(connection.execute(query, [number]).fetchall(), dtype=int).ravel()
            chances, test = np.frombuffer(content, "<f4"), tests_of.get(number, ())
            draws.append(RecordedDraw(rows, chances, digest, bool(is_ordered), *test))
        answers = (RecordedAnswer(*values) for values in read("answers", "*"))
        batches = (
            RecordedBatch(np.array(json.loads(rows)), digest, n_answered, tuple(json.loads(errors)))
            for _, rows, digest, n_answered, errors in read("batches", "*")
        )
        tests = (
            RecordedTest(name, np.frombuffer(guesses, "<i4"), json.loads(names), digest, n_answers)
            for name, guesses, names, digest, n_answers in read("tests", "*")
        )
        oldest_first = sorted(answers, key=lambda answer: answer.time)
        return Record(tuple(draws), tuple(oldest_first), tuple(batches), tuple(tests))


def add_to_record(path: Path, record: Record) -> None:
    """Add what the file lacks, all of it or none."""
    with _transaction(path, "IMMEDIATE") as (connection, version):
        if version < FORMAT_VERSIONS["audit record"]:
            for statement in _TABLES:
                connection.execute(statement)
            for column in _ANSWER_COLUMNS:
                connection.execute(f"ALTER TABLE answers ADD COLUMN {column}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSIONS['audit record']}")
        for test in record.tests:
            guesses, names = test.guesses.astype("<i4").tobytes(), json.dumps(test.names)
            connection.execute(
                "INSERT OR IGNORE INTO tests VALUES (?, ?, ?, ?, ?)",
                (test.name, guesses, names, test.rows_digest, test.n_answers),
            )
        for draw in record.draws:
            _add_draw(connection, draw)
        for batch in record.batches:
            rows, errors = json.dumps(batch.rows.tolist()), json.dumps(batch.errors_left)
            connection.execute(
                "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, ?)",
                (batch.name, rows, batch.labels_digest, batch.n_answered, errors),
            )
        connection.executemany(
            "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", record.answers
        )


def _add_draw(connection: sqlite3.Connection, draw: RecordedDraw) -> None:
    added = connection.execute(
        "INSERT OR IGNORE INTO draws VALUES (NULL, ?, ?, ?, ?)",
        (draw.name, draw.labels_digest, draw.is_ordered, draw.chances.astype("<f4").tobytes()),
    )
    if not added.rowcount:
        return
    rows = [
        (added.lastrowid, position, row, float(draw.chances[row]))
        for position, row in enumerate(draw.rows.tolist())
    ]
    connection.executemany("INSERT INTO drawn_rows VALUES (?, ?, ?, ?)", rows)
    if draw.test is not None:
        values = added.lastrowid, draw.test, draw.ratio
        connection.execute("INSERT INTO test_draws VALUES (?, ?, ?)", values)
