"""Fit a router on held-out items, and judge it by cross-fitting, and set its threshold."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from datamodules.errors import InputError
from datamodules.reviews import Outcomes, Reviews
from triage.decision.bounds import CONFIDENCE, design_effect, least_budget, mean_bound, units_needed
from triage.decision.costs import Costs
from triage.decision.figures import Performance
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions, Routing
from triage.decision.replay import Replay, replay
from triage.decision.router import ClassRouter, Router, fit_router
from triage.decision.rule import NEVER, Threshold
from triage.decision.system import Level, System, confidence_policy
from triage.decision.thresholds import Thresholds
from triage.reviewers.model import MAX_CLASSES_TO_WEIGH

MAX_HELD_OUT = 20_000
"""More would hardly move a network's router or threshold."""
FOLDS, MANY_ITEMS = 5, 10_000
"""With more items than that, two folds lose nothing."""
LEVELS = 32
"""Stricter thresholds that a system keeps, to make room for an audit."""
EXPECTED_SHARE = 0.75
"""Where deferring stops helping is found from this mix of expected savings and realised ones, which are noisy."""


@dataclass
class HeldOut:
    """Items that the model did not train on. Each is scored by a router that was fitted on the other folds.

    Args:
        moves_labels: Whether recalibration may change the likeliest class. It must not for a model that was trained
            to leave some items to people, or it would bend back towards those.
        unscored: Further items, whose predictions cannot be trusted. They tell how reviewers differ.
    """

    predictions: Predictions
    outcomes: Outcomes
    costs: Costs
    moves_labels: bool = True
    unscored: Outcomes | None = None
    seed: int = 0
    _thresholds: dict[tuple[Policy, bool], Thresholds] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def router(self) -> Router:
        return self._fit(np.arange(len(self.outcomes)))

    @property
    def routing(self) -> Routing:
        if self.predictions.score is None:
            return "savings"
        return "items" if self.predictions.by_reviewer is None else "reviewers"

    def calibrate(self, policy: Policy, target_error: float | None = None) -> System:
        """The system that saves most within the budget or, given a target, that reaches it with least review."""
        check_policy(policy, self.costs, self.outcomes.reviews, self.routing)
        if policy.is_plain and isinstance(self.router, ClassRouter) and not self._router_is_supported(policy):
            policy = replace(policy, by_confidence=True)
        threshold = self.threshold(policy)
        if target_error is not None:
            threshold = self._least_review(policy, threshold, target_error)
            played = self.thresholds(policy).replay
            reviews = played.per_item(played.wanted(threshold).sum(1))
            most_needed = mean_bound(reviews, policy.most, self.outcomes.groups, CONFIDENCE) if reviews.any() else 0.0
            policy = replace(policy, budget=min(policy.budget, round(most_needed + 5e-5 * bool(most_needed), 4)))
        return self._system(policy, threshold)

    def tightened(self, system: System) -> System:
        """For a model whose scores have moved a little: the same router, and a threshold no more lenient."""
        self.router = system.router
        allowed = self.thresholds(system.policy).within_budget(system.policy.budget, self.outcomes.groups)
        return self._system(system.policy, system.threshold.stricter(allowed))

    def _system(self, policy: Policy, threshold: Threshold) -> System:
        played = self.thresholds(policy).replay
        deferred = played.per_item(played.wanted(threshold)[:, 0])
        items = len(deferred) / design_effect(deferred, self.outcomes.groups)
        baseline = self.threshold(confidence_policy(policy)) if self.costs.classes else None
        return System(
            self.router,
            self.costs,
            policy,
            threshold,
            baseline,
            round(items),
            round(items * deferred.mean()),
            self.seed,
            self._levels(policy, threshold),
        )

    def sample(self, most: int) -> "HeldOut":
        """These items, or so many of them at random."""
        if len(self.outcomes) <= most:
            return self
        rows = some_rows(len(self.outcomes), most)
        return replace(self, predictions=self.predictions.take(rows), outcomes=self.outcomes.take(rows))

    def performance(self, policy: Policy) -> Performance:
        """On these items, each under a router and a break-even that come from the other folds."""
        thresholds, final = self.thresholds(policy, crossed=True), self.thresholds(policy)
        played = thresholds.replay
        allowed = thresholds.using(final.reviews(final.within_budget(policy.budget, self.outcomes.groups)))
        made = played.is_made.copy()
        for fold in np.unique(self._fold):
            is_own = self._fold[played.item] == fold
            made[is_own] &= played.wanted(thresholds.best(allowed, ~is_own))[is_own]
        return Performance.of(played, made, self.outcomes, self.costs)

    def expected_losses(self, policy: Policy, measure: str = "cost") -> np.ndarray:
        """(n,) to choose by, and never to report: an unrecorded answer counts as the mean of the recorded ones."""
        losses = getattr(self.performance(policy), measure).values
        if (is_open := np.isnan(losses)).any():
            losses[is_open] = np.nanmean(getattr(Performance.of_human(self.outcomes, self.costs), measure).values)
        return losses

    def thresholds(self, policy: Policy, crossed: bool = False) -> Thresholds:
        """Of the final router's scores or, if `crossed`, of each fold's, with what each review gained."""
        policy = replace(policy, budget=0)
        if (policy, crossed) not in self._thresholds:
            folds = self._folds if crossed else [(np.arange(len(self.outcomes)), self.router)]
            parts = [
                replay(router, self.costs, policy, self.predictions.take(rows), self.outcomes.take(rows), self.seed)
                for rows, router in folds
            ]
            played = Replay.joined(parts, [rows for rows, _ in folds])
            self._thresholds[policy, crossed] = self._with_gains(played, policy) if crossed else Thresholds(played)
        return self._thresholds[policy, crossed]

    def _with_gains(self, played: Replay, policy: Policy) -> Thresholds:
        costs = played.costs_by_step(self.outcomes.truth, self.costs)
        gains = -np.diff(costs) - played.price * played.is_made
        if isinstance(self.router, ClassRouter) and not policy.by_confidence:
            expected = np.where(played.is_made, played.score, 0)
            gains = np.where(np.isnan(gains), expected, gains + EXPECTED_SHARE * (expected - gains))
        return Thresholds(played, gains, costs[:, 0])

    def shortfall(self, policy: Policy) -> str | None:
        """What to tell the user if so few groups keep the budget from being used."""
        if self.outcomes.groups is None:
            return None
        groups, needed = len(np.unique(self.outcomes.groups)), units_needed(policy.budget, policy.most)
        if groups >= 5 * needed:
            return None
        effect = "nothing is deferred" if groups < needed else "less than the budget is deferred"
        return (
            f"Only {groups} groups are held out, so {effect}: keeping a budget of {policy.budget:g} on new groups with "
            f"{CONFIDENCE:.0%} confidence takes {needed}, and using most of it takes {5 * needed}."
        )

    @cached_property
    def _fold(self) -> np.ndarray:
        items, groups = len(self.outcomes), self.outcomes.groups
        unit = np.unique(groups, return_inverse=True)[1] if groups is not None and np.ptp(groups) else np.arange(items)
        return np.random.default_rng(self.seed).permutation(unit.max() + 1)[unit] % (FOLDS if items < MANY_ITEMS else 2)

    @cached_property
    def _folds(self) -> list[tuple[np.ndarray, Router]]:
        folds = np.unique(self._fold)
        return [(np.flatnonzero(self._fold == fold), self._fit(np.flatnonzero(self._fold != fold))) for fold in folds]

    def _fit(self, rows: np.ndarray) -> Router:
        return fit_router(
            self.predictions.take(rows), self.outcomes.take(rows), self.costs, self.moves_labels, self.unscored
        )

    def threshold(self, policy: Policy) -> Threshold:
        """The folds say how much review helps. The final router's own scores say where that and the budget lie."""
        crossed, final = self.thresholds(policy, crossed=True), self.thresholds(policy)
        allowed = final.within_budget(policy.budget, self.outcomes.groups)
        best = crossed.best(start := crossed.using(final.reviews(allowed)))
        return allowed if best == start else final.using(crossed.reviews(best)).stricter(allowed)

    def _levels(self, policy: Policy, start: Threshold) -> list[Level]:
        final, levels = self.thresholds(policy), []
        counts = np.linspace(final.reviews(start), 0, LEVELS + 1)[1:-1]
        for threshold in dict.fromkeys([start, *(final.using(count).stricter(start) for count in counts)]):
            wanted = final.replay.wanted(threshold)
            budget = least_budget(final.replay.per_item(wanted.sum(1)), self.outcomes.groups, policy.most)
            levels.append(Level(threshold, budget, float(final.replay.per_item(wanted[:, 0]).mean())))
        return [*levels, Level(Threshold.at(NEVER), 0.0, 0.0)]

    def _router_is_supported(self, policy: Policy) -> bool:
        return bool(self.expected_losses(policy).sum() <= self.expected_losses(confidence_policy(policy)).sum())

    def _least_review(self, policy: Policy, start: Threshold, target: float) -> Threshold:
        thresholds, final = self.thresholds(policy, crossed=True), self.thresholds(policy)
        played, allowed, start = thresholds.replay, start, thresholds.using(final.reviews(start))

        def highest_error(threshold: Threshold) -> float:
            error = Performance.of(played, played.is_made & played.wanted(threshold), self.outcomes, self.costs).error
            if not np.isfinite(error.most).all():
                return np.inf
            return mean_bound(error.most, max(error.top, error.most.max()), self.outcomes.groups, CONFIDENCE)

        found = thresholds.strictest(start, lambda threshold: highest_error(threshold) <= target)
        if found is None:
            raise InputError(
                f"No amount of review keeps the error under {target:g} with {CONFIDENCE:.0%} confidence. The lowest "
                f"that these {len(self.outcomes):,} held-out items can vouch for is {highest_error(start):.3g}."
            )
        return final.using(thresholds.reviews(found)).stricter(allowed)


def some_rows(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def check_policy(policy: Policy, costs: Costs, reviews: Reviews, routing: Routing) -> None:
    """Refuse what the data or the method cannot support. It is cheap, so that it can come before training."""
    if not 0 <= policy.budget <= policy.most:
        raise InputError(
            f"--budget is {policy.budget:g}, but it counts reviews per item, from 0 to {policy.most}. "
            "For more, raise --review.most."
        )
    if policy.team and not policy.choose:
        raise InputError("--review.team goes with --review.choose true.")
    if policy.is_plain:
        return
    option = "--review.combine" if policy.combine else "--review.choose" if policy.choose else "--review.most"
    if not costs.classes:
        raise InputError(f"{option} needs classes, and this is a regression.")
    if routing == "items" or (routing == "reviewers" and policy.weighs_answers):
        raise InputError(
            f"{option} needs the router of the method triage or full_automation. This one ranks items itself."
        )
    if policy.weighs_answers and costs.classes > MAX_CLASSES_TO_WEIGH:
        raise InputError(f"{option} takes at most {MAX_CLASSES_TO_WEIGH} classes, and there are {costs.classes}.")
    if policy.choose and len(reviews.names) < 2:
        raise InputError(
            "--review.choose needs decisions by two or more named reviewers, and these name no more than one."
        )
    if policy.most > 1 and not (reviews.are_counted and np.bincount(reviews.item, reviews.weight).max() > 1):
        raise InputError("--review.most needs items with several counted answers, to learn how people err together.")


def check_size(items: int, policy: Policy) -> None:
    if items < (needed := units_needed(policy.budget, policy.most)):
        raise InputError(
            f"{items} items are held out, but a budget of {policy.budget:g} can only be kept with {CONFIDENCE:.0%} "
            f"confidence from {needed}. Add data or raise the budget."
        )
