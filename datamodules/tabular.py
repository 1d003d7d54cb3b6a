"""From a table and the roles of its columns to `Items`. Every data set takes this path."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from datamodules import decisions, leaks, logs
from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.files.readers import read_table
from datamodules.files.table import UNNAMED, Table
from datamodules.files.values import holds_dates, numbers, parse_dates
from datamodules.items import Items, Reading, Schema
from datamodules.labels import keys_of
from datamodules.probabilities import name_classes, read_probabilities
from datamodules.roles import check_roles, find_roles, named_columns
from datamodules.splits import read_parts
from datamodules.truth import Labelled, from_decisions, from_votes, truth_of


def read(config: DataConfig) -> Items:
    """Read the table at `config.path`."""
    if config.path is None:
        raise InputError("Pass your file as --data.path.")
    check_roles(config)  # before a long read
    return to_items(read_source(config), config)


def from_table(table: Table, config: DataConfig) -> Items:
    check_roles(config)
    return to_items(table, config)


def read_source(config: DataConfig) -> Table:
    return read_table(config.path, [name for names in named_columns(config).values() for name in names], config.decimal)


def to_items(table: Table, config: DataConfig) -> Items:
    table, config = logs.recognise(table, config)
    own_id = next((name for name in ("id", *config.annotation_columns[:1]) if table.has(name)), None)
    config = config.with_defaults(id=own_id)
    roles = find_roles(table, config)
    item = _by_id(table, config.id) if config.id else np.arange(len(table))
    left_out = dict.fromkeys(
        table.find_all(config.ignore), "it is the log's own" if config.propensity else "--data.ignore lists it"
    )
    main = roles["text"] + roles["image"] + roles["probability"]
    has_default_features = not main and not roles["feature"]
    if has_default_features:
        roles["feature"] = _default_features(table, item, roles, left_out, config)
    columns = list(dict.fromkeys(main + roles["feature"]))

    same = None
    truth_codes = keys_of(table, config.label)[0] if config.label else None
    if config.rules > 1 and not (config.probabilities and config.id):
        first = _first_rows(item)
        truths = None if truth_codes is None else truth_codes[first]
        inputs = (roles["text"] + roles["image"]) or columns
        same = leaks.same_inputs(table.take(first), inputs, config.kind in ("text", "image"), truths)
    if same is not None and not config.id:
        item = _by_input(table, same, [*roles["truth"], *roles["feature"] * bool(main), *roles["group"]])
        same = same[_first_rows(item)]
    first = _first_rows(item)
    _check_agreement(table, item, first, [*columns, *roles["truth"], *roles["group"], *roles["split"]], config)

    rows = table if len(first) == len(table) else table.take(first)
    ids = rows.text(config.id).to_numpy(object) if config.id else first.astype(str).astype(object)
    classes, reviews, by_row = _labelled(table, item, ids, rows.select(columns), config)
    audited = np.full(len(first), np.nan)
    audited[item[~np.isnan(by_row)]] = by_row[~np.isnan(by_row)]
    if config.probabilities:
        classes, main = name_classes(roles["probability"], classes, table.path)
        read_probabilities(rows, main)
    truth, is_labelled = truth_of(audited, reviews, len(classes))
    is_checked = ~np.isnan(audited) if config.label else (reviews.totals(len(ids)) > 1) | (not reviews.are_counted)
    if config.rules == 1 and config.label:
        is_labelled = is_checked
    lacks_truth = bool(config.propensity and not config.label and (is_labelled & ~is_checked).any())
    is_checked = is_labelled if lacks_truth else is_checked
    _check_labelled(table, is_labelled, is_checked)
    if len(classes) == 1:
        raise InputError(f"{table.path} has only one class, {classes[0]!r}.")

    is_answered = reviews.totals(len(ids)) > 0
    weighting = (
        logs.weigh(table, config.propensity, item, is_answered, is_checked) if config.propensity else logs.Weighting()
    )
    items = Items(
        Schema(
            config.kind,
            main or roles["feature"],
            next(iter(roles["id"]), None),
            config.image_pattern,
            table.find_all(config.categorical),
            roles["feature"] if main else [],
        ),
        rows.select(columns),
        ids,
        classes,
        truth,
        reviews,
        is_checked,
        groups=_read_groups(rows, config.group) if config.group else None,
        repeats=same,
        parts=read_parts(rows, config.split, config.split_names) if config.split else None,
        times=_read_times(rows, config.time) if config.time else None,
        weights=weighting.weights,
    )
    items = items if is_labelled.all() else items.take(np.flatnonzero(is_labelled))
    role_of = {column: role for role, names in reversed(roles.items()) for column in names}
    unlabelled = int((~is_labelled).sum())
    notes = _notes(items, len(table) - len(first), unlabelled, config)
    problems = _leak_problems(items) if has_default_features and config.rules > 1 else []
    if has_default_features and left_out.keys() >= set(columns):
        reasons = "; ".join(f"{column!r}: {left_out.pop(column)}" for column in columns)
        problems = [f"{table.path} has no column left to learn from ({reasons}). List any to use in --data.features."]
    return replace(
        items,
        reading=Reading(
            role_of, left_out, notes, problems, unlabelled, config.rules, lacks_truth, weighting.unrepresented
        ),
    )


def _by_id(table: Table, column: str) -> np.ndarray:
    """Each row's item. Rows with one id are decisions about one item."""
    ids = table.text(column)
    table.reject(ids == "", column, "is an empty id.")
    return pd.factorize(ids)[0]


def _by_input(table: Table, same: np.ndarray, distinguishing: list[str]) -> np.ndarray:
    item = same
    for column in distinguishing:
        codes, keys = keys_of(table, column)
        filled = pd.Series(codes).mask(np.asarray(keys == "")[codes])  # a truth may stand on only one of an item's rows
        item = pd.factorize(
            item * (len(keys) + 1) + filled.fillna(filled.groupby(item).transform("first")).fillna(len(keys))
        )[0]
    return item


def _first_rows(item: np.ndarray) -> np.ndarray:
    """Items are numbered in the order that they appear."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(item), prepend=-1))


def _disagrees(table: Table, column: str, item: np.ndarray, first: np.ndarray) -> np.ndarray:
    codes = keys_of(table, column)[0]
    return codes != codes[first][item]


def _check_agreement(table: Table, item: np.ndarray, first: np.ndarray, columns: list[str], config: DataConfig) -> None:
    for column in columns if len(first) < len(table) and config.id else ():
        filled = (
            np.flatnonzero(table.text(column) != "") if config.label and column == table.find(config.label) else None
        )
        part, codes = (table, item) if filled is None else (table.take(filled), pd.factorize(item[filled])[0])
        problem = f"is the id of an earlier row too, which has another {column!r}."
        part.reject(_disagrees(part, column, codes, _first_rows(codes)), str(config.id), problem)


def _default_features(
    table: Table, item: np.ndarray, roles: dict[str, list[str]], left_out: dict[str, str], config: DataConfig
) -> list[str]:
    """The columns that have no role. It adds those that it passes over to `left_out`."""
    taken = {column for columns in roles.values() for column in columns} | left_out.keys()
    if config.annotations is not None and isinstance(config.annotations, Path) and config.annotations == config.path:
        taken.update(table.find_all(config.annotation_columns or table.frame.columns[:3]))
    free = table.find_all(name for name in table.frame.columns if name not in taken and not name.startswith(UNNAMED))
    if not free:
        raise InputError(f"{table.path} has no column left to learn from.")
    first = _first_rows(item)
    rows, named = table.take(first), set(table.find_all(config.categorical))
    for column in free if config.rules > 1 else ():
        if len(first) < len(table) and _disagrees(table, column, item, first).any():
            left_out[column] = "it differs between the rows of one item"
        elif column not in named and (reason := leaks.why_no_feature(rows, column)):
            left_out[column] = reason
    return [column for column in free if column not in left_out] or free


def _labelled(table: Table, item: np.ndarray, ids: np.ndarray, inputs: Table, config: DataConfig) -> Labelled:
    if config.votes:
        return from_votes(table, item, config)
    if config.annotations is None:
        return from_decisions(table, decisions.in_columns(table, item, config), config)
    keys = {config.id or "": pd.Index(ids)}
    if not config.id and config.kind in ("text", "image") and (cells := inputs.text(inputs.frame.columns[0])).is_unique:
        keys[inputs.frame.columns[0]] = pd.Index(cells)
    return from_decisions(table, decisions.in_annotations(config, keys, table.path), config)


def _check_labelled(table: Table, is_labelled: np.ndarray, is_checked: np.ndarray) -> None:
    if not is_labelled.any():
        raise InputError(f"No row of {table.path} has a label.")
    if not is_checked.any():
        raise InputError(
            "No item has more than one decision and none has a truth, so the human would be perfect by definition "
            "and nothing could be learnt about whom to trust. Pass --data.label, or add second opinions."
        )


def _read_groups(table: Table, column: str) -> np.ndarray:
    table.reject(table.text(column) == "", column, "names no group.")
    return keys_of(table, column)[0]


def _read_times(table: Table, column: str) -> np.ndarray:
    style = parse_dates(table, column).style if holds_dates(table, column) else None
    times = numbers(table, column, style)
    table.reject(np.isnan(times), column, "gives no time, so the item is neither past nor future.")
    return times


def _notes(items: Items, merged: int, unlabelled: int, config: DataConfig) -> list[str]:
    unchecked = int((~items.is_checked).sum())
    lacks = "a decision but no truth" if config.label else "a single decision"
    repeated = 0 if items.repeats is None else len(items) - len(np.unique(items.repeats))
    counts = {
        f"rows repeat an earlier row's {'id' if config.id else 'input'}, and were joined to its item.": merged,
        "items repeat another's input, and stay in its split.": repeated,
        "rows without any label were left out.": unlabelled,
        f"items have {lacks}. They only train the model, so the figures describe items like the others.": unchecked,
        "items come from a log, and each counts by its chance of review.": 0 if items.weights is None else len(items),
        "items have a tied vote, and their truth is shared between the tied classes.": int(items.is_tied.sum()),
    }
    return [f"{count:,} {what}" for what, count in counts.items() if count]


def _leak_problems(items: Items) -> list[str]:
    if len(items.schema.columns) == 1:  # there is nothing else to learn from, so it is meant
        return []
    label = items.label.astype(float)
    targets = {"label" if items.classes else "quantity": np.where(items.is_checked & ~items.is_tied, label, np.nan)}
    if items.classes and len(items.reviews):
        targets["human's decision"] = np.full(len(items), np.nan)
        targets["human's decision"][items.reviews.item] = items.reviews.answer
    found = leaks.telling_feature(items.inputs, targets, people_err=bool(np.nansum(items.human_error)))
    if not found:
        return []
    return [
        f"{items.inputs.path}, column {found[0]!r}: {found[1]}. If it is known before anyone decides, list the "
        "features with it in --data.features. If not, list it in --data.ignore."
    ]
