"""Numbers and dates as people type them: with gaps, decimal commas, thousands separators, units or as yes and no."""

import re
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

from datamodules.files.table import Table

NOT_AVAILABLE = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
MARKS = ("-", "–", "?")
GAPS = (*NOT_AVAILABLE, *MARKS, "none")
BOOLEANS = {"true": 1, "yes": 1, "y": 1, "t": 1, "1": 1, "false": 0, "no": 0, "n": 0, "f": 0, "0": 0}
BOOLEAN, DATE = "yes or no", "date"
SAMPLE = 200
"""Cells that tell what kind a column is, before all of it is read that way."""

_THOUSANDS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_NUMBER = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?".replace(
        r"\d", "[0-9]"
    )
    for mark, thousands in _THOUSANDS.items()
}
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CAD|AUD"
_MEASURE = "%|°[CF]?|[kmµ]?g|[kcm]?m|m?l|m?s|min|h|lbs?|oz|ft|[kKMGT]B|hours?|days?|months?|years?"
_UNIT = f"^([+-]?)({_CURRENCY})[ \u00a0]?|[ \u00a0\u202f]?({_CURRENCY}|{_MEASURE})$"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-.]\d\d?[-.]\d{4}|\d\d?/\d\d?/\d{2,4}"
    rf"|([a-z]{{3,9}},? )?(\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH}\.? \d\d?,? \d{{2,4}}))([ T,].*)?"
)


class Style(NamedTuple):
    """How a column wrote its values. Training's style settles what a later file leaves open."""

    unit: str = ""
    """A currency or measure, BOOLEAN or DATE."""
    mark: str | None = None
    """The decimal mark; for dates, `day` or `month`, whichever comes first."""


class Parsed(NamedTuple):
    values: np.ndarray
    """NaN for gaps."""
    unreadable: np.ndarray
    style: Style

    @property
    def is_mostly_read(self) -> bool:
        return bool(self.unreadable.sum() <= np.isfinite(self.values).sum())


def numbers(table: Table, column: str, trained: Style | None = None) -> np.ndarray:
    """The column as floats with NaN for gaps. Dates count days from 1970."""
    is_date = trained is not None and trained.unit == DATE
    if (few := table.few(column)) and not is_date and all(map(_is_plain_number, few)):
        return np.array(few, float)
    parsed = (parse_dates if is_date else parse_numbers)(table, column, trained)
    table.reject(parsed.unreadable, column, f"is not a {'date' if is_date else 'finite number'}.")
    return parsed.values


def parse_numbers(table: Table, column: str, trained: Style | None = None) -> Parsed:
    cells = table.cells(column)
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return _plain(values, Style(trained.unit if trained else ""))
    text = table.text(column)
    if table.decimal != "," and not (trained and trained.unit == "%") and not _could_be_thousands(text[:SAMPLE]):
        try:
            values = _cast(text.mask(text == ""))
            return _plain(values, Style(mark="." if (values > np.floor(values)).any() else None))
        except ValueError:
            pass
    codes, spellings = pd.factorize(text)
    distinct = table.select([table.find(column)]).take(np.unique(codes, return_index=True)[1])
    values, unreadable, style = _parse_formatted(distinct, column, spellings.to_series(), trained)
    return Parsed(values[codes], unreadable[codes], style)


def holds_dates(table: Table, column: str) -> bool:
    cells = table.cells(column)
    if pd.api.types.is_numeric_dtype(cells):
        return False
    filled = cells[cells.notna() & (cells != "")] if isinstance(cells.dtype, pd.StringDtype) else cells.dropna()
    text = Table(filled[:SAMPLE].to_frame(column)).text(column)
    text = text[~text.str.lower().isin(GAPS)]
    return bool(text.str.fullmatch(_DATE).sum() > len(text) / 2)


def parse_dates(table: Table, column: str, trained: Style | None = None) -> Parsed:
    cells, order, is_gap = table.cells(column), None, np.ones(len(table), bool)
    if not pd.api.types.is_datetime64_any_dtype(cells):
        cells = table.text(column)
        is_gap = cells.str.lower().isin(GAPS).to_numpy()
        order = _day_or_month_first(table, column, cells, trained)
        cells = cells.where(cells.str.fullmatch(_DATE))
    moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    if (others := moments.isna() & cells.notna()).any():
        moments[others] = pd.to_datetime(
            cells[others], format="mixed", dayfirst=order == "day", errors="coerce", utc=True
        )
    days = ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
    return Parsed(days, np.isnan(days) & ~is_gap, Style(DATE, order))


def _day_or_month_first(table: Table, column: str, text: pd.Series, trained: Style | None) -> str | None:
    is_open = text.str.match(_DAY_AND_MONTH)
    if not is_open.any():
        return None
    first, second = text[is_open].str.extract(_DAY_AND_MONTH).astype(int).to_numpy().T[:2]
    if (first > 12).any() != (second > 12).any():
        return "day" if (first > 12).any() else "month"
    if "." in text[is_open].iloc[0][:3]:
        return "day"
    if not (trained and trained.mark) or (first > 12).any():
        table.reject(is_open, column, "could give the day or the month first. Write dates as 2024-03-31.")
    return trained.mark if trained else None


def _is_plain_number(cell: object) -> bool:
    return cell is None or (isinstance(cell, int | float) and not abs(cell) > sys.float_info.max)


def _plain(values: np.ndarray, style: Style) -> Parsed:
    is_binary = bool(((values == 0) | (values == 1) | np.isnan(values)).all())
    return Parsed(values, np.isinf(values), Style(BOOLEAN) if is_binary else style)


def _cast(text: pd.Series) -> np.ndarray:
    return text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)


def _could_be_thousands(text: pd.Series) -> bool:
    return bool(
        text.str.fullmatch(r"|[+-]?(\d+|[1-9]\d{0,2}\.\d{3})").all() and text.str.contains(".", regex=False).any()
    )


def _parse_formatted(table: Table, column: str, text: pd.Series, trained: Style | None) -> Parsed:
    """`text` holds each distinct cell once, and `table` its first row."""
    is_gap = text.str.lower().isin(GAPS).to_numpy()
    truths = text.str.lower().map(BOOLEANS).to_numpy(np.float64, na_value=np.nan)
    if (trained.unit == BOOLEAN if trained else not is_gap.all()) and (np.isfinite(truths) | is_gap).all():
        return Parsed(truths, np.zeros(len(text), bool), Style(BOOLEAN))

    text = text.str.replace("−", "-")
    bare = text.str.replace(_UNIT, r"\1", regex=True)
    fits = {mark: bare.str.fullmatch(pattern).to_numpy() for mark, pattern in _NUMBER.items()}
    mark = table.decimal or _decimal_mark(table, column, bare, fits, trained)
    plain = bare.where(fits[mark or "."]).str.replace(_THOUSANDS[mark or "."], "", regex=True)
    values = _cast(plain.str.replace(",", "."))
    unreadable = ~(np.isfinite(values) | is_gap)

    units = np.full(len(text), "", object)
    has_unit = (bare != text).to_numpy() & np.isfinite(values)
    units[has_unit] = [_unit_of(cell) for cell in text[has_unit]]
    unit = trained.unit if trained else next(iter(pd.Series(units[has_unit]).mode()), "")
    is_bare_share = unit == "%" and table.usual_decimal != "."  # a workbook stores 35% as 0.35
    unreadable |= np.isfinite(values) & (units != unit) & (has_unit | (is_bare_share & (values != 0)))
    return Parsed(np.where(units == "%", values / 100, values), unreadable, Style(unit, mark))


def _unit_of(cell: str) -> str:
    found = re.search(_UNIT, cell)
    return re.sub("(hour|day|month|year|lb)s", r"\1", found[2] or found[3]) if found else ""


def _decimal_mark(
    table: Table, column: str, text: pd.Series, fits: dict[str, np.ndarray], trained: Style | None
) -> str | None:
    if (fits["."] != fits[","]).any():
        return "," if fits[","].sum() > fits["."].sum() else "."
    commas, dots = (fits["."] & text.str.contains(mark, regex=False).to_numpy() for mark in ",.")
    if not (commas | dots).any():
        return None
    if table.usual_decimal == "." and not commas.any():
        return "."
    if trained and trained.mark and not (commas.any() and trained.mark == "." and table.usual_decimal == ","):
        return trained.mark
    # 1.250 is a fraction, unless the file has semicolons or the column also has numbers such as 850.
    is_open = commas if commas.any() else dots & (table.usual_decimal == "," or bool((fits["."] & ~dots).any()))
    if commas.any() or not trained:
        table.reject(
            is_open, column, "could hold a decimal comma or a thousands separator. Pass --data.decimal ',' or '.'."
        )
    return "."
