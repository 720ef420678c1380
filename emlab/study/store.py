"""A study's SQLite file: its format, and the one writer.

`trials` holds every outcome ever stored, under a key that covers all that it depends on. `plan`
lists the keys of the study as it was last run, so a changed study hides old outcomes and deletes
none. `loaded` lists the user's files that each backend had loaded in each run.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from emlab.study import encoding
from emlab.study.code import LoadedFile
from emlab.study.errors import StudyError
from emlab.study.record import Labels, Outcome, StudyInfo
from emlab.study.trial import Executed

# Format 2 adds `axes` to the labels, and `metrics` and the information criteria to the measures. A
# row of format 1 is read as it is, with these empty.
FORMAT_VERSION = 2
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
# Only a run needs this table, so it is added to a folder that lacks it.
_LOADED = """
CREATE TABLE IF NOT EXISTS loaded (
    run INTEGER, backend TEXT, module TEXT, path TEXT, hash TEXT,
    UNIQUE (run, backend, module, path, hash)
)
"""


@contextmanager
def connect(folder: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a folder's database, checking its version and explaining what SQLite refuses."""
    path = folder / DATABASE
    if not create and not path.is_file():
        raise StudyError(f"{folder} has no {DATABASE}. Name a folder that `emlab run` wrote.")
    try:
        with closing(sqlite3.connect(path, timeout=60)) as db:
            db.text_factory = lambda text: text.decode(errors="replace")  # Damage may be any bytes.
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
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # A damaged schema gives either.
        remedy = (
            "Check that the disk has space and the folder is writable, then repeat the command; "
            "the trials stored so far are kept."
            if isinstance(error, sqlite3.OperationalError)
            else "It is damaged or is not a study; use another folder."
        )
        raise StudyError(f"Cannot use {path}: {error}. {remedy}") from error


@dataclass(frozen=True)
class StoredTrial:
    key: str
    run: int
    labels: Labels
    outcome: Outcome


def read_trials(
    db: sqlite3.Connection, on_damage: Callable[[str], None], superseded: bool = False
) -> Iterator[StoredTrial]:
    """The study's finished trials in order, or with `superseded` all the others.

    A damaged one is left out, and `on_damage` is given a sentence that names it.
    """
    columns = "key, run, run IN (SELECT id FROM runs), status, measures, details, trials.labels"
    query = (
        f"SELECT {columns}, labels FROM trials WHERE key NOT IN (SELECT key FROM plan)"
        if superseded
        else f"SELECT {columns}, plan.labels FROM plan JOIN trials USING (key) ORDER BY position"
    )
    for key, run, run_exists, status, measures, details, first_labels, labels in db.execute(query):
        try:
            if not run_exists:
                raise encoding.Damaged("run")
            if first_labels != labels:  # A cell's name changes as its grid grows.
                encoding.decode_labels(first_labels)
            outcome = encoding.decode_outcome(status, measures, details)
            trial = StoredTrial(key, run, encoding.decode_labels(labels), outcome)
        except encoding.Damaged as column:
            name = _name(key, [labels, first_labels])
            on_damage(f"The stored trial {name} is damaged in its {column} column.")
        else:
            yield trial


def _name(key: str, stored_labels: list[Any]) -> str:
    for stored in stored_labels:
        with suppress(encoding.Damaged):
            labels = encoding.decode_labels(stored)
            return f"{key} ({labels.cell}; {labels.backend}; replicate {labels.replicate})"
    return key


class Store:
    """Writes one run of a study. Each outcome is committed as it arrives."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._run: int | None = None

    def begin(self, info: StudyInfo, plan: Iterable[tuple[str, Labels]]) -> None:
        """Make `plan`, a key and labels for each trial, the folder's current study."""
        with self._db as db:
            self._run = db.execute(
                "INSERT INTO runs (info) VALUES (?)", [encoding.to_json(asdict(info))]
            ).lastrowid
            db.execute("DELETE FROM plan")
            db.executemany(
                "INSERT INTO plan (key, labels) VALUES (?, ?)",
                ((key, encoding.to_json(vars(labels))) for key, labels in plan),
            )

    def stored(self, on_damage: Callable[[str], None]) -> Iterator[StoredTrial]:
        """Each finished and undamaged trial of the current study."""
        return read_trials(self._db, on_damage)

    def loaded(self) -> Iterator[tuple[int, str, LoadedFile]]:
        """The run, the backend and the file, for each of the user's files that was loaded."""
        for run, backend, *file in self._db.execute("SELECT * FROM loaded"):
            yield run, backend, LoadedFile(*map(str, file))

    def supersede(self, keys: Iterable[str]) -> None:
        """Take these trials out of the study, but keep them, by adding their run to their keys."""
        with self._db as db:
            db.executemany(
                "UPDATE OR REPLACE trials SET key = key || '-' || run WHERE key = ?",
                ([key] for key in keys),
            )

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
                    encoding.to_json(vars(labels)),
                    encoding.to_json(vars(outcome.measures)),
                    encoding.encode_details(outcome.details),
                ],
            )
            if isinstance(outcome, Executed):
                db.executemany(
                    "INSERT OR IGNORE INTO loaded VALUES (?, ?, ?, ?, ?)",
                    ([self._run, labels.backend, *file] for file in outcome.loaded),
                )


def _standardise_json(db: sqlite3.Connection) -> None:
    """Respell any Infinity or NaN, since one such row makes SQLite refuse a whole query."""
    with db:
        for table, column in [("runs", "info"), ("trials", "measures")]:
            query = (
                f"SELECT rowid, {column} FROM {table} WHERE typeof({column}) = 'text' "
                f"AND (instr({column}, 'Infinity') OR instr({column}, 'NaN'))"
            )
            rows = [(encoding.standardised(text), row) for row, text in db.execute(query)]
            db.executemany(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", rows)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Take a folder for writing. The operating system frees the lock however the run ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".emlab.lock").acquire(blocking=False)
    except Timeout:
        raise StudyError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    with lock, connect(folder, create=True) as db:
        # Creating and deleting a journal for each trial would cost more than a small fit.
        db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL")
        db.execute(_LOADED)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        _standardise_json(db)
        yield Store(db)
        db.execute("PRAGMA journal_mode = DELETE")
