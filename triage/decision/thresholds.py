"""From a replay of held-out items to the threshold that keeps a budget, or an error, on new ones."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from triage.decision.bounds import keeps_budget
from triage.decision.replay import Replay
from triage.decision.rule import ALWAYS, NEVER, Threshold

TIE = 2e-6
"""Scores this close, relative to the large ones, are one score: rounding parts them differently in each batch."""
TIE_MARGIN = 50
SHARES = 1000
TARGET_STEPS = 200
NEGLIGIBLE = 0.003
"""Reviews are not spent to save less than this share of the cost that remains."""


class Thresholds:
    """Every threshold that a replay can tell apart, from the strictest to the most lenient.

    Args:
        gains: (E, M) what each review saved, less its price; NaN if that is not known.
        unaided: (E,) the cost without any review.
    """

    def __init__(self, replay: Replay, gains: np.ndarray | float = 0.0, unaided: np.ndarray | float = 0.0) -> None:
        self._unaided = unaided * replay.weight
        self.replay, self.gains = replay, np.nan_to_num(gains) * replay.weight[:, None]
        scores = np.unique(replay.score[np.isfinite(replay.score)])[::-1]
        self._tie = TIE * float(np.quantile(np.abs(scores), 0.95))
        starts = np.r_[0, np.flatnonzero(-np.diff(scores) > self._tie) + 1]
        self._highest, self._lowest = scores[starts], scores[np.r_[starts[1:], len(scores)] - 1]
        self._level = np.searchsorted(-self._lowest, -replay.score).clip(max=len(starts) - 1)
        self._size = np.bincount(self._level.ravel(), (replay.weight[:, None] * np.isfinite(replay.score)).ravel())

    def __len__(self) -> int:
        """Of levels of score."""
        return len(self._highest)

    def deferring(self, levels: int, share: float = 0.0) -> Threshold:
        """The one that defers so many of the highest levels, and a share of the next."""
        if levels == len(self):
            return Threshold.at(ALWAYS)
        top, bottom = float(self._highest[levels]), float(self._lowest[levels])
        if not share:  # halfway, so that rounding cannot flip a duplicate of either item
            return Threshold.at(float(self._lowest[levels - 1] + top) / 2 if levels else NEVER)
        above = self._lowest[levels - 1] - top if levels else np.inf
        below = bottom - self._highest[levels + 1] if levels + 1 < len(self) else np.inf
        margin = TIE_MARGIN * self._tie + 1e-12
        return Threshold(bottom - min(below / 2, margin), top + min(above / 2, margin), share)

    def reviews(self, threshold: Threshold) -> float:
        """How many it asks for in all, on average over the lottery."""
        score = self.replay.score
        chance = np.where(score > threshold.high, 1, (score > threshold.low) * threshold.share)
        return float(self.replay.weight @ chance.sum(1))

    def using(self, reviews: float) -> Threshold:
        """The inverse of `reviews`."""
        levels = int(np.searchsorted(self._size.cumsum(), reviews + 1e-6, "right"))
        is_tied = levels < len(self) and self._size[levels] > 1.5
        share = (reviews - self._size[:levels].sum()) / self._size[levels] if is_tied else 0.0
        return self.deferring(levels, float(share) if share > 1 / SHARES else 0.0)

    def within_budget(self, budget: float, groups: np.ndarray | None) -> Threshold:
        """No label plays a part in it."""
        most = self.replay.score.shape[1]
        if budget >= most:
            return Threshold.at(ALWAYS)

        def exceeds(threshold: Threshold) -> bool:
            return not keeps_budget(self.replay.per_item(self.replay.wanted(threshold).sum(1)), groups, budget, most)

        levels = bisect_left(range(len(self) + 1), True, key=lambda levels: exceeds(self.deferring(levels))) - 1
        if not 0 <= levels < len(self) or self._size[levels] < 1.5:
            return self.deferring(max(levels, 0))
        share = bisect_left(range(1, SHARES), True, key=lambda part: exceeds(self.deferring(levels, part / SHARES)))
        return self.deferring(levels, share / SHARES)

    def helpful_levels(self, among: np.ndarray | slice = slice(None)) -> int:
        """How many levels to defer for the highest total gain on the episodes `among`."""
        total = np.bincount(self._level[among].ravel(), self.gains[among].ravel(), len(self)).cumsum()
        enough = total.max() - NEGLIGIBLE * max(self._unaided[among].sum() - total.max(), 0)
        return int((total >= enough).argmax()) + 1 if enough > 0 else 0

    def best(self, allowed: Threshold, among: np.ndarray | slice = slice(None)) -> Threshold:
        """Where deferring stops helping, raised to `allowed`.

        Searching only the thresholds that the budget allows would stop at whichever of them noise favours.
        """
        threshold = self.deferring(self.helpful_levels(among)).stricter(allowed)
        saved = np.bincount(self.replay.item[among], (self.gains * self.replay.wanted(threshold)).sum(1)[among])
        is_harmful = saved.sum() < -2 * np.linalg.norm(saved)  # by two standard errors: what helps is out of reach
        return Threshold.at(NEVER) if is_harmful else threshold

    def strictest(self, start: Threshold, is_enough: Callable[[Threshold], bool]) -> Threshold | None:
        """Tighten `start` step by step while it `is_enough`. Tests in a fixed order share one chance of failing."""
        if not is_enough(found := start):
            return None
        for reviews in np.linspace(self.reviews(start), 0, TARGET_STEPS + 1)[1:]:
            if not is_enough(threshold := self.using(reviews).stricter(start)):
                break
            found = threshold
        return found
