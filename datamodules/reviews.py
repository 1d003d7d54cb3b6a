"""What people answered, as one long list, and the truth beside it. Every figure about them derives from these."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

ANONYMOUS = -1
ABSTAINED = -1
"""The answer "cannot tell". As an index it picks a last column, after the classes'."""
_COLUMNS = ("item", "reviewer", "answer", "weight")


@dataclass(frozen=True)
class Reviews:
    """R answers, sorted by item. Equal anonymous answers to an item may be one entry with a weight."""

    item: np.ndarray
    reviewer: np.ndarray
    """A position in `names`, or ANONYMOUS."""
    answer: np.ndarray
    """A class index or ABSTAINED; in regression, a value."""
    weight: np.ndarray
    """A number of votes, or a share of them."""
    names: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, item: Any, answer: Any, reviewer: Any = None, weight: Any = None) -> Self:
        """In one order whatever the layout that they came in. `reviewer` holds names; an empty one is anonymous."""
        item, answer = np.asarray(item, np.int64), np.asarray(answer)
        code, names = np.full(len(item), ANONYMOUS), []
        if reviewer is not None:
            named = pd.Series(reviewer, dtype="str")
            code, distinct = pd.factorize(named.mask(named == ""), sort=True)
            names = distinct.tolist()
        order = np.lexsort((answer, item * (len(names) + 1) + code))
        weight = np.ones(len(item)) if weight is None else np.asarray(weight, float)
        return cls(item[order], code[order], answer[order], weight[order], names)

    def __len__(self) -> int:
        return len(self.item)

    @property
    def are_counted(self) -> bool:
        """Whether each weight is a number of people, and not a share."""
        return not (self.weight % 1).any()

    @classmethod
    def none(cls) -> Self:
        return cls.of([], np.zeros(0, np.int64))

    def joined(self, other: "Reviews") -> Self:
        """With more answers by the same `names`."""
        columns: dict[str, Any] = {name: np.r_[getattr(self, name), getattr(other, name)] for name in _COLUMNS}
        both = replace(self, **columns)
        return both.where(np.lexsort((both.answer, both.reviewer, both.item)))

    def where(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[chosen] for name in _COLUMNS})

    def of_items(self, rows: np.ndarray) -> Self:
        """Those of the given items, renumbered by position in `rows`."""
        starts = np.searchsorted(self.item, rows)
        counts = np.searchsorted(self.item, rows, "right") - starts
        item = np.repeat(np.arange(len(rows)), counts)
        return replace(self.where(np.arange(len(item)) + (starts - (counts.cumsum() - counts))[item]), item=item)

    def load(self) -> dict[str, int]:
        """How many entries each reviewer has, with the anonymous ones under the empty name."""
        return dict(zip(["", *self.names], np.bincount(self.reviewer + 1).tolist(), strict=False))

    def totals(self, items: int) -> np.ndarray:
        return np.bincount(self.item, self.weight, items)

    def mean(self, values: np.ndarray, items: int) -> np.ndarray:
        """(items,) of a value per answer; NaN where an item has none."""
        totals = self.totals(items)
        return np.bincount(self.item, self.weight * values, items) / np.where(totals > 0, totals, np.nan)

    def votes(self, items: int, classes: int) -> csr_array:
        """(items, classes) each class's share of the answers that name one."""
        named = self.where(self.answer != ABSTAINED)
        shares = named.weight / named.totals(items)[named.item]
        return csr_array((shares, (named.item, named.answer)), (items, classes))


@dataclass(frozen=True)
class Outcomes:
    """What turned out to be so of n items."""

    truth: np.ndarray
    """(n, K) 1 for the true class, or shared between tied ones; in regression, (n, 1) values."""
    reviews: Reviews
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    """(n,) items with the same number are not independent."""
    weights: np.ndarray | None = None
    """(n,) how many items each stands for. Figures follow them; a router is fitted on items without any."""
    unrepresented: float = 0.0
    """The share of all items that none of these stands for. They were not deferred, and may have cost anything."""

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: np.ndarray) -> "Outcomes":
        ids, groups, weights = (
            None if values is None else values[rows] for values in (self.ids, self.groups, self.weights)
        )
        return Outcomes(self.truth[rows], self.reviews.of_items(rows), ids, groups, weights, self.unrepresented)

    def mean(self, values: np.ndarray) -> float:
        """Over all items, with 0 for those that are not represented."""
        return float(np.average(values, weights=self.weights)) * (1 - self.unrepresented)
