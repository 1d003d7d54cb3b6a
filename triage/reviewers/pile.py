"""Recorded answers, handed over one at a time and never twice."""

from dataclasses import replace

import numpy as np

from datamodules.reviews import Reviews


class Pile:
    def __init__(self, reviews: Reviews, items: int) -> None:
        self._reviews, self._items, self._left = reviews, items, reviews.weight.copy()

    def draw(self, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """An entry at random for each of `rows` that has any left. `uniform` holds a number from 0 to 1 for each."""
        totals = np.bincount(self._reviews.item, self._left, self._items)
        at = totals.cumsum()[rows] - totals[rows] * uniform.clip(1e-6, 1 - 1e-6)
        return np.searchsorted(self._left.cumsum(), at[totals[rows] > 0])

    def waiting(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The entries of `rows` that are left, with their item and reviewer but not their answer."""
        entries = np.flatnonzero(np.isin(self._reviews.item, rows, kind="table") & (self._left > 0))
        return entries, self._reviews.item[entries], self._reviews.reviewer[entries]

    def hand_over(self, entries: np.ndarray) -> Reviews:
        self._left[entries] = (self._left[entries] - 1).clip(0)
        return replace(self._reviews.where(entries), weight=np.ones(len(entries)))
