"""What a replay shows, with 95% intervals. A figure that needs an answer which nobody gave is NaN, and has bounds."""

from dataclasses import dataclass

import numpy as np

from datamodules.reviews import Outcomes
from triage.decision.bounds import design_effect, interval, residuals
from triage.decision.costs import Costs
from triage.decision.replay import Replay


@dataclass(frozen=True)
class Losses:
    """(n,) the least and the most that each item lost. They differ where nobody's answer was recorded."""

    least: np.ndarray
    most: np.ndarray
    top: float
    worst: float
    """What any item could lose. In regression that has no bound."""

    @classmethod
    def of(cls, known: np.ndarray, truth: np.ndarray, costs: Costs, prices: np.ndarray | float = 0.0) -> "Losses":
        """From (n,) losses with NaN for those not known."""
        least, most, is_open = known.copy(), known.copy(), np.isnan(known)
        least[is_open], most[is_open] = costs.extremes(truth[is_open])
        top = costs.matrix.max(initial=0) + np.max(prices)
        return cls(least + prices, most + prices, top, top if costs.classes else np.inf)

    @property
    def values(self) -> np.ndarray:
        return np.where(self.least == self.most, self.least, np.nan)

    def take(self, rows: np.ndarray) -> "Losses":
        return Losses(self.least[rows], self.most[rows], self.top, self.worst)

    def figures(self, name: str, outcomes: Outcomes) -> dict[str, float]:
        low, high = interval(self.least, self.most, self.top, outcomes.groups, outcomes.weights)
        if rest := outcomes.unrepresented:
            return {
                name: np.nan,
                f"{name}_low": low * (1 - rest),
                f"{name}_high": high * (1 - rest) + rest * self.worst,
            }
        return {name: outcomes.mean(self.values), f"{name}_low": low, f"{name}_high": high}


@dataclass(frozen=True)
class Performance:
    """Of one way to decide, item by item."""

    error: Losses
    cost: Losses
    reviews: np.ndarray
    deferred: np.ndarray

    @classmethod
    def of(cls, replay: Replay, made: np.ndarray, outcomes: Outcomes, costs: Costs) -> "Performance":
        """`made` is (E, M): which of the replay's reviews took place."""
        count = made.sum(1)

        def losses(measure: Costs, prices: np.ndarray | float) -> Losses:
            last = np.take_along_axis(replay.costs_by_step(outcomes.truth, measure), count[:, None], 1)[:, 0]
            return Losses.of(replay.per_item(last), outcomes.truth, measure, prices)

        error, cost = (
            losses(Costs.of_errors(costs.classes), 0.0),
            losses(costs, replay.per_item((replay.price * made).sum(1))),
        )
        return cls(error, cost, replay.per_item(count), replay.per_item(count > 0))

    @classmethod
    def of_human(cls, outcomes: Outcomes, costs: Costs) -> "Performance":
        """One of each item's answers at random."""
        reviews, truth, everything = outcomes.reviews, outcomes.truth, np.ones(len(outcomes))
        error, cost = (
            Losses.of(
                reviews.mean(measure.incurred(truth[reviews.item], reviews.answer), len(truth)),
                truth,
                measure,
                measure.review,
            )
            for measure in (Costs.of_errors(costs.classes), costs)
        )
        return cls(error, cost, everything, everything)

    def take(self, rows: np.ndarray) -> "Performance":
        return Performance(self.error.take(rows), self.cost.take(rows), self.reviews[rows], self.deferred[rows])

    def figures(self, name: str, outcomes: Outcomes) -> dict[str, float]:
        return self.error.figures(f"{name}_error", outcomes) | self.cost.figures(f"{name}_cost", outcomes)


def summary(performances: dict[str, Performance], outcomes: Outcomes) -> dict[str, float]:
    """The figures of `metrics.json`, for the `system` and what it is set beside."""
    system = performances["system"]
    figures = {key: value for name, each in performances.items() for key, value in each.figures(name, outcomes).items()}
    if "threshold" in performances:
        figures["threshold_reviews"] = outcomes.mean(performances["threshold"].reviews)
    spread = residuals(system.error.values, outcomes.weights)
    variance = spread.var() * design_effect(np.nan_to_num(spread), outcomes.groups)
    return figures | {
        "system_error_se": float(np.sqrt(variance / max(len(spread) - 1, 1))),
        "deferral_rate": outcomes.mean(system.deferred),
        "reviews_per_item": outcomes.mean(system.reviews),
        "deferred_unseen": int(np.isnan(system.error.values).sum()),
    }
