"""Cells that a spreadsheet would run as formulas are written with a mark in front."""

from dataclasses import replace

import pandas as pd

from datamodules.files.table import Table

# `@name`, `-7` and `+44 20` call nothing, and stay as they are so that ids still join.
_FORMULA = r"\s*(?:=.|@.*[(|!]|[+-].*[^\d\s.,-])"


def defuse(column: pd.Series) -> pd.Series:
    text = column.astype("str")
    return text.mask(text.str.contains(f"(?s)^{_FORMULA}"), "'" + text)


def restored(table: Table) -> Table:
    """Without the marks."""
    frame = table.frame.copy(deep=False)
    for position in (at for at, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.StringDtype)):
        frame.isetitem(position, frame.iloc[:, position].str.replace(f"(?s)^'({_FORMULA})", r"\1", regex=True))
    return replace(table, frame=frame)
