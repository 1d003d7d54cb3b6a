"""Human decisions in any layout become one long table of item, reviewer and label, all still as text."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from datamodules.config import DataConfig
from datamodules.errors import InputError, suggest
from datamodules.files.readers import read_table
from datamodules.files.table import UNNAMED, Table, cell_text
from datamodules.labels import label_key
from datamodules.sources.exports import Answer, answers_in

_JOINERS = re.compile("[,;|]")
_SAMPLE = 2000
_FEW_LABELS = 10


@dataclass(frozen=True)
class Decisions:
    """A row per decision, which remembers the cell that it came from."""

    labels: Table
    """One column, named as in the file."""
    item: np.ndarray
    reviewer: pd.Series

    @property
    def column(self) -> str:
        return self.labels.frame.columns[0]


def in_columns(table: Table, item: np.ndarray, config: DataConfig) -> list[Decisions]:
    """From `--data.human`, where `item` is what each row is about."""
    return [_of_column(table, column, item, config.reviewer, config) for column in table.find_all(config.human)]


def in_annotations(config: DataConfig, keys: dict[str, pd.Index], items_path: Any) -> list[Decisions]:
    """From a long file. `keys` are the items' ids, and any other columns by which it might name them."""
    long = read_table(config.annotations, config.annotation_columns, config.decimal)
    ids = next(iter(keys.values()))
    has_names = config.annotation_columns and not all(map(str.isdecimal, config.annotation_columns))
    if not has_names and ids.isin(long.frame.columns).any() and list(long.frame.columns[:3]) != ["0", "1", "2"]:
        long = read_table(config.annotations, decimal=config.decimal, has_header=False)
    columns = config.annotation_columns or [name for name in long.frame.columns if not name.startswith(UNNAMED)][:3]
    if len(columns) != 3:
        raise InputError(f"{long.path} needs three columns: item, reviewer and label. Found {columns}.")
    named = next(
        (index for name, index in keys.items() if long.has(name) and long.find(name) == long.find(columns[0])), ids
    )
    item = named.get_indexer(long.text(columns[0]))
    if config.skip_unknown_items:
        long, item = long.take(np.flatnonzero(item >= 0)), item[item >= 0]
    long.reject(item < 0, columns[0], f"is not the id of an item in {items_path}. Is --data.id right?")
    return [_of_column(long, long.find(columns[2]), item, columns[1], config)]


def _of_column(table: Table, column: str, item: np.ndarray, reviewer: str | None, config: DataConfig) -> Decisions:
    cells = table.text(column)
    rows = np.flatnonzero(cells != "")
    cells, table = cells.iloc[rows], table.take(rows)
    who = table.text(reviewer) if reviewer else pd.Series(column, cells.index, "str")
    if config.rules == 1 or not _holds_lists(cells[:_SAMPLE], who[:_SAMPLE] if reviewer else None):
        return Decisions(table.select([column]), item[rows], who)

    found: list[tuple[int, Answer]] = []
    for position, (cell, names) in enumerate(zip(cells, who if reviewer else [""] * len(cells), strict=True)):
        try:
            found += [(position, answer) for answer in _answers(cell, names)]
        except (ValueError, TypeError, AttributeError) as error:
            raise table.error(position, column, f"{cell[:60]!r} {error}") from error
    question = _choose_question({answer.question for _, answer in found}, config.question, table, column)
    found = [(position, answer) for position, answer in found if answer.question == question]
    positions = np.array([position for position, _ in found], np.int64)
    frame = pd.DataFrame([answer for _, answer in found], cells.index[positions], list(Answer._fields), dtype="str")
    labels = replace(table, frame=frame["label"].to_frame(column))
    labels.reject(frame["label"].str.startswith(("[", "{")), column, "is not a single label.")
    return Decisions(labels, item[rows][positions], frame["reviewer"])


def _holds_lists(cells: pd.Series, reviewers: pd.Series | None) -> bool:
    """A label may hold a comma. What tells a list is that it has a reviewer for each part, or a part twice."""
    if cells.str.startswith("[").any() and any(isinstance(_parsed(cell), list) for cell in cells[:50]):
        return True
    if not cells.str.contains(_JOINERS.pattern).any():
        return False
    parts = [[label_key(part) for part in _JOINERS.split(cell)] for cell in cells]
    if reviewers is not None:
        fits = [len(p) == len(_entries(names)) for p, names in zip(parts, reviewers, strict=True) if p[1:]]
        return sum(fits) > 0.9 * len(fits)
    are_fractions = cells.str.fullmatch(r"[+-]?[\d.]+(,\d+)?").all() and len(set().union(*parts)) >= _FEW_LABELS
    return not are_fractions and any(len(set(labels)) < len(labels) for labels in parts)


def _answers(cell: str, reviewers: str) -> list[Answer]:
    entries, names = _entries(cell), [cell_text(name).strip() for name in _entries(reviewers)] if reviewers else []
    if any(isinstance(entry, dict) for entry in entries) and len(names) == 1:
        names *= len(entries)
    if names and entries and len(names) != len(entries):
        raise ValueError(f"holds {len(entries)} labels, but its row names {len(names)} reviewers.")
    pairs = zip_longest(entries, names[: len(entries)], fillvalue="")
    return [answer._replace(reviewer=name or answer.reviewer) for entry, name in pairs for answer in answers_in(entry)]


def _entries(cell: str) -> list[Any]:
    parsed = _parsed(cell) if cell.startswith("[") else None
    return parsed if isinstance(parsed, list) else _JOINERS.split(cell)


def _parsed(cell: str) -> Any:
    """JSON, or a list as pandas writes one."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return parse(cell)
    return None


def _choose_question(asked: set[str], wanted: str | None, table: Table, column: str) -> str:
    if wanted is None and len(asked) > 1:
        raise InputError(
            f"{table.path}, column {column!r} answers several questions. Pick one with --data.question: "
            f"{', '.join(sorted(asked))}."
        )
    if wanted is not None and wanted not in asked:
        raise InputError(f"{table.path}, column {column!r} has no question {wanted!r}. {suggest(wanted, asked)}")
    return wanted or next(iter(asked), "")
