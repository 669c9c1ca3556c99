"""The action log: an SQLite table from which all labels and cluster edits are replayed."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

REVIEW_DIRECTORY = "review"
LOG_NAME = "actions.sqlite"

_FORMAT_VERSION = 1
# AUTOINCREMENT never reuses a number, so the last active number identifies the whole state.
_SCHEMA = """CREATE TABLE IF NOT EXISTS actions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    description TEXT NOT NULL,
    is_undone INTEGER NOT NULL DEFAULT 0,
    base TEXT NOT NULL,
    edits TEXT NOT NULL
)"""

#: ``ids``, the name of a ``run``, and their ``label``, their ``cluster`` or a refit's ``changes``.
type Edit = dict[str, Any]


class StaleRevisionError(ValueError):
    """The log has changed since the caller read it."""

    def __init__(self) -> None:
        super().__init__("The review was changed in another tab. Check it, and try again.")


class Entry(NamedTuple):
    number: int
    description: str
    is_undone: bool


class ActionLog:
    """An undo stack on disk. Each method is one transaction, so processes can share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._connect() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT_VERSION:
                raise ValueError(f"{path} has format {version}. Upgrade skdimred to open it.")
            connection.execute(_SCHEMA)
            connection.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")

    def list_entries(self) -> list[Entry]:
        with self._connect() as connection:
            query = "SELECT number, description, is_undone FROM actions ORDER BY number"
            return [Entry(*row) for row in connection.execute(query)]

    def read_edits(self, number: int) -> tuple[str, list[Edit]]:
        """Return the digest of the model that an action was made on, and the action's edits."""
        with self._connect() as connection:
            query = "SELECT base, edits FROM actions WHERE number = ?"
            base, edits = connection.execute(query, [number]).fetchone()
        return base, json.loads(edits)

    def append(self, description: str, base: str, edits: list[Edit], revision: int | None) -> None:
        """Add an action, and discard the undone ones. A ``revision`` of None matches any."""
        with self._begin_write(revision) as connection:
            connection.execute("DELETE FROM actions WHERE is_undone")
            connection.execute(
                "INSERT INTO actions (description, base, edits) VALUES (?, ?, ?)",
                [description, base, json.dumps(edits)],
            )

    def undo(self, revision: int) -> None:
        with self._begin_write(revision) as connection:
            connection.execute("UPDATE actions SET is_undone = 1 WHERE number = ?", [revision])

    def redo(self, revision: int) -> None:
        with self._begin_write(revision) as connection:
            connection.execute(
                "UPDATE actions SET is_undone = 0 "
                "WHERE number = (SELECT min(number) FROM actions WHERE is_undone)"
            )

    @contextmanager
    def _begin_write(self, revision: int | None) -> Iterator[sqlite3.Connection]:
        with self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            query = "SELECT coalesce(max(number), 0) FROM actions WHERE NOT is_undone"
            if revision not in (None, connection.execute(query).fetchone()[0]):
                raise StaleRevisionError
            yield connection

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as connection, connection:
                yield connection
        except sqlite3.DatabaseError as error:
            raise OSError(f"Cannot use {self.path}: {error}.") from error
