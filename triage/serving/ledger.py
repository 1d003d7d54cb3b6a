"""A live mediator's durable record: an audit log, a snapshot of its state, and a journal of what came after."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from datamodules.errors import InputError
from triage.serving.store import Store, now

_SCHEMA = """
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, decided_at TEXT NOT NULL, item_id TEXT UNIQUE, reviewer TEXT, human TEXT,
    action TEXT NOT NULL, label TEXT NOT NULL, accept_cost REAL, intervene_cost REAL, request_cost REAL,
    answer TEXT, answered_at TEXT, fingerprint TEXT
);
CREATE TABLE pending (id INTEGER PRIMARY KEY REFERENCES decisions, request BLOB NOT NULL);
CREATE TABLE journal (position INTEGER PRIMARY KEY, event BLOB NOT NULL);
CREATE TABLE snapshot (part INTEGER PRIMARY KEY, state BLOB NOT NULL);
"""
_PENDING = "SELECT decisions.* FROM pending JOIN decisions USING (id) ORDER BY id"
_PART_BYTES = 2**28  # SQLite's blobs end at 1 GB


class Ledger(Store):
    file_name, schema = "mediator.sqlite", _SCHEMA
    migrations = ("ALTER TABLE decisions ADD COLUMN fingerprint TEXT;",)

    @classmethod
    def check_exists(cls, folder: Path) -> None:
        if not (folder / cls.file_name).is_file():
            raise InputError(f"{folder} holds no mediator. Start one with LiveMediator.from_run or .from_scratch.")

    @classmethod
    def pending(cls, folder: Path) -> list[sqlite3.Row]:
        cls.check_exists(folder)
        with cls.reading(folder) as db:
            return db.execute(_PENDING).fetchall()

    def add_decision(self, row: dict[str, Any], request: Any, event: Any) -> None:
        row = row | {"decided_at": now()}
        with self._journalled(event):
            self._db.execute(f"INSERT INTO decisions ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
            if request is not None:
                self._db.execute("INSERT INTO pending VALUES (?, ?)", [row["id"], _dump(request)])

    def add_answer(self, decision_id: int, answer: str, event: Any) -> None:
        with self._journalled(event):
            self._db.execute(
                "UPDATE decisions SET answer = ?, answered_at = ? WHERE id = ?", [answer, now(), decision_id]
            )
            self._db.execute("DELETE FROM pending WHERE id = ?", [decision_id])

    def save_snapshot(self, state: dict[str, Any]) -> None:
        blob = memoryview(_dump(state))
        with self._db:
            self._db.execute("DELETE FROM snapshot")
            self._db.execute("DELETE FROM journal")
            parts = ([blob[start : start + _PART_BYTES]] for start in range(0, len(blob), _PART_BYTES))
            self._db.executemany("INSERT INTO snapshot (state) VALUES (?)", parts)

    def snapshot(self) -> dict[str, Any]:
        return _load(b"".join(part for (part,) in self._db.execute("SELECT state FROM snapshot ORDER BY part")))

    def journal(self) -> list[Any]:
        return [_load(event) for (event,) in self._db.execute("SELECT event FROM journal ORDER BY position")]

    def decision(self, decision_id: int) -> sqlite3.Row | None:
        return self._db.execute("SELECT * FROM decisions WHERE id = ?", [decision_id]).fetchone()

    def decision_on(self, item_id: str) -> sqlite3.Row | None:
        return self._db.execute("SELECT * FROM decisions WHERE item_id = ?", [item_id]).fetchone()

    def request(self, decision_id: int) -> Any:
        return _load(self._db.execute("SELECT request FROM pending WHERE id = ?", [decision_id]).fetchone()[0])

    def audit_log(self) -> pd.DataFrame:
        return pd.read_sql_query("SELECT * FROM decisions ORDER BY id", self._db).drop(columns="fingerprint")

    @contextmanager
    def _journalled(self, event: Any) -> Iterator[None]:
        with self._db:
            yield
            self._db.execute("INSERT INTO journal (event) VALUES (?)", [_dump(event)])


def _dump(value: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def _load(blob: bytes) -> Any:
    return torch.load(io.BytesIO(blob), map_location="cpu", weights_only=True)
