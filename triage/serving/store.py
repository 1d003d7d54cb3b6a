"""A SQLite file that one process writes and any may read. A transaction is on disk when it ends."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from datamodules.errors import InputError


class Store:
    file_name: ClassVar[str]
    schema: ClassVar[str]
    migrations: ClassVar[tuple[str, ...]] = ()
    """From each version to the next, starting at 1."""

    def __init__(self, folder: Path, settings: dict[str, Any] | None = None) -> None:
        """A new file records `settings`, and an existing one keeps its own."""
        self.path, self._lock = folder.absolute() / self.file_name, FileLock(folder / ".lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{folder} is open elsewhere. It takes one writer at a time.") from None
        self._db = sqlite3.connect(self.path, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            self.settings = self._open(settings)
        except (sqlite3.DatabaseError, InputError) as error:
            self.close()
            raise InputError(f"{self.path} cannot be opened: {error}") from error

    @classmethod
    def reading(cls, folder: Path) -> closing[sqlite3.Connection]:
        """It takes no lock, and does not hold the writer up."""
        uri = f"{(folder / cls.file_name).absolute().as_uri()}?mode=ro"
        db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        db.row_factory = sqlite3.Row
        return closing(db)

    def close(self) -> None:
        self._db.close()
        self._lock.release()

    def _open(self, settings: dict[str, Any] | None) -> dict[str, Any]:
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        version, latest = self._db.execute("PRAGMA user_version").fetchone()[0], len(self.migrations) + 1
        if version > latest:
            raise InputError("a newer lightning-triage wrote it. Upgrade to open it.")
        if version < latest:
            changes = (
                "".join(self.migrations[version - 1 :])
                if version
                else f"CREATE TABLE settings (json TEXT NOT NULL); {self.schema}"
            )
            if not version and settings is None:
                raise InputError("it is empty. Put back a copy.")
            with self._db:
                self._db.executescript(f"BEGIN; {changes} PRAGMA user_version = {latest};")
                if not version:
                    self._db.execute("INSERT INTO settings VALUES (?)", [json.dumps(settings)])
        return json.loads(self._db.execute("SELECT json FROM settings").fetchone()[0])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
