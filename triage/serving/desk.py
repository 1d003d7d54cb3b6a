"""A run at work: it decides on items as they come, and takes people's answers. `http` puts it on a port."""

import json
import math
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import InputError
from datamodules.files.storage import digest, file_sha256
from datamodules.files.table import cell_text
from datamodules.labels import Classes
from datamodules.reviews import ABSTAINED, Reviews
from triage.decision.predictions import Predictions
from triage.decision.turn import Room, Turn
from triage.serving import submissions
from triage.serving.model_folder import read_description
from triage.serving.predictor import Predictor, decision_columns
from triage.serving.records import Records

DRIFT_ITEMS = 1000
Decision = dict[str, Any]


class UnknownItemError(InputError):
    pass


class ConflictError(InputError):
    """It contradicts what is on record."""


class Desk:
    """Each call is on disk, whole or not at all, before it returns, and repeating one changes nothing."""

    def __init__(self, run: Path, state: Path, audit: float | None = None, device: str | None = None) -> None:
        self.predictor = Predictor(run, device)
        self.schema, self.classes = self.predictor.bundle.schema, self.predictor.bundle.classes
        if self.schema.kind == "tensor":
            raise InputError(
                "This run reads tensors from your own Dataset, which a request cannot carry. Use Predictor."
            )
        self.system = self.predictor.system.auditing(audit) if audit else self.predictor.system
        self.records, self._turn = _open(state, run), threading.Lock()
        self._items, self._load = self.records.totals()

    def decide(self, items: list[dict[str, Any]]) -> list[Decision]:
        """An item that is on record gets the decision that it got at first."""
        given = [submissions.id_and_inputs(item, self.schema) for item in items]
        with self._changing():
            decided, new = {}, dict[str, submissions.Inputs]()
            for item_id, inputs in given:
                if earlier := self.records.item(item_id):
                    decided[item_id] = json.loads(earlier["decision"])
                if inputs != (json.loads(earlier["inputs"]) if earlier else new.setdefault(item_id, inputs)):
                    raise ConflictError(f"Item {item_id!r} has come before, with other inputs.")
            decided |= self._decide_new(new) if new else {}
        return [decided[item_id] for item_id, _ in given]

    def answer(self, answers: list[tuple[str, str, Any]]) -> list[Decision]:
        """From each item's id, reviewer and label to its best label so far, and whom to ask next."""
        with self._changing():
            return [self._take_answer(self._item(item_id), reviewer, label) for item_id, reviewer, label in answers]

    def set_truths(self, truths: list[tuple[str, Any]]) -> None:
        """A later truth replaces an earlier one."""
        with self._changing():
            for item_id, label in truths:
                self.records.set_truth(self._item(item_id)["number"], self._spelled(label, may_abstain=False))

    def pending(self, reviewer: str | None, after: int, limit: int) -> list[dict[str, Any]]:
        with self._turn:
            rows = self.records.pending(reviewer, after, limit)
        return [dict(row) | {"inputs": json.loads(row["inputs"])} for row in rows]

    def health(self) -> dict[str, Any]:
        with self._turn:
            counts, latest = self.records.counts(), self.records.latest_above(DRIFT_ITEMS)
        return counts | {
            "budget": self.system.policy.budget,
            "audit": self.system.audit,
            "reviews_per_item": (counts["answers"] + counts["pending"]) / max(counts["items"], 1),
            "recent_share_above_threshold": sum(latest) / max(len(latest), 1),
            "usual_share_above_threshold": self.system.deferred / self.system.items,
            "has_drifted": self.system.has_drifted(len(latest), sum(latest)),
        }

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._turn:
            before = self._items, self._load.copy()
            try:
                with self.records.transaction():
                    yield
            except BaseException:
                self._items, self._load = before
                raise

    def _decide_new(self, items: dict[str, submissions.Inputs]) -> dict[str, Decision]:
        ids, self._items = np.array(list(items), object), self._items + len(items)
        predictions = self.predictor.score_table(submissions.as_table(items, self.schema))
        turn = self.system.decide(predictions, ids, room=self._room())
        decisions = self._rows(ids, turn)
        for row, decision in enumerate(decisions):
            decision.setdefault("propensity", float(decision["defer"]))
            own = {name: values[row].tolist() for name, values in vars(predictions).items() if values is not None}
            self.records.add_item(decision, bool(turn.is_above[row]), own, items[decision["id"]])
            self._load[decision.get("reviewer", "")] += decision["defer"]
        return dict(zip(ids, decisions, strict=True))

    def _take_answer(self, item: sqlite3.Row, reviewer: str, label: Any) -> Decision:
        label, earlier = self._spelled(label, may_abstain=True), self.records.answers(item["number"])
        if own := next((answer for answer in earlier if answer["reviewer"] == reviewer), None):
            if own["label"] != label:
                raise ConflictError(f"Item {item['id']!r}: this reviewer has answered {own['label']!r} before.")
            return json.loads(own["decision"])
        latest = json.loads((earlier[-1] if earlier else item)["decision"])
        if not latest["defer"]:  # answers that nobody asked for would bias the log
            raise ConflictError(f"Item {item['id']!r} is not waiting for an answer.")
        self._load.update({reviewer: 1})
        self._load.subtract({latest.get("reviewer", ""): 1})
        said = [*(answer["label"] for answer in earlier), label]
        answers = Reviews.of(
            [0] * len(said),
            [Classes(self.classes).answer(name, "label") for name in said] if self.classes else said,
            [*(answer["reviewer"] for answer in earlier), reviewer],
        )
        predictions = Predictions(**{name: np.array([row]) for name, row in json.loads(item["predictions"]).items()})
        ids, limit = np.array([item["id"]], object), None if latest["propensity"] == 1 else 0  # an audit asks once
        turn = replace(self.system, audit=0).decide(predictions, ids, answers, limit=limit, room=self._room())
        decision = self._rows(ids, turn, answers)[0] | {"propensity": latest["propensity"]}
        self.records.add_answer(item["number"], reviewer, label, decision)
        self._load[decision.get("reviewer", "")] += decision["defer"]
        return decision

    def _room(self) -> Room:
        """Without the threshold, places would go to whatever came first."""
        return Room.left(self.system.policy, self._items, self._load)._replace(keeps_budget=False)

    def _rows(self, ids: np.ndarray, turn: Turn, answers: Reviews | None = None) -> list[Decision]:
        columns = {"id": ids} | decision_columns(turn, self.system, self.classes, answers)
        return [
            dict(zip(columns, row, strict=True))
            for row in zip(*(each.tolist() for each in columns.values()), strict=True)
        ]

    def _item(self, item_id: str) -> sqlite3.Row:
        if (item := self.records.item(item_id)) is None:
            raise UnknownItemError(f"No item has the id {item_id!r}.")
        return item

    def _spelled(self, label: Any, may_abstain: bool) -> Any:
        if not self.classes:
            if isinstance(label, str | bool) or not math.isfinite(label):
                raise InputError(f"This run predicts a quantity, and the label {label!r} is not a number.")
            return label
        classes = Classes(self.classes)
        index = (classes.answer if may_abstain else classes.index)(cell_text(label), "label")
        return classes.abstentions[0] if index == ABSTAINED else self.classes[index]


def _open(state: Path, run: Path) -> Records:
    if (
        not (state / ".lock").exists()
        and not (state / Records.file_name).exists()
        and (state.is_file() or any(state.glob("*")))
    ):
        raise InputError(f"{state} holds other files. Choose a new or empty --state.")
    state.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds users' inputs
    folder = read_description(run)[0]
    model = digest(
        *map(file_sha256, (path for name in ("model.json", "system.json") if (path := folder / name).exists()))
    )
    records = Records(state, {"model": model})
    if records.settings["model"] != model:
        records.close()
        raise InputError(f"{state} holds the decisions of another run than {run}. Choose a new --state.")
    return records
