"""Numbers, dates and categories with gaps, as one standardised vector per item."""

import re
from bisect import bisect_left
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from scipy.special import bdtrc
from torch import Tensor

from datamodules.columns import as_quantity, category_counts
from datamodules.errors import InputError
from datamodules.files.storage import digest
from datamodules.files.table import Table
from datamodules.files.values import Style, numbers
from datamodules.items import Schema
from datamodules.labels import keys_of

MAX_CATEGORIES = 100
"""A column's rarer values share one slot with the values that training never saw."""
MAX_DEVIATIONS = 1e4
MIN_ROWS_TO_TELL, FAR_ABOVE = 20, 0.3
"""A file is unlike training if it is this long, and this much more of a column is empty or unseen."""


_RESAVED = re.compile(r"^(-?\d+\.\d*[1-9])0+$|^(.+) 00:00:00$")
"""A spreadsheet may have dropped a code's last zero, or added a time to a date."""


@dataclass
class Vectors:
    """Categories stay as indices until a batch is drawn, so memory does not grow with their number."""

    dense: np.ndarray
    hot: np.ndarray
    width: int
    unknown: dict[str, int] = field(default_factory=dict)
    """How many cells of each column were empty, or a category that training never saw."""

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        batch = np.zeros((len(rows), self.width), np.float32)
        batch[:, : self.dense.shape[1]] = self.dense.take(rows, 0)
        batch.put(self.hot.take(rows, 0) + self.width * np.arange(len(rows))[:, None], 1)
        return torch.from_numpy(batch)


@dataclass
class FeaturePreprocessor:
    """A gap in a number becomes the mean and, if training saw gaps in that column, sets a flag."""

    scales: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Mean and standard deviation of each numeric column."""
    flagged: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    styles: dict[str, Style] = field(default_factory=dict)
    unknown_shares: dict[str, float] = field(default_factory=dict)
    rules: int = 2
    """Under 1, dates, amounts with units, and yes and no are categories."""
    chunk_rows = 32_768
    max_categories = MAX_CATEGORIES

    def fit(self, table: Table, schema: Schema) -> None:
        self.scales, self.flagged, self.categories, self.styles, self.unknown_shares = {}, [], {}, {}, {}
        named = set(schema.categorical)
        for column in schema.features:
            parsed = None if column in named else as_quantity(table, column, self.rules)
            if parsed is None:
                kept = category_counts(table, column, column in named)[: self.max_categories]
                self.categories[column] = sorted(kept.index)
                # Values that were seen once tell how many new cells should hold one that was never seen.
                self.unknown_shares[column] = 1 - float(kept[(kept > 1) & (kept.index != "")].sum()) / len(table)
                continue
            known = parsed.values[~np.isnan(parsed.values)]
            varies = len(known) and known.min() < known.max()
            self.scales[column] = (float(known.mean()), float(known.std())) if varies else (0.0, 0.0)
            self.styles[column], self.unknown_shares[column] = parsed.style, 1 - len(known) / len(table)
            if len(known) < len(table):
                self.flagged.append(column)

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Vectors:
        dense, unknown = np.zeros((len(table), len(self.scales) + len(self.flagged)), np.float32), {}
        flag_at = {column: len(self.scales) + index for index, column in enumerate(self.flagged)}
        for index, (column, (mean, deviation)) in enumerate(self.scales.items()):
            values = numbers(table, column, self.styles.get(column, Style()))
            unknown[column] = int(np.count_nonzero(is_gap := np.isnan(values)))
            if deviation:
                dense[:, index] = np.where(is_gap, 0, (values - mean) / deviation).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
            if column in flag_at:
                dense[:, flag_at[column]] = is_gap
        hot = np.empty((len(table), len(self.categories)), np.int32)
        width = dense.shape[1]
        for index, (column, known) in enumerate(self.categories.items()):
            codes, keys = keys_of(table, column)
            slot = _slots(keys, known)
            hot[:, index] = width + 1 + slot[codes]
            unknown[column] = int(((slot < 0) | (keys == ""))[codes].sum())
            width += 1 + len(known)
        return Vectors(dense, hot, width, unknown)

    def check_like_training(self, unknown: dict[str, int], rows: int, path: Path) -> None:
        """Refuse a file in which far more of a column is empty or unseen than chance and training's share allow."""
        for column, usual in self.unknown_shares.items() if rows >= MIN_ROWS_TO_TELL else ():
            count = unknown.get(column, 0)
            if count / rows > usual + min(FAR_ABOVE, (1 - usual) / 2) and bdtrc(count - 1, rows, usual) < 1e-6:
                what = "empty" if column in self.scales else "empty or were never seen in training"
                raise InputError(
                    f"{path}, column {column!r}: {count:,} of {rows:,} values are {what}, against {usual:.0%} in "
                    "training. Mend the column, or train without it."
                )

    def fingerprint(self, table: Table, schema: Schema) -> str:
        return digest(repr(self), pd.util.hash_pandas_object(table.frame, index=False).to_numpy().tobytes())

    def save(self, folder: Path) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        loaded = cls(**settings)
        loaded.styles = {name: Style(*style) for name, style in loaded.styles.items()}
        return loaded


class _EveryCategory(FeaturePreprocessor):
    max_categories = 100_000


@dataclass
class SparseFeatures:
    """The same vectors for a linear model, which has room for every category."""

    vectors: FeaturePreprocessor = field(default_factory=_EveryCategory)
    first_variance = 0.3

    def fit_transform(self, table: Table, schema: Schema, target: csr_array) -> csr_array:
        self.vectors.fit(table, schema)
        return self(table, schema)

    def __call__(self, table: Table, schema: Schema) -> csr_array:
        vectors = self.vectors(table, schema)
        (rows, dense), hot = vectors.dense.shape, vectors.hot
        values = np.concatenate([vectors.dense, np.ones(hot.shape, np.float32)], 1)
        columns = np.concatenate([np.broadcast_to(np.arange(dense, dtype=hot.dtype), (rows, dense)), hot], 1)
        is_set = values != 0
        return csr_array((values[is_set], columns[is_set], np.append(0, is_set.sum(1).cumsum())), (rows, vectors.width))

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return asdict(self.vectors), {}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(FeaturePreprocessor.load(Path(), settings))


def _slots(keys: np.ndarray, known: list[str]) -> np.ndarray:
    """Each key's position among the sorted `known`, or -1."""

    def slot_of(key: str) -> int:
        slot = bisect_left(known, key)
        return slot if known[slot : slot + 1] == [key] else -1

    return np.array(
        [slot if (slot := slot_of(key)) >= 0 else slot_of(_RESAVED.sub(r"\1\2", key)) for key in keys], np.int64
    )
