"""What kind of feature a column is."""

from dataclasses import replace

import numpy as np
import pandas as pd

from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.files.values import BOOLEAN, DATE, Parsed, holds_dates, parse_dates, parse_numbers
from datamodules.labels import keys_of

TYPED_ROWS = 5000


def as_quantity(table: Table, column: str, rules: int = 2) -> Parsed | None:
    """None for a column of categories. Under the `rules` of format 1, all but plain numbers are."""
    parsed = parse_dates(table, column) if holds_dates(table, column) else parse_numbers(table, column)
    unit = parsed.style.unit
    is_plain = not unit or (unit == BOOLEAN and table.text(column).str.contains("0|1").any())
    if not parsed.is_mostly_read or (rules == 1 and not is_plain):
        return None
    like = DATE if unit == DATE else "finite number" if is_plain else f"number in {unit}"
    problem = f"is not a {like}, like the rest. If the column holds categories, list it in --data.categorical."
    table.reject(parsed.unreadable, column, problem)
    return parsed


def category_counts(table: Table, column: str, is_named: bool) -> pd.Series:
    """The commonest first."""
    codes, keys = keys_of(table, column)
    counts = pd.Series(np.bincount(codes), keys).sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) > max(20, len(table) / 2) and not is_named:
        raise InputError(
            f"{table.path}, column {column!r}: most values differ, such as {counts.index[0][:40]!r}, so it is no use "
            "as a category. Pass it as --data.id or --data.text, write it as plain numbers, or list it in "
            "--data.ignore."
        )
    return counts


def check_feature(table: Table, column: str, is_named_category: bool) -> None:
    if is_named_category or as_quantity(table, column) is None:
        category_counts(table, column, is_named_category)


def column_type(table: Table, column: str) -> str:
    """In words, from its first rows."""
    table = table.select([column]).take(slice(TYPED_ROWS))
    cells = table.text(column)
    if (cells == "").all():
        return "empty"
    if holds_dates(table, column):
        return DATE
    parsed = parse_numbers(replace(table, decimal=table.decimal or table.usual_decimal or "."), column)
    if parsed.is_mostly_read:
        return parsed.style.unit if parsed.style.unit == BOOLEAN else f"number {parsed.style.unit}".strip()
    return (
        "list"
        if cells.str.startswith("[").any()
        else "text"
        if cells.nunique() > max(20, len(cells) / 2)
        else "category"
    )
