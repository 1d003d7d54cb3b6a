"""From a truth column and decisions as text, to classes, reviews and each item's truth."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from datamodules.config import DataConfig
from datamodules.decisions import Decisions
from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.files.values import numbers, parse_numbers
from datamodules.labels import NO_LABEL, Classes, classes_of_columns, label_key
from datamodules.reviews import Reviews

MAX_RATINGS = 10
"""With more fractional values than this, labels are quantities or codes."""


class Labelled(NamedTuple):
    classes: list[str]
    reviews: Reviews
    audited: np.ndarray
    """(rows,) the truth column's class index or value; NaN where it has none."""


def from_decisions(table: Table, decisions: list[Decisions], config: DataConfig) -> Labelled:
    together = [part.labels.text(part.column) for part in decisions] or [pd.Series(dtype="str")]
    answers = replace(decisions[0].labels if decisions else table, frame=pd.concat(together).to_frame("answers"))
    source = (table, config.label) if config.label else (answers, "answers")
    if (config.task or ("classification" if config.classes else _guess_task(*source))) == "regression":
        if not decisions:
            raise InputError("Regression needs the humans' estimates: pass --data.human or --data.annotations.")
        values = [numbers(part.labels, part.column) for part in decisions]
        audited = numbers(table, config.label) if config.label else np.full(len(table), np.nan)
        return Labelled([], _joined(decisions, values, ~np.isnan(np.concatenate(values))), audited)

    answered = answers.text("answers").unique() if config.label else ()
    classes = Classes(config.classes) if config.classes else Classes.found_in(*source, config.abstain, answered)
    classes = replace(classes, abstentions=(*classes.abstentions, *config.abstain))
    advice = " If it names no class on purpose, list it in --data.abstain."
    indices = [classes.encode(part.labels, part.column, advice) for part in decisions] or [np.zeros(0, np.int64)]
    reviews = _joined(decisions, indices, np.concatenate(indices) != NO_LABEL)
    return Labelled(classes.names, reviews, _audited(table, classes, config.label))


def from_votes(table: Table, item: np.ndarray, config: DataConfig) -> Labelled:
    columns = table.find_all(config.votes)
    names = columns
    if config.votes[0].endswith(".*") and not columns[0].rpartition(".")[2].isdecimal():  # a nested record's keys
        columns = sorted(columns)
        names = [column[len(config.votes[0]) - 1 :] for column in columns]
    if known := config.classes or (config.label and Classes.found_in(table, config.label, answered=names).names):
        names = classes_of_columns(names, known)
    if config.classes and len(names) == len(config.classes) and not set(names) & set(config.classes):
        names = config.classes
    classes = Classes(config.classes or names)

    rows, answers, weights = [], [], []
    for column, name in zip(columns, names, strict=True):
        votes = numbers(table, column)
        table.reject(votes < 0, column, "is a negative number of votes.")
        rows.append(given := np.flatnonzero(votes > 0))
        answers.append(np.full(len(given), classes.index(name, f"{table.path}, column {column!r}")))
        weights.append(votes[given])
    by_row = Reviews.of(np.concatenate(rows), np.concatenate(answers), weight=np.concatenate(weights))
    audited = _audited(table, classes, config.label)
    if config.label and names != columns and all(map(str.isdecimal, map(label_key, names))):
        _check_column_order(by_row, audited, names, columns, config.label)
    return Labelled(classes.names, Reviews.of(item[by_row.item], by_row.answer, weight=by_row.weight), audited)


def truth_of(audited: np.ndarray, reviews: Reviews, classes: int) -> tuple[Any, np.ndarray]:
    """Each item's audited truth, or else its majority or mean; and whether it has either."""
    items, is_audited = len(audited), ~np.isnan(audited)
    if not classes:
        values = np.where(is_audited, audited, reviews.mean(reviews.answer, items))
        return values[:, None], ~np.isnan(values)
    votes = reviews.where(~is_audited[reviews.item]).votes(items, classes).tocoo()
    votes.sum_duplicates()
    most = np.zeros(items)
    np.maximum.at(most, votes.row, votes.data)
    wins = votes.data > most[votes.row] - 1e-9
    item = np.r_[np.flatnonzero(is_audited), votes.row[wins]]
    winners = np.bincount(item, minlength=items)
    label = np.r_[audited[is_audited].astype(np.int64), votes.col[wins]]
    return csr_array((1 / winners[item], (item, label)), (items, classes)), winners > 0


def _joined(decisions: list[Decisions], answers: list[np.ndarray], given: np.ndarray) -> Reviews:
    if not decisions:
        return Reviews.none()
    item, reviewer = np.concatenate([part.item for part in decisions]), pd.concat(part.reviewer for part in decisions)
    return Reviews.of(item[given], np.concatenate(answers)[given], reviewer[given])


def _audited(table: Table, classes: Classes, column: str | None) -> np.ndarray:
    indices = classes.encode(table, column) if column else np.full(len(table), NO_LABEL)
    return np.where(indices < 0, np.nan, indices)


def _guess_task(table: Table, column: str) -> str:
    """Codes such as 401.9 come again and again, and lie on no scale."""
    parsed = parse_numbers(table, column)
    known = parsed.values[np.isfinite(parsed.values)]
    distinct = np.unique(known)
    if not parsed.is_mostly_read or len(distinct) <= MAX_RATINGS or not (distinct % 1).any():
        return "classification"
    steps = (distinct[-1] - distinct[0]) / np.diff(distinct).min()
    return "classification" if len(known) >= 10 * len(distinct) and steps > 50 * len(distinct) else "regression"


def _check_column_order(votes: Reviews, audited: np.ndarray, names: list[str], columns: list[str], label: str) -> None:
    """Numbered labels say nothing of which column is theirs, so the votes must bear the order out."""
    known = votes.where(~np.isnan(audited[votes.item]))
    support = np.zeros((len(names), len(names)))
    shares = known.weight / votes.totals(len(audited))[known.item]
    np.add.at(support, (audited[known.item].astype(int), known.answer), shares)
    for k, row in enumerate(support / np.maximum(support.sum(0), 1e-9)):
        if row.argmax() != k and row.any():
            raise InputError(
                f"Label {names[k]} of column {label!r} fits the votes in {columns[row.argmax()]!r} better than those "
                f"in {columns[k]!r}. List --data.votes in the order of the labels."
            )
