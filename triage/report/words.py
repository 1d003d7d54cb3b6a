"""Figures as words, for the console and the reports alike."""

import math
from collections.abc import Mapping
from typing import Any

DISAGREEMENT_NOTE = (
    "The log has no truth column, so these figures are disagreement with the reviewers, and not error. "
    "Where the system defers, it agrees with them by definition."
)


def measures_of(metrics: Mapping[str, Any]) -> list[str]:
    """What there is to show of a run. The last is what it is judged by."""
    test = metrics["test"]
    if metrics["measure"] == "disagreement":
        return ["disagreement"]
    is_same = all(test[f"{who}_cost_low"] == test[f"{who}_error_low"] for who in ("human", "model", "system"))
    return ["error"] if is_same else ["error", "cost"]


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:#.3g}" if 0 < abs(value) < 99.9 else f"{value:,.0f}"


def span(figures: Mapping[str, float | None], name: str) -> str:
    low, high = figures[f"{name}_low"], figures[f"{name}_high"]
    return f"{number(low)} to {number(high)}" if is_known(high) else f"{number(low)} or more"


def estimate(figures: Mapping[str, float | None], name: str) -> str:
    """A figure with its interval, or the interval alone where the data cannot give the figure."""
    return f"{number(figures[name])} ({span(figures, name)})" if is_known(figures[name]) else span(figures, name)


def is_known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def unseen_note(figures: Mapping[str, float], unrepresented: float) -> str | None:
    if unrepresented:
        return (
            f"The log says nothing of {unrepresented:.0%} of its items, since none like them has a label. The "
            "intervals allow for all of those being right, or wrong, and a threshold that is set on this log may not "
            "keep its budget. Decide with --audit to see them."
        )
    unknown = [who for who in ("human", "threshold", "system") if not is_known(figures.get(f"{who}_error", 0))]
    if not unknown:
        return None
    return (
        f"No person's answer is recorded for some test items, among them {figures['deferred_unseen']:,} that the "
        f"system defers. So the data cannot give the error of the {' or the '.join(unknown)}: the interval allows "
        "for every such answer being right, or wrong. Have a random sample of those items reviewed to narrow it."
    )
