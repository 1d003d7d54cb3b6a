"""The threshold rule (Okati, De and Gomez-Rodriguez, 2021). Every deferral in the project is decided here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

NEVER = float(np.finfo(np.float32).max)
ALWAYS = -NEVER


def defer[Scores: Any](scores: Scores, threshold: Any = 0.0, limit: Any = None) -> Scores:
    """Which items go to the human: those that score above `threshold` and, of these, the `limit` highest.

    Training passes a mini-batch's tensor of loss differences with `limit=allowance(budget, n)`. Prediction passes an
    array and a calibrated threshold alone, so that no item's fate depends on another's. Nothing here waits for a GPU.

    Args:
        scores: (n,) higher means that the human helps more. Of equal scores, the earlier is deferred first.
        threshold: One for all, or one for each. Scores equal to it stay with the model.
        limit: The most items to defer.

    >>> defer(np.array([0.3, -0.1, 0.5, 0.2]), limit=2)
    array([ True, False,  True, False])
    """
    above = scores > threshold
    if limit is None:
        return above
    ranked = scores.clip(ALWAYS) * above + ALWAYS * ~above
    return above & ((-ranked).argsort(stable=True).argsort() < limit)


def allowance(budget: float, items: Any) -> Any:
    """⌊budget · items⌋, in integers, because 0.29 * 100 is below 29 in floating point."""
    return round(budget * 10**9) * items // 10**9


@dataclass(frozen=True)
class Threshold:
    """Scores above `high` are deferred. Those between `low` and `high` are tied, and `share` of them is."""

    low: float
    high: float
    share: float = 0.0

    @classmethod
    def at(cls, level: float) -> "Threshold":
        return cls(level, level)

    def defers(self, scores: np.ndarray, tickets: np.ndarray, limit: int | None = None) -> np.ndarray:
        """`tickets` are from `lottery`."""
        return defer(scores, np.where(tickets < self.share, self.low, self.high), limit)

    def stricter(self, other: "Threshold") -> "Threshold":
        return max(self, other, key=lambda threshold: (threshold.low, threshold.high, -threshold.share))


def lottery(ids: np.ndarray | None, items: int, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each item: always the same for an id, and by chance without ids."""
    if ids is None:
        return np.random.default_rng().random(items)
    return pd.util.hash_array(np.asarray(ids, object), hash_key=f"{seed:016d}", categorize=False) / 2.0**64
