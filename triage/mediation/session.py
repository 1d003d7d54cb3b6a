"""Play batches of rounds through a mediator and keep the record. The callback and the simulations both do so here."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from datamodules.inputs import Inputs
from datamodules.stream import NO_HUMAN, Rounds
from triage.mediation.measures import Record
from triage.mediation.mediator import Mediator
from triage.stateful import Stateful


class Session(Stateful):
    state = ("mediator", "examples", "history")

    def __init__(self, mediator: Mediator) -> None:
        self.mediator = mediator
        self.examples = 0
        self.history: list[tuple[int, int, int, int]] = []
        self._totals: Counter[str] = Counter()
        self._counted = 0

    def play(self, rounds: Rounds, inputs: Any, after_round: Callable[[], None] = lambda: None) -> None:
        """`inputs` are the rounds' inputs as the posterior takes them. Rounds already played are passed over."""
        mediator = self.mediator
        for at, item in enumerate(mediator.prepare(inputs)):
            number, human = rounds.number[at], rounds.human[at]
            if number < 0 and not mediator.rounds and self.examples < mediator.classes:
                mediator.teach(item, rounds.expert[at])
                self.examples += 1
            elif number >= mediator.rounds:
                decision = mediator.mediate(item, human, rounds.reviewer[at], partial(rounds.expert.__getitem__, at))
                # The record is for measuring. Nothing in it flows back to the mediator.
                outcome = (
                    decision.action.value,
                    decision.prediction,
                    NO_HUMAN if human is None else human,
                    rounds.expert[at],
                )
                self.history.append(outcome)
                after_round()

    def record(self, start: int = 0) -> Record:
        return Record(*np.array(self.history[start:], np.int64).reshape(-1, 4).T)

    def totals(self) -> dict[str, float]:
        """Over all rounds. Each call adds up only the new ones."""
        self._totals.update(self.record(self._counted).totals(self.mediator.prices))
        self._counted = len(self.history)
        return dict(self._totals)

    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """(n, K) probabilities of the model alone for `rows`."""
        size = 4 if self.mediator.config.trains_encoder else 1024  # it copies each item per sample
        parts = np.split(rows, range(size, len(rows), size))
        return np.concatenate([self.mediator.predict(inputs[part]) for part in parts])
