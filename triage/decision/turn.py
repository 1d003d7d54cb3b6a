"""One turn of the loop: given the answers so far, the best label for each item and whom to ask next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datamodules.reviews import ANONYMOUS, Reviews
from triage.decision.assignment import NOBODY, assign
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.router import Assessment, Router
from triage.decision.rule import Threshold, allowance

PAIRS_AT_ONCE = 2**21


class Available(NamedTuple):
    """Who may be asked about what: m pairs, sorted by item."""

    item: np.ndarray
    reviewer: np.ndarray
    """Positions in `names`."""
    names: list[str]


class Room(NamedTuple):
    """What a cap or a team still allows."""

    limit: int | None = None
    """The most items to defer."""
    places: np.ndarray | None = None
    """(J,) how many more items each member of the team can take."""
    keeps_budget: bool = False
    """The places alone do, so any item may take one, and the threshold would only leave some empty."""

    @classmethod
    def left(cls, policy: Policy, items: int, load: Mapping[str, int]) -> "Room":
        """For so many items, of which each reviewer has had their `load`."""
        if policy.team is None:
            return cls()
        total = policy.team.places(items)
        places = total - np.array([load.get(name, 0) for name in policy.team.names])
        # Second opinions were counted with the best reviewers, and a full team leaves others.
        limit = max(0, allowance(policy.budget, items) - sum(load.values())) if policy.most > 1 else None
        return cls(limit, places.clip(0), policy.most == 1 and total.sum() <= allowance(policy.budget, items))

    def capped(self, limit: int | None) -> "Room":
        return self._replace(limit=min((cap for cap in (limit, self.limit) if cap is not None), default=None))


@dataclass
class Turn:
    assessment: Assessment
    is_above: np.ndarray
    """(n,) above the threshold, whether or not anyone can take the item."""
    defer: np.ndarray
    reviewer: np.ndarray
    """(n,) a position in `names` where the system chose someone, and else NOBODY."""
    names: list[str]
    price: np.ndarray
    propensity: np.ndarray | None = None
    """(n,) under an audit, each item's chance of review."""


def take_turn(
    router: Router,
    costs: Costs,
    policy: Policy,
    threshold: Threshold,
    predictions: Predictions,
    answers: Reviews,
    tickets: np.ndarray,
    available: Available | None = None,
    room: Room = Room(),  # noqa: B008
) -> Turn:
    """Being above the threshold does not depend on who is available, so the budget's bound holds whoever is.

    Args:
        available: Default: the whole team, or everyone whom the router knows.
    """
    items = len(predictions)
    assessment = router.assess(predictions.blended(router.linear_share, costs), answers, costs, policy)
    scores = np.where(np.bincount(answers.item, minlength=items) < policy.most, assessment.score, -np.inf)
    is_above = threshold.defers(scores, tickets)
    defer = is_above if room.limit is None else threshold.defers(scores, tickets, room.limit)
    if room.keeps_budget and room.limit is None:
        defer = np.isfinite(scores)
    turn = Turn(assessment, is_above, defer, np.full(items, NOBODY), [], np.full(items, costs.review))
    if policy.choose:
        turn.names = policy.team.names if policy.team else available.names if available else assessment.names
        choose(turn, costs, policy, answers, available, room.places)
    return turn


def choose(
    turn: Turn,
    costs: Costs,
    policy: Policy,
    answers: Reviews,
    available: Available | None,
    places: np.ndarray | None,
    bonus: float = 0.0,
) -> None:
    """Give the deferred items their reviewers, in place. One stays with the model unless its saving and `bonus` pay."""
    saving_of = turn.assessment.savings
    assert saving_of
    rows, names = np.flatnonzero(turn.defer), turn.names
    if not names:
        turn.defer = np.zeros_like(turn.defer)
        return
    prices = np.nan_to_num(policy.team.price, nan=costs.review) if policy.team else np.full(len(names), costs.review)
    may_ask = np.full((len(rows), len(names)), available is None)
    if available is not None:
        may_ask[_cells(rows, names, available)] = True
    may_ask[_cells(rows, names, answers)] = False

    known, savings = positions(names, turn.assessment.names), np.full(may_ask.shape, -np.inf)
    known[known < 0] = len(turn.assessment.names)
    step = max(1, PAIRS_AT_ONCE // len(names))
    for start in range(0, len(rows), step):
        item, reviewer = np.nonzero(may_ask[start : start + step])
        savings[start + item, reviewer] = saving_of(rows[start + item], known[reviewer]) - prices[reviewer] + bonus
    chosen = np.where(savings.max(1) > 0, savings.argmax(1), NOBODY) if places is None else assign(savings, places)
    turn.reviewer[rows], turn.price[rows] = chosen, prices[chosen]
    turn.defer = turn.reviewer != NOBODY


def _cells(rows: np.ndarray, names: list[str], pairs: Available | Reviews) -> tuple[np.ndarray, np.ndarray]:
    """The pairs' positions in a grid of `rows` by `names`, for those that are in it."""
    column = positions(pairs.names, names)[pairs.reviewer]
    inside = (column >= 0) & np.isin(pairs.item, rows)
    return np.searchsorted(rows, pairs.item[inside]), column[inside]


def positions(names: list[str], among: list[str]) -> np.ndarray:
    """(len(names) + 1,) each name's position, or −1. The last is for ANONYMOUS."""
    known = {name: index for index, name in enumerate(among)}
    return np.array([*(known.get(name, -1) for name in names), ANONYMOUS])
