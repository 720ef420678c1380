"""A study's SQLite file: its format, and the one writer.

`trials` holds every outcome ever stored, under a key that covers all that it depends on. `plan`
lists the keys of the study as it was last run, so a changed study hides old outcomes and deletes
none.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from emlab.study.errors import StudyError
from emlab.study.record import Labels, Outcome, StudyInfo

FORMAT_VERSION = 1
DATABASE = "results.sqlite"

_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (id INTEGER PRIMARY KEY, info TEXT NOT NULL);
CREATE TABLE plan (position INTEGER PRIMARY KEY, key TEXT NOT NULL, labels TEXT NOT NULL);
CREATE TABLE trials (
    key TEXT PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    status TEXT NOT NULL,
    labels TEXT NOT NULL,
    measures TEXT NOT NULL,
    details BLOB NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def connect(folder: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a folder's database, checking its version and explaining what SQLite refuses."""
    path = folder / DATABASE
    if not create and not path.is_file():
        raise StudyError(f"{folder} has no {DATABASE}. Name a folder that `emlab run` wrote.")
    try:
        with closing(sqlite3.connect(path, timeout=60)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StudyError(
                    f"{path} has format {version}, and this emlab reads format {FORMAT_VERSION}. "
                    "Upgrade emlab to use it."
                )
            if version == 0:
                if not create or db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise StudyError(f"{path} does not hold an emlab study. Use another folder.")
                db.executescript(_SCHEMA)
            yield db
    except sqlite3.DatabaseError as error:
        remedy = (
            "Check that the disk has space and the folder is writable, then repeat the command; "
            "the trials stored so far are kept."
            if isinstance(error, sqlite3.OperationalError)
            else "It is damaged or is not a study; use another folder."
        )
        raise StudyError(f"Cannot use {path}: {error}. {remedy}") from error


class Store:
    """Writes one run of a study. Each outcome is committed as it arrives."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._run: int | None = None

    def begin(self, info: StudyInfo, plan: Iterable[tuple[str, Labels]]) -> None:
        """Make `plan`, a key and labels for each trial, the folder's current study."""
        with self._db as db:
            self._run = db.execute(
                "INSERT INTO runs (info) VALUES (?)", [json.dumps(asdict(info), default=_plain)]
            ).lastrowid
            db.execute("DELETE FROM plan")
            db.executemany(
                "INSERT INTO plan (key, labels) VALUES (?, ?)",
                ((key, json.dumps(vars(labels))) for key, labels in plan),
            )

    def stored(self) -> Iterator[tuple[str, str, str]]:
        """The key, status and message of each finished trial of the current study."""
        query = "SELECT key, status, measures FROM plan JOIN trials USING (key)"
        for key, status, measures in self._db.execute(query):
            yield key, status, "" if status == "ok" else json.loads(measures)["message"]

    def n_superseded(self) -> int:
        """How many stored trials are not part of the current study."""
        query = "SELECT count(*) FROM trials WHERE key NOT IN (SELECT key FROM plan)"
        return self._db.execute(query).fetchone()[0]

    def add(self, key: str, labels: Labels, outcome: Outcome) -> None:
        with self._db as db:
            db.execute(
                "INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?)",
                [
                    key,
                    self._run,
                    outcome.measures.status,
                    json.dumps(vars(labels)),
                    json.dumps(vars(outcome.measures)),
                    zlib.compress(json.dumps(vars(outcome.details)).encode(), 1),
                ],
            )


def _plain(value: Any) -> Any:
    """A config made in Python may hold arrays and other objects."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Take a folder for writing. The operating system frees the lock however the run ends."""
    if not (folder / DATABASE).exists():
        for name in ("results.csv", "report.html", "report.md"):
            if (folder / name).exists():
                raise StudyError(
                    f"{folder} holds no study, and a run would replace its {name}. "
                    "Choose another folder, or move that file."
                )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise StudyError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    with lock, connect(folder, create=True) as db:
        # Creating and deleting a journal for each trial would cost more than a small fit.
        db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL")
        yield Store(db)
        db.execute("PRAGMA journal_mode = DELETE")
