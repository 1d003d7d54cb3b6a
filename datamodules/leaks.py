"""What would let a model see its test items' answers: repeated rows, serial ids, dates, and features that tell."""

import re

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from datamodules import limits
from datamodules.files.table import Table, fold
from datamodules.files.values import SAMPLE, holds_dates, parse_numbers
from datamodules.labels import keys_of

MAX_CHECKED_ITEMS = 20_000
TELLING = 0.04
"""A column gives a label away if items that are alike in it disagree this much less often than any two do."""
MIN_DISAGREEMENTS = 20
"""That many must be expected by chance, or their absence shows nothing."""
_ID_NAME = re.compile(r"(^| |\.)(id|uid|uuid|guid|key|index|idx|serial|row|no|nr|num|number)$|^id ")
_TIME_NAME = re.compile(r"(^| )(date|time|timestamp|datetime|epoch|ts|at|on|day)$")


def why_no_feature(table: Table, column: str) -> str | None:
    """The reason to leave a column of items out of the default features, if there is one."""
    table = table.select([column])
    if holds_dates(table, column):
        return "it holds dates"
    sample = table.take(slice(SAMPLE)).text(column)
    words = fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", column))
    if _TIME_NAME.search(words) and sample.str.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d|").all():
        return "it holds dates" if (sample != "").any() else None
    if not sample.is_unique or len(table) < 20 or not (cells := table.text(column)).is_unique:
        return None
    if not sample.str.fullmatch(r"\d{1,18}").all():
        is_code = sample.str.fullmatch(r"[\w#/:-]*\d[\w#/:-]*").all() and sample.str.contains("[A-Za-z_#/]|.-").all()
        return "it is an id" if is_code and not parse_numbers(table, column).is_mostly_read else None
    values = pd.to_numeric(cells, errors="coerce")
    is_serial = values.is_monotonic_increasing or values.is_monotonic_decreasing or np.ptp(values) < 3 * len(values)
    return "it is a serial id" if is_serial or _ID_NAME.search(words) else None


def same_inputs(table: Table, columns: list[str], is_free_form: bool, truth: np.ndarray | None) -> np.ndarray | None:
    """A number for each row that is equal for repeats, or None if there are none.

    Rows of features are repeats only if far more of them are equal than their columns' values would make by chance.
    """
    rows = len(table)
    same, chance = np.zeros(rows, np.int64), 1.0
    for column in columns:
        cells = table.cells(column)
        codes = pd.factorize(cells if cells.dtype.kind in "fiub" else table.text(column), use_na_sentinel=False)[0]
        same = pd.factorize(same * rows + codes)[0]
        if same.max() + 1 == rows:
            return None
        chance *= _pairs(codes) / _pairs(np.zeros(rows, np.int64))
    if same.max() < limits.MIN_ITEMS / 2:
        return None
    if is_free_form:
        is_empty = np.all([table.text(column) == "" for column in columns], 0)
        return pd.factorize(np.where(is_empty, -1 - np.arange(rows), same))[0]
    expected, found = chance * rows * (rows - 1) / 2, _pairs(same)
    if found < 10 * expected or pdtrc(found - 1, expected) > 1e-3:
        return None
    # Columns that depend on each other make chance look smaller than it is, but chance does not repeat a truth.
    is_measured = any(table.text(column)[:SAMPLE].str.contains(r"\d[.,]\d\d").any() for column in columns)
    if truth is not None and not is_measured and _pairs(pd.factorize(same * rows + truth)[0]) < 0.9 * found:
        return None
    return same


def telling_feature(table: Table, targets: dict[str, np.ndarray], people_err: bool) -> tuple[str, str] | None:
    """A column of `table` that gives away one of `targets`, and how. A target holds class indices or quantities.

    Where people never err, the label may well be a rule on a measurement, so a threshold on one is no leak.
    """
    rows = np.random.default_rng(0).permutation(len(table))[:MAX_CHECKED_ITEMS]
    table = table.take(rows)
    for column in table.frame.columns:
        parsed = parse_numbers(table, column)
        values, is_gap = parsed.values, np.isnan(parsed.values)
        if not parsed.is_mostly_read:
            codes, keys = keys_of(table, column)
            values, is_gap = codes.astype(float), np.asarray(keys == "")[codes]
        for name, target in targets.items():
            known = ~np.isnan(target[rows])
            x, y = values[known], target[rows][known]
            if name == "quantity":
                how = "values" if parsed.is_mostly_read and _is_linear_in(x, y) else None
            elif _gaps_tell(is_gap[known], y):
                how = "gaps"
            else:
                how = "values" if _values_tell(x, y, is_ordered=parsed.is_mostly_read and people_err) else None
            if how:
                return column, f"its {how} give away the {name.replace('quantity', 'label')}"
    return None


def _pairs(codes: np.ndarray) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)


def _values_tell(values: np.ndarray, label: np.ndarray, is_ordered: bool) -> bool:
    """Sorted by the column, neighbours nearly always have the same label."""
    if len(label) < MIN_DISAGREEMENTS:
        return False
    order = np.argsort(values, kind="stable")
    values, label = np.nan_to_num(values[order], nan=np.inf), label[order]
    shares = np.unique(label, return_counts=True)[1] / len(label)
    differs, are_equal = label[1:] != label[:-1], values[1:] == values[:-1]

    def tells(pairs: np.ndarray, borders: int) -> bool:
        expected = pairs.sum() * (1 - shares @ shares)
        return expected >= MIN_DISAGREEMENTS and differs[pairs].sum() - borders <= TELLING * expected

    if is_ordered and tells(np.ones_like(differs), len(shares) - 1):
        return True
    return are_equal.mean() > 0.5 and len(np.unique(label[1:][are_equal])) > 1 and tells(are_equal, 0)


def _gaps_tell(is_gap: np.ndarray, label: np.ndarray) -> bool:
    """The column is filled, or empty, for half a class or more and for nothing else."""
    for side in (label[is_gap], label[~is_gap]):
        if len(side):
            classes, counts = np.unique(side, return_counts=True)
            in_class = label == classes[counts.argmax()]
            strays = len(side) * (1 - in_class.mean())
            if strays >= MIN_DISAGREEMENTS and len(side) - counts.max() <= TELLING / 2 * strays:
                return bool(counts.max() >= in_class.sum() / 2)
    return False


def _is_linear_in(values: np.ndarray, quantity: np.ndarray) -> bool:
    known = ~np.isnan(values)
    if known.sum() < MIN_DISAGREEMENTS or not (np.ptp(values[known]) and np.ptp(quantity[known])):
        return False
    return bool(abs(np.corrcoef(values[known], quantity[known])[0, 1]) > 0.9995)
