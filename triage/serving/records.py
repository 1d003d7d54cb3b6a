"""What the service keeps: each item with its decision, the answers to it, and its truth."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from triage.serving.store import Store, now

_SCHEMA = """
CREATE TABLE items (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, decided_at TEXT NOT NULL, decision TEXT NOT NULL,
    is_above INTEGER NOT NULL, truth, predictions TEXT NOT NULL, inputs TEXT NOT NULL
);
CREATE TABLE pending (number INTEGER PRIMARY KEY REFERENCES items, reviewer TEXT NOT NULL);
CREATE INDEX by_reviewer ON pending (reviewer, number);
CREATE TABLE answers (
    number INTEGER NOT NULL REFERENCES items, reviewer TEXT NOT NULL, label NOT NULL, answered_at TEXT NOT NULL,
    decision TEXT NOT NULL, PRIMARY KEY (number, reviewer)
);
"""
_LOG = """
SELECT id, decided_at, inputs, items.decision, reviewer, label AS answer, truth
FROM items LEFT JOIN answers USING (number) ORDER BY number
"""
LOG_ROWS, LOG_CHARACTERS = 4096, 2**26
"""At a time."""


class Records(Store):
    """Decisions, inputs and predictions are JSON. Each answer holds the decision that followed it."""

    file_name, schema = "service.sqlite", _SCHEMA

    def transaction(self) -> AbstractContextManager[Any]:
        return self._db

    def item(self, item_id: str) -> sqlite3.Row | None:
        return self._db.execute("SELECT * FROM items WHERE id = ?", [item_id]).fetchone()

    def answers(self, number: int) -> list[sqlite3.Row]:
        return self._db.execute("SELECT * FROM answers WHERE number = ? ORDER BY rowid", [number]).fetchall()

    def add_item(self, decision: dict[str, Any], is_above: bool, predictions: Any, inputs: Any) -> None:
        values = [decision["id"], now(), json.dumps(decision), is_above, json.dumps(predictions), json.dumps(inputs)]
        number = self._db.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, NULL, ?, ?)", values).lastrowid
        self._await(number, decision)

    def add_answer(self, number: int, reviewer: str, label: Any, decision: dict[str, Any]) -> None:
        self._db.execute(
            "INSERT INTO answers VALUES (?, ?, ?, ?, ?)", [number, reviewer, label, now(), json.dumps(decision)]
        )
        self._db.execute("DELETE FROM pending WHERE number = ?", [number])
        self._await(number, decision)

    def set_truth(self, number: int, label: Any) -> None:
        self._db.execute("UPDATE items SET truth = ? WHERE number = ?", [label, number])

    def pending(self, reviewer: str | None, after: int, limit: int) -> list[sqlite3.Row]:
        """The oldest first."""
        whose = "" if reviewer is None else "AND reviewer = :reviewer"
        return self._db.execute(
            f"SELECT number, id, reviewer, decided_at, inputs FROM pending JOIN items USING (number) "
            f"WHERE number > :after {whose} ORDER BY number LIMIT :limit",
            {"reviewer": reviewer, "after": after, "limit": limit},
        ).fetchall()

    def totals(self) -> tuple[int, Counter[str]]:
        """How many items there are, and how many each reviewer has answered or still has waiting."""
        asked = "SELECT reviewer FROM answers UNION ALL SELECT reviewer FROM pending"
        query = f"SELECT reviewer, count(*) FROM ({asked}) GROUP BY reviewer"
        return self._count("items"), Counter(dict(map(tuple, self._db.execute(query))))

    def counts(self) -> dict[str, int]:
        return {table: self._count(table) for table in ("items", "answers", "pending")}

    def latest_above(self, count: int) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT is_above FROM items ORDER BY number DESC LIMIT ?", [count])]

    def log(self) -> Iterator[list[sqlite3.Row]]:
        """A row for each answer, and one for each item without any, as they stood when the first was read."""
        with self.reading(self.path.parent) as db:
            rows, size = [], 0
            for row in db.execute(_LOG):
                rows.append(row)
                if (size := size + len(row["inputs"])) > LOG_CHARACTERS or len(rows) == LOG_ROWS:
                    yield rows
                    rows, size = [], 0
            yield rows

    def _await(self, number: int | None, decision: dict[str, Any]) -> None:
        if decision["defer"]:
            self._db.execute("INSERT INTO pending VALUES (?, ?)", [number, decision.get("reviewer", "")])

    def _count(self, table: str) -> int:
        return self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
