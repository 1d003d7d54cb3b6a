"""A mediator beside real people: answers come late or never, and the process may die at any moment."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from datamodules import catalog
from datamodules.batches import CPU, to_device
from datamodules.config import validate
from datamodules.errors import InputError, suggest
from datamodules.files.storage import atomic, digest
from datamodules.files.table import cell_text
from datamodules.labels import label_key
from datamodules.seen import input_hashes
from datamodules.stream import one_per_class
from datamodules.unlabelled import as_table
from triage.config import MediateConfig, MediationConfig
from triage.mediation.mediator import Mediator, Request
from triage.mediation.policies import Costs
from triage.models.precision import full_precision
from triage.reviewers.online import Observation
from triage.serving import starting
from triage.serving.ledger import Ledger
from triage.serving.model_folder import Bundle
from triage.settings import resolve

SNAPSHOT_EVERY = 1000
"""Events. Reopening replays at most this many."""


@dataclass(frozen=True)
class LiveDecision:
    id: int
    """Counts from 1. `answer` takes it."""
    action: str
    """accept, intervene or request."""
    label: str
    """The final label. For a request it is the best guess, to use if no answer comes."""
    costs: Costs
    item_id: str | None


class LiveMediator:
    """Reopens the mediator in `folder`. Start one with `from_run` or `from_scratch`. Threads may share it.

    Args:
        encoder: An instance of your own encoder, if its class cannot be imported or takes arguments.
    """

    def __init__(self, folder: str | Path, device: str = "cpu", encoder: nn.Module | None = None) -> None:
        Ledger.check_exists(Path(folder))
        self._ledger, self._turn = Ledger(Path(folder)), threading.RLock()
        self._journal_length, self._is_in_step = 0, False
        try:
            self._bundle, self._device = Bundle.load(Path(folder), encoder), torch.device(device)
            self.config = MediationConfig(**self._ledger.settings)
            self.classes = self._bundle.classes
            self._class_of = {label_key(name): index for index, name in enumerate(self.classes)}
            self._mediator = _mediator_for(self._bundle, self.config, 0, self._device)
            self._encoder = self._bundle.network.embedder(self._bundle.frozen_encoder).to(self._device)
            self._recover()
        except BaseException:
            self._ledger.close()
            raise

    @classmethod
    def from_run(
        cls,
        run: str | Path,
        folder: str | Path,
        seed: int = 0,
        device: str = "cpu",
        encoder: nn.Module | None = None,
        **settings: Any,
    ) -> Self:
        """Start from a trained model and what its data showed about the humans. `settings` are `--mediation.*`."""
        bundle = Bundle.load(Path(run), encoder)
        _create(Path(folder), bundle, _mediator_for(bundle, validate(MediationConfig, settings), seed, CPU))
        return cls(folder, device, encoder)

    @classmethod
    def from_scratch(cls, config: str | Path, folder: str | Path, device: str = "cpu", **overrides: Any) -> Self:
        """Start untrained, under the settings of `triage mediate`. Of the data's labels, one per class is used."""
        settings = resolve(MediateConfig, config, overrides)
        if settings.warm_start:
            raise InputError("To start from a trained model, use LiveMediator.from_run.")
        items = catalog.read(settings.data)
        bundle, features = starting.untrained(settings, items, torch.device(device))
        mediator = starting.mediator_for(
            bundle, settings.mediation, starting.feature_distance(features), settings.seed, CPU
        )
        first = one_per_class(items, np.arange(len(items)))
        raw = settings.mediation.trains_encoder and bundle.preprocessor(items.inputs.take(first), items.schema)
        for label, item in enumerate(mediator.prepare(raw[np.arange(len(first))] if raw else features[first])):
            mediator.teach(item, label)
        _create(Path(folder), bundle, mediator)
        return cls(folder, device)

    def decide(self, item: Any, human: Any = None, reviewer: Any = None, item_id: Any = None) -> LiveDecision:
        """Accept the human's decision, intervene, or request the expert's. It is on disk before this returns.

        Args:
            item: A text, a pair of texts, an image's path, or a dict of the input columns.
            human: The human's label. Without one, the choice is to predict (`intervene`) or to request.
            reviewer: Who decided, so that each one's reliability is learnt.
            item_id: Your own id. Repeating it returns the recorded decision, which makes a retry safe.
        """
        said = None if human is None else self._index(human)
        spelled = None if said is None else self.classes[said]
        reviewer, item_id = (cell_text(value).strip() or None for value in (reviewer, item_id))
        with self._turn:
            table = as_table([item], self._bundle.schema)
            inputs = self._bundle.preprocessor(table, self._bundle.schema)
            fingerprint = (
                None if item_id is None else digest(item_id, input_hashes(table, self._bundle.schema, inputs).tobytes())
            )
            if item_id is not None and (earlier := self._ledger.decision_on(item_id)):
                if (earlier["human"], earlier["reviewer"], earlier["fingerprint"] or fingerprint) != (
                    spelled,
                    reviewer,
                    fingerprint,
                ):
                    raise InputError(
                        f"Item {item_id!r} was decided before (id {earlier['id']}), with another input, label or "
                        "reviewer."
                    )
                return _from_row(earlier)
            prepared = self._prepare(inputs[np.arange(1)])
            with self._changing():
                decision = self._mediator.decide(prepared, said, reviewer)
                row = {
                    "id": self._mediator.rounds,
                    "item_id": item_id,
                    "fingerprint": fingerprint,
                    "reviewer": reviewer,
                    "human": spelled,
                    "action": decision.action.name.lower(),
                    "label": self.classes[decision.label],
                } | {f"{action}_cost": cost for action, cost in decision.costs._asdict().items()}
                request = decision.request and (
                    prepared,
                    decision.request.observation and tuple(decision.request.observation),
                )
                self._ledger.add_decision(row, request, ("decide", prepared, said, reviewer, self._mediator.requests))
            return _from_row(row)

    def answer(self, decision_id: int, label: Any) -> None:
        """Hand in the expert's label for a request, at any time and in any order. Repeating it does nothing."""
        index, decision_id = self._index(label), int(decision_id)
        with self._turn:
            row = self._ledger.decision(decision_id)
            if row is None:
                raise InputError(f"There is no decision with the id {decision_id}.")
            if row["action"] != "request":
                raise InputError(f"Decision {decision_id} was to {row['action']}, so no answer was requested.")
            if row["answer"] is None:
                with self._changing():
                    event = ("answer", *self._ledger.request(decision_id), index)
                    self._apply(event)
                    self._ledger.add_answer(decision_id, self.classes[index], event)
            elif row["answer"] != self.classes[index]:
                raise InputError(
                    f"Decision {decision_id} was answered {row['answer']!r}, which conflicts with {label!r}."
                )

    def pending(self) -> list[LiveDecision]:
        """The requests that have no answer yet."""
        return self.pending_in(self._ledger.path.parent)

    @staticmethod
    def pending_in(folder: str | Path) -> list[LiveDecision]:
        """The same from any process, while the mediator runs in another. It loads no model."""
        return [_from_row(row) for row in Ledger.pending(Path(folder))]

    def audit_log(self) -> pd.DataFrame:
        """Every decision and answer, with their times in UTC."""
        with self._turn:
            return self._ledger.audit_log()

    def close(self) -> None:
        with self._turn:
            self._ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _index(self, label: Any) -> int:
        if (key := label_key(cell_text(label))) not in self._class_of:
            raise InputError(f"{label!r} is not a class. {suggest(str(label), self.classes)}")
        return self._class_of[key]

    @torch.no_grad()
    def _prepare(self, inputs: Any) -> Any:
        if not self.config.trains_encoder:
            with full_precision(nn.Identity(), self._device):
                inputs = self._encoder(to_device(inputs, self._device))
        return self._mediator.prepare(inputs)[0]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """If the block fails, memory may be ahead of the disk, so the next change starts from the disk."""
        if not self._is_in_step:
            self._recover()
        if self._journal_length >= SNAPSHOT_EVERY:
            self._ledger.save_snapshot(self._mediator.state_dict())
            self._journal_length = 0
        self._is_in_step = False
        yield
        self._is_in_step = True
        self._journal_length += 1

    def _recover(self) -> None:
        self._mediator.load_state_dict(self._ledger.snapshot())
        journal = self._ledger.journal()
        for event in journal:
            self._apply(event)
        self._journal_length, self._is_in_step = len(journal), True

    def _apply(self, event: tuple[Any, ...]) -> None:
        kind, item, *details = event
        if kind == "decide":
            human, reviewer, requests = details
            self._mediator.decide(item, human, reviewer)
            self._mediator.requests = requests  # other hardware may round a close call the other way
        else:
            observation, label = details
            self._mediator.learn(Request(item, observation and Observation(*observation)), label)


def _mediator_for(bundle: Bundle, config: MediationConfig, seed: int, device: torch.device) -> Mediator:
    distance = bundle.humans["feature_distance"] if bundle.humans else 1.0  # a fresh one's is in its snapshot
    return starting.mediator_for(bundle, config, distance, seed, device)


def _create(folder: Path, bundle: Bundle, mediator: Mediator) -> None:
    if folder.exists():
        raise InputError(f"{folder} already exists. Reopen it with LiveMediator(folder), or choose a new one.")
    with atomic(folder) as scratch:
        bundle.save(scratch / "model")
        ledger = Ledger(scratch, mediator.config.model_dump(mode="json"))
        try:
            ledger.save_snapshot(mediator.state_dict())
        finally:
            ledger.close()


def _from_row(row: Any) -> LiveDecision:
    costs = Costs(*(row[f"{action}_cost"] for action in Costs._fields))
    return LiveDecision(row["id"], row["action"], row["label"], costs, row["item_id"])
