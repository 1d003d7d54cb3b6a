"""Columns that hold someone's own model's class probabilities."""

from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.files.values import numbers
from datamodules.labels import classes_of_columns

ROUNDING = 0.005
"""How far a probability may be off, as when it is written with two digits."""


def name_classes(columns: list[str], classes: list[str], path: Path) -> tuple[list[str], list[str]]:
    """The classes, with any that only the model knows, and their columns in the same order."""
    if not classes:
        raise InputError("--data.probabilities needs classes, and the labels are quantities.")
    column_of = dict(zip(classes_of_columns(columns, classes), columns, strict=True))
    if missing := [name for name in classes if name not in column_of]:
        raise InputError(
            f"{path}: no column of --data.probabilities names the class {missing[0]!r}. "
            f"They are {', '.join(columns[:20])}."
        )
    prefix = column_of[classes[0]][: -len(classes[0])]
    others = {column.removeprefix(prefix): column for name, column in column_of.items() if name not in classes}
    return [*classes, *others], [*(column_of[name] for name in classes), *others.values()]


def read_probabilities(table: Table, columns: list[str]) -> np.ndarray:
    """(n, K)"""
    values = np.column_stack([numbers(table, column) for column in columns])
    for column, p in zip(columns, values.T, strict=True):
        table.reject(~((p >= 0) & (p <= 1 + 1e-6)), column, "is not a probability from 0 to 1.")
    if len(off := np.flatnonzero(~sums_to_one(values))):
        row, total = table.frame.index[off[0]], values[off[0]].sum()
        raise InputError(f"{table.path}, row {row}: its probabilities sum to {total:.4g}, not 1.")
    return values / values.sum(1, keepdims=True)


def sums_to_one(probabilities: np.ndarray) -> np.ndarray:
    return np.abs(probabilities.sum(1) - 1) <= ROUNDING * min(probabilities.shape[1], 10) + 1e-9
