"""Send people a random share of what the router keeps, so that a log can show where the model is wrong and sure."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from datamodules.errors import InputError
from datamodules.reviews import Reviews
from triage.decision.assignment import NOBODY
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.rule import lottery
from triage.decision.turn import Available, Room, Turn, choose

SEED_OFFSET = 2**31
"""Parts the audit's lottery from the one among tied scores."""


def draw(share: float, predictions: Predictions, ids: np.ndarray | None, seed: int) -> np.ndarray:
    """(n,) always the same for an id or, without ids, for the same input."""
    if ids is None:
        return np.random.default_rng([seed, zlib.crc32(predictions.logits.tobytes())]).random(len(predictions)) < share
    return lottery(ids, len(predictions), seed + SEED_OFFSET) < share


@dataclass
class Audit:
    """The drawn items take their places first, and the router fills the rest as if it knew nothing of the draw."""

    take_turn: Callable[[Reviews, Room], Turn]
    costs: Costs
    policy: Policy
    available: Available | None
    share: float
    drawn: np.ndarray
    may_overdraw: bool
    """In a stream, a full team takes an audited item all the same, and makes up for it later."""

    def turn(self, answers: Reviews, room: Room, first_room: Room) -> Turn:
        """An item that only the audit sent gets one answer, and keeps the chance that it had at first."""
        is_answered = np.bincount(answers.item, minlength=len(self.drawn)) > 0
        turn = self._with(self.drawn & ~is_answered, answers, room)
        if is_answered.any():
            first = self._with(self.drawn, Reviews.none(), first_room).propensity
            assert first is not None and turn.propensity is not None
            is_done = is_answered & (first < 1)
            turn.defer, turn.reviewer = turn.defer & ~is_done, np.where(is_done, NOBODY, turn.reviewer)
            turn.propensity = np.where(is_answered, first, turn.propensity)
        return turn

    def _with(self, drawn: np.ndarray, answers: Reviews, room: Room) -> Turn:
        chance, reviewer = np.full(len(drawn), self.share), np.full(len(drawn), NOBODY)
        if self.available is not None:
            chance *= np.isin(np.arange(len(drawn)), self.available.item)
            drawn = drawn & (chance > 0)
        if self.policy.choose and drawn.any():
            reviewer = self._auditors(drawn, answers, room.places)
        count = int(drawn.sum())
        if room.limit is not None and count > room.limit and not self.may_overdraw:
            raise InputError(
                f"The audit alone takes {count:,} items, and only {room.limit:,} may be deferred. Lower --audit."
            )
        taken = None if room.places is None else np.bincount(reviewer[drawn], minlength=len(room.places))
        places = None if room.places is None or taken is None else (room.places - taken).clip(0)
        turn = self.take_turn(answers, room._replace(limit=room.limit and max(room.limit - count, 0), places=places))
        return replace(
            turn,
            defer=turn.defer | drawn,
            reviewer=np.where(turn.defer, turn.reviewer, reviewer),
            propensity=np.where(turn.defer, 1, chance),
        )

    def _auditors(self, drawn: np.ndarray, answers: Reviews, places: np.ndarray | None) -> np.ndarray:
        team = self.policy.team
        if team and places is not None and self.may_overdraw and places.sum() < drawn.sum():
            places = places + np.ceil(drawn.sum() * team.capacity / team.capacity.sum()).astype(np.int64)
        turn = replace(self.take_turn(answers, Room(0)), defer=drawn)
        worst_loss = 1 + self.costs.matrix.max() + self.costs.review + (np.nansum(team.price) if team else 0)
        choose(turn, self.costs, self.policy, answers, self.available, places, bonus=worst_loss)
        if (drawn & ~turn.defer).any():
            raise InputError(f"The team has no room for the {drawn.sum():,} items of the audit. Lower --audit.")
        return turn.reviewer
