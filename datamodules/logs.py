"""Logs of a system at work, in which people saw what was deferred and a random share of the rest."""

from typing import NamedTuple

import numpy as np

from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.files.formulas import restored
from datamodules.files.table import Table, fold
from datamodules.files.values import numbers, parse_numbers
from datamodules.roles import named_columns

OUTPUTS = ("prediction", "defer", "score", "propensity", "reviewer", "overruled", "decided_at", "truth")
PREFIX = "triage_"
"""Tells a log's own column from an input with the same name."""
FEW_CHANCES = 10


def own_name(name: str, inputs: list[str]) -> str:
    return PREFIX + name if fold(name) in map(fold, inputs) else name


def recognise(table: Table, config: DataConfig) -> tuple[Table, DataConfig]:
    """If the table is a log, its own columns fill the roles whose columns it lacks, and none becomes a feature."""
    named = named_columns(config)
    roles = ("text", "image", "probability", "feature")
    inputs = {column for role in roles for name in named[role] for column in table.matching(name)}

    def own(name: str) -> str | None:
        found = [*table.matching(PREFIX + name), *table.matching(name)]
        return next((column for column in found if column not in inputs), None)

    def present(name: str | None) -> str | None:
        return name if name and table.matching(name) else None

    chance = config.propensity or own("propensity")
    if not chance or config.rules == 1 or fold(chance) in map(fold, config.ignore):
        return table, config
    if not (config.propensity or own("defer") or _holds_chances(table, chance)):
        return table, config
    label = present(config.label) or own("truth")
    changes = {name: present(getattr(config, name)) for name in ("split", "group", "time")} | {
        "propensity": chance,
        "id": present(config.id) or own("id"),
        "label": label if label and (table.text(label) != "").any() else None,
    }
    outputs = [*map(own, OUTPUTS), *(column for column in table.matching("p_*") if column not in inputs)]
    unused = [*filter(present, config.ignore), *(name for name in outputs if name and name != changes["label"])]
    if (answer := own("answer")) and not any(map(present, config.human + config.votes)):
        sources = {"human": [answer], "reviewer": own("reviewer"), "votes": [], "annotations": None}
        config = config.model_copy(update=sources)
    return restored(table), config.model_copy(update={**changes, "ignore": unused})


class Weighting(NamedTuple):
    weights: np.ndarray | None = None
    """(N,) how many items each stands for. None where all have a truth, reviewed or not."""
    unrepresented: float = 0.0
    """The share of the items that none stands for: they had no chance of review, or none like them has a label."""


def weigh(table: Table, column: str, item: np.ndarray, is_answered: np.ndarray, is_checked: np.ndarray) -> Weighting:
    """`item` is each row's. A reviewed item that lacks its truth is taken to be like others that came the same way."""
    by_row = numbers(table, column)
    table.reject(~((by_row >= 0) & (by_row <= 1)), column, "is not a chance of review from 0 to 1.")
    chance, is_sent = np.zeros(len(is_answered)), is_answered.copy()
    chance[item] = by_row
    if defer := next(filter(table.has, (PREFIX + "defer", "defer")), None):
        is_sent[item[numbers(table, defer) > 0]] = True
    elif not is_answered[chance < 1].any():  # the audit gave truths alone
        is_sent |= is_checked
    if is_checked.all() and not is_sent.all():
        return Weighting()
    if (chance == 1).all():
        raise InputError(
            f"{table.path} holds only deferred items, so any figure would be biased. Add the others. "
            f"If it does hold all that came in, list {column!r} in --data.ignore."
        )
    inverse = np.divide(1, chance, np.zeros(len(chance)), where=chance > 0)
    # A log of the reviewed items alone tells only by their chances how many others there were.
    counts, weights = inverse.clip(1) if is_sent.all() else np.ones(len(chance)), inverse * (is_sent & is_checked)
    for is_in in (chance == 1, (chance > 0) & (chance < 1)):
        weights[is_in] *= counts[is_in].sum() / max(weights[is_in].sum(), 1)
    return Weighting(weights, round(1 - weights.sum() / counts.sum(), 9))


def _holds_chances(table: Table, column: str) -> bool:
    """As against a feature of that name, such as a propensity to buy."""
    distinct = np.unique(parse_numbers(table, column).values)
    return bool(1 < len(distinct) <= FEW_CHANCES and distinct[0] >= 0 and distinct[-1] == 1 and (distinct % 1).any())
