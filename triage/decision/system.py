"""A router, costs, a policy and a threshold: all that turns predictions into decisions."""

from dataclasses import dataclass, field, replace

import numpy as np

from datamodules.errors import InputError
from datamodules.reviews import Outcomes, Reviews
from triage.decision import audit
from triage.decision.costs import Costs
from triage.decision.figures import Performance, summary
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.replay import Replay, replay
from triage.decision.router import ClassRouter, Router
from triage.decision.rule import NEVER, Threshold, lottery
from triage.decision.turn import Available, Room, Turn, take_turn


@dataclass(frozen=True)
class Level:
    """A threshold, the least budget that it keeps, and the share of the held-out items above it."""

    threshold: Threshold
    budget: float
    deferred: float


@dataclass(frozen=True)
class System:
    """`HeldOut.calibrate` makes one."""

    router: Router
    costs: Costs
    policy: Policy
    threshold: Threshold
    baseline: Threshold | None = None
    """On the model's own doubt, under the same budget. The system is shown beside it."""
    items: int = 0
    deferred: int = 0
    """How many of so many held-out items were above the threshold, counted as if they were independent."""
    seed: int = 0
    levels: list[Level] = field(default_factory=list)
    """From `threshold` to one that defers nothing."""
    audit: float = 0.0
    """The share of the other items that people see too."""

    @property
    def can_choose(self) -> bool:
        return self.policy.choose or (isinstance(self.router, ClassRouter) and len(self.router.reviewers.names) > 1)

    def auditing(self, share: float) -> "System":
        """With an audit, and the most lenient threshold that leaves room for it in the budget."""
        budget, most = self.policy.budget, self.policy.most
        if not 0 < share <= min(budget, 1):
            raise InputError(f"--audit is {share:g}, but it must be above 0 and fit in the budget of {budget:g}.")
        if not self.levels:
            raise InputError(
                "A model of version 0.1 cannot make room for an audit. Run `triage calibrate` on it first."
            )
        level = next(each for each in self.levels if each.budget + share * (1 - each.budget / most) <= budget + 1e-9)
        return replace(self, threshold=level.threshold, deferred=round(self.items * level.deferred), audit=share)

    def decide(
        self,
        predictions: Predictions,
        ids: np.ndarray | None = None,
        answers: Reviews | None = None,
        available: Available | None = None,
        limit: int | None = None,
        room: Room | None = None,
    ) -> Turn:
        """The best label so far for each item, and whom to ask next.

        Args:
            limit: The most items to defer.
            room: What the team has left, if these items are part of a longer stream.
        """
        answers = Reviews.none() if answers is None else answers
        tickets = lottery(ids, len(predictions), self.seed)

        def take(answers: Reviews, room: Room) -> Turn:
            return take_turn(
                self.router, self.costs, self.policy, self.threshold, predictions, answers, tickets, available, room
            )

        def room_after(load: dict[str, int]) -> Room:
            return (room or Room.left(self.policy, len(predictions), load)).capped(limit)

        if not self.audit:
            return take(answers, room_after(answers.load()))
        drawn = audit.draw(self.audit, predictions, ids, self.seed)
        audited = audit.Audit(take, self.costs, self.policy, available, self.audit, drawn, room is not None)
        return audited.turn(answers, room_after(answers.load()), room_after({}))

    def replay(self, predictions: Predictions, outcomes: Outcomes) -> Replay:
        return replay(self.router, self.costs, self.policy, predictions, outcomes, self.seed, self.threshold)

    def performances(
        self, predictions: Predictions, outcomes: Outcomes, costs: Costs | None = None
    ) -> dict[str, Performance]:
        """Of the `system`, the `model` alone, the `human` alone and the confidence `threshold`.

        Other `costs` change what the decisions cost, and not the decisions.
        """
        measure = costs or self.costs

        def of(system: System) -> Performance:
            played = system.replay(predictions, outcomes)
            if measure.review != self.costs.review:
                played = replace(played, price=np.full_like(played.price, measure.review))
            return Performance.of(played, played.is_made, outcomes, measure)

        found = {
            "system": of(self),
            "model": of(replace(self, policy=Policy(0, by_confidence=True), threshold=Threshold.at(NEVER))),
        }
        found["human"] = Performance.of_human(outcomes, measure)
        if self.baseline:
            found["threshold"] = of(replace(self, policy=confidence_policy(self.policy), threshold=self.baseline))
        return found

    def evaluate(self, predictions: Predictions, outcomes: Outcomes) -> dict[str, float]:
        return summary(self.performances(predictions, outcomes), outcomes)

    def has_drifted(self, items: int, deferred: int, significance: float = 0.01) -> bool:
        """Whether new items are above the threshold at another rate than held-out ones were, by Fisher's exact test."""
        from scipy.stats import fisher_exact

        table = [[self.deferred, self.items - self.deferred], [deferred, items - deferred]]
        return bool(fisher_exact(table).pvalue < significance)


def confidence_policy(policy: Policy) -> Policy:
    return Policy(min(policy.budget, 1), by_confidence=True)
