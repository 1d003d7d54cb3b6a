"""Cells that remember which file and row they came from, so that every complaint can say where."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules.errors import InputError, suggest

UNNAMED = "Unnamed: "
FEW_CELLS = 1000


def fold(name: str) -> str:
    """A column name without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def cell_text(value: Any) -> str:
    """A typed cell as it reads in a spreadsheet, which stores 7 as 7.0. A list reads as JSON."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value, default=lambda part: part.tolist() if hasattr(part, "tolist") else str(part))
    return str(value)


@dataclass(frozen=True)
class Table:
    """Rows of a file. The frame's index holds row numbers as a spreadsheet shows them."""

    frame: pd.DataFrame
    path: Path = Path("input")
    decimal: str | None = None
    """The decimal mark, if the user has said."""
    usual_decimal: str | None = None
    """The mark that files of this kind tend to have."""

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])

    def select(self, columns: list[str]) -> "Table":
        return replace(self, frame=self.frame[columns])

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for column in self.frame.columns:
            found[fold(column)].append(column)
        return dict(found)

    def has(self, name: str) -> bool:
        return fold(name) in self._by_folded_name

    def find(self, name: str) -> str:
        """The file's own spelling of the column `name`."""
        if self.frame.columns.is_unique and name in self.frame.columns:
            return name
        matches = self._by_folded_name.get(fold(name), [])
        matches = [column for column in matches if column == name] or matches
        if not matches:
            raise InputError(f"{self.path} has no column {name!r}. {suggest(name, self.frame.columns)}")
        if len(matches) > 1:
            raise InputError(f"{self.path} has {len(matches)} columns named {name!r}. Rename all but one.")
        return matches[0]

    def find_all(self, names: Iterable[str | None]) -> list[str]:
        """Like `find`, and a name with `*` or `?` stands for every column that it matches."""
        found = [self.find(column) for name in filter(None, names) for column in self.matching(name) or [name]]
        return list(dict.fromkeys(found))

    def matching(self, pattern: str) -> list[str]:
        if self.has(pattern):
            return [pattern] if pattern in self.frame.columns else self._by_folded_name[fold(pattern)]
        return [column for column in self.frame.columns if fnmatchcase(fold(column), fold(pattern))]

    def cells(self, name: str) -> pd.Series:
        return self.frame[self.find(name)]

    def few(self, name: str) -> list[Any] | None:
        """A column of a table so small that Python is through it before pandas has begun; None for any other."""
        return self._few_columns.get(name)

    @cached_property
    def _few_columns(self) -> dict[str, list[Any]]:
        if self.frame.size > FEW_CELLS or not self.frame.columns.is_unique:
            return {}
        return dict(zip(self.frame.columns, self.frame.to_numpy(object).T.tolist(), strict=True))

    def text(self, name: str) -> pd.Series:
        """A column as trimmed text, with "" for an empty cell."""
        column = self.cells(name)
        if not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object).map(cell_text).astype("str")
        return column.fillna("").str.strip()

    def error(self, position: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.frame.index[position]}, column {column!r}: {problem}")

    def reject(self, bad: np.ndarray | pd.Series, column: str, problem: str) -> None:
        """Raise for the first row that is `bad`. `problem` follows the quoted cell."""
        if len(positions := np.flatnonzero(bad)):
            cell = self.take(positions[:1]).text(column).iloc[0]
            others = f" ({len(positions) - 1} more rows are like it.)" if len(positions) > 1 else ""
            raise self.error(int(positions[0]), column, f"{cell[:80]!r} {problem}{others}")
