"""Run a policy against recorded answers: only real ones, none twice, and none that it did not ask for."""

from dataclasses import dataclass, fields, replace

import numpy as np

from datamodules.reviews import ANONYMOUS, Outcomes, Reviews
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.router import Router
from triage.decision.rule import ALWAYS, Threshold, lottery
from triage.decision.turn import Available, Room, positions, take_turn
from triage.reviewers.pile import Pile

MAX_ORDERS, EPISODES = 8, 20_000
"""With several opinions, an item is played in up to this many orders of its answers, for about this many in all."""


@dataclass(frozen=True)
class Replay:
    """E episodes of up to M reviews. An episode is one order in which an item's answers might have come."""

    item: np.ndarray
    weight: np.ndarray
    """(E,) summing to 1 for each item."""
    ticket: np.ndarray
    score: np.ndarray
    """(E, M) the lowest score up to each review, since the loop ends at the first that is not above the threshold."""
    is_made: np.ndarray
    """(E, M) False where nobody was left to ask. The score then stays, for a team in which somebody would be."""
    price: np.ndarray
    reviewer: np.ndarray
    """(E, M) as in the outcomes' reviews."""
    label: np.ndarray
    """(E, M + 1) before and after each review; NaN where no answer was recorded."""

    @classmethod
    def joined(cls, parts: list["Replay"], rows: list[np.ndarray]) -> "Replay":
        """Of disjoint sets of items."""
        parts = [replace(part, item=own[part.item]) for part, own in zip(parts, rows, strict=True)]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def wanted(self, threshold: Threshold) -> np.ndarray:
        """(E, M)"""
        return threshold.defers(self.score, self.ticket[:, None])

    def per_item(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.item, self.weight * values)

    def costs_by_step(self, truth: np.ndarray, costs: Costs) -> np.ndarray:
        """(E, M + 1) of each label, without prices."""
        known = np.nan_to_num(self.label).astype(np.int64 if costs.classes else float)
        each = np.stack([costs.incurred(truth[self.item], column) for column in known.T], 1)
        return np.where(np.isnan(self.label), np.nan, each)


def replay(
    router: Router,
    costs: Costs,
    policy: Policy,
    predictions: Predictions,
    outcomes: Outcomes,
    seed: int = 0,
    threshold: Threshold | None = None,
) -> Replay:
    """Without a threshold, each episode runs to its end and capacities play no part, so any can be applied later."""
    rng, items = np.random.default_rng(seed), len(outcomes)
    tickets = lottery(np.arange(items).astype(str) if outcomes.ids is None else outcomes.ids, items, seed)
    is_seen = outcomes.reviews.totals(items) > 0
    item, weight, pile, uniform = _episodes(outcomes.reviews, is_seen, policy, rng)
    shape = len(item), policy.most
    score, is_made, price = np.full(shape, -np.inf), np.zeros(shape, bool), np.zeros(shape)
    reviewer, label = np.full(shape, ANONYMOUS), np.empty((len(item), policy.most + 1))
    given, active = outcomes.reviews.where(slice(0)), np.arange(len(item))

    for step in range(policy.most + 1):
        # Before any answer, all of an item's episodes are alike.
        rows, spread = (np.arange(items), item) if step == 0 else (item[active], np.arange(len(active)))
        entries, available = _availability(pile, active, outcomes.reviews.names) if policy.choose else (None, None)
        # A log's own items were within the capacities, and are no fair sample to share those out on.
        room = Room.left(policy, items, given.load()) if threshold and outcomes.weights is None else Room()
        turn = take_turn(
            router, costs, policy, threshold or Threshold.at(ALWAYS), predictions.take(rows), given.of_items(active),
            tickets[rows], available, room,
        )  # fmt: skip
        label[active, step:] = turn.assessment.label[spread, None]
        if step == policy.most:
            break
        lowest = np.minimum(turn.assessment.score[spread], score[active, step - 1] if step else np.inf)
        score[active, step:], price[active, step] = lowest[:, None], turn.price[spread]
        if step == 0:
            unseen = active[turn.is_above[spread] & ~is_seen[item]]
            is_made[unseen, 0], label[unseen, 1:] = True, np.nan
        if available is None or entries is None:
            asking = active[turn.defer[spread]]
            answers = pile.hand_over(pile.draw(asking, uniform[asking] if step == 0 else rng.random(len(asking))))
        else:
            chosen = positions(turn.names, available.names)[turn.reviewer]
            matches = np.flatnonzero(available.reviewer == chosen[available.item])
            matches = rng.permutation(matches)  # someone may have answered twice
            answers = pile.hand_over(entries[matches[np.unique(available.item[matches], return_index=True)[1]]])
        active, given = answers.item, given.joined(answers)
        is_made[active, step], reviewer[active, step] = True, answers.reviewer
        if not len(active):
            break
    return Replay(item, weight, tickets[item], score, is_made, price, reviewer, label)


def _episodes(
    reviews: Reviews, is_seen: np.ndarray, policy: Policy, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Pile, np.ndarray]:
    """Each episode's item and weight, their answers, and the random number that draws each one's first."""
    items = len(is_seen)
    if policy.most == 1 and not policy.choose:  # one for each answer, so the mean over people is exact
        item = np.r_[reviews.item, np.flatnonzero(~is_seen)]
        weight = np.r_[reviews.weight / reviews.totals(items)[reviews.item], np.ones(len(item) - len(reviews))]
        own = replace(reviews, item=np.arange(len(reviews)), weight=np.ones(len(reviews)))
        return item, weight, Pile(own, len(item)), np.full(len(item), 0.5)
    orders = 1 if policy.choose else int(np.clip(EPISODES // items, 1, MAX_ORDERS))
    item = np.repeat(np.arange(items), orders)
    uniform = ((np.arange(orders) + rng.random((items, 1))) / orders).ravel()
    return item, np.full(len(item), 1 / orders), Pile(reviews.of_items(item), len(item)), uniform


def _availability(pile: Pile, active: np.ndarray, names: list[str]) -> tuple[np.ndarray, Available]:
    """Whoever saw an item, and has not been asked about it yet."""
    entries, episode, reviewer = pile.waiting(active)
    named = reviewer != ANONYMOUS
    return entries[named], Available(np.searchsorted(active, episode[named]), reviewer[named], names)
