"""Confidence bounds on a mean of bounded values.

All are Gaffke's bound (2005): a quantile of the mean under Dirichlet weights on the values and on one more, the most
extreme that could have been seen. For values of 0 and 1 it is Clopper and Pearson's. The quantile is taken from the
beta distribution with the same range and moments, which is exact where there are two distinct values.
"""

from bisect import bisect_left

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

CONFIDENCE = 0.95
BUDGET_STEPS = 1000


def upper_bound(
    values: np.ndarray,
    top: float,
    confidence: float = CONFIDENCE,
    inflation: float = 1.0,
    weights: np.ndarray | None = None,
) -> float:
    """For the mean of independent values that cannot exceed `top`. `inflation` multiplies their variance.

    With `weights`, the value that was not seen is as heavy as any.
    """
    points = np.append(values, top)
    low, span = points.min(), np.ptp(points)
    if not span:
        return top
    shares = np.ones(len(points)) if weights is None else np.append(weights, weights.max())
    scaled, shares = (points - low) / span, shares / shares.sum()
    mean = shares @ scaled
    variance = inflation * np.square(shares * (scaled - mean)).sum() * len(points) / (len(points) + 1)
    size = max(mean * (1 - mean) / variance - 1, 1e-3)
    return float(low + span * betaincinv(mean * size, (1 - mean) * size, confidence))


def keeps_budget(reviews: np.ndarray, groups: np.ndarray | None, budget: float, most: int) -> bool:
    """Whether new items like these get at most `budget` reviews each on average, with CONFIDENCE.

    It allows for a group that has not been seen, is as large as any, and has every item reviewed `most` times.
    """
    if groups is None:
        return upper_bound(reviews, most) <= budget
    sizes = np.bincount(groups)
    excess = np.bincount(groups, reviews - budget)[sizes > 0]
    return upper_bound(excess, (most - budget) * sizes.max()) <= 0


def least_budget(reviews: np.ndarray, groups: np.ndarray | None, most: int) -> float:
    """The least that these reviews keep."""
    if groups is None:
        return upper_bound(reviews, most)
    budgets = np.linspace(0, most, BUDGET_STEPS + 1)
    return float(
        budgets[bisect_left(budgets[:-1], True, key=lambda budget: keeps_budget(reviews, groups, budget, most))]
    )


def units_needed(budget: float, most: int = 1) -> int:
    """The fewest independent items, or groups, with which anything can be deferred."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log1p(-budget / most))) if 0 < budget < most else 0


def design_effect(values: np.ndarray, groups: np.ndarray | None) -> float:
    """How many times the mean's variance exceeds that of independent items."""
    if groups is None or not values.var() or (count := len(np.unique(groups))) < 2:
        return 1.0
    totals = np.bincount(groups, values - values.mean())
    return max(1.0, float(totals @ totals / len(values) / values.var()) * count / (count - 1))


def residuals(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Their mean varies as the weighted mean of the values does."""
    return values if weights is None else weights / weights.mean() * (values - np.average(values, weights=weights))


def mean_bound(
    values: np.ndarray, extreme: float, groups: np.ndarray | None, confidence: float, weights: np.ndarray | None = None
) -> float:
    """The upper bound if `extreme` is the highest possible value, and the lower if it is the lowest."""
    inflation = design_effect(residuals(values, weights), groups)
    if groups is not None:  # the variance itself is known only as well as the groups tell it
        inflation *= (stdtrit(max(len(np.unique(groups)) - 1, 1), confidence) / ndtri(confidence)) ** 2
    sign = 1 if extreme > values.mean() or (extreme == values.mean() and extreme > 0) else -1
    return sign * upper_bound(sign * values, sign * extreme, confidence, inflation, weights)


def interval(
    least: np.ndarray, most: np.ndarray, top: float, groups: np.ndarray | None, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """For the mean of values from 0 to `top`, each known to lie between its `least` and its `most`."""
    each_side = (1 + CONFIDENCE) / 2
    high = mean_bound(most, max(top, most.max()), groups, each_side, weights) if np.isfinite(most).all() else np.inf
    return max(0.0, mean_bound(least, 0.0, groups, each_side, weights)), high
