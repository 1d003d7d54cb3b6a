"""The small tables that users write beside their data: costs, teams, who is available, and answers so far."""

from typing import Any

import numpy as np
import pandas as pd

from datamodules.errors import InputError
from datamodules.files.formulas import defuse
from datamodules.files.readers import read_table
from datamodules.files.table import UNNAMED, Table
from datamodules.files.values import numbers
from datamodules.labels import NO_LABEL, Classes, label_key
from datamodules.reviews import Reviews
from triage.config import CostsConfig, ReviewConfig
from triage.decision.costs import Costs
from triage.decision.policy import Policy, Team
from triage.decision.turn import Available


def read_costs(config: CostsConfig, classes: list[str], base: Costs | None = None) -> Costs:
    """What `config` sets replaces that part of `base`, which by default is 0/1."""
    base = base or Costs.of_errors(len(classes))
    if not classes and (config.matrix is not None or config.miss):
        raise InputError(
            f"--costs.{'miss' if config.miss else 'matrix'} needs classes. Regression keeps its squared error."
        )
    matrix = base.matrix.copy() if config.matrix is None else _read_matrix(config.matrix, Classes(classes))
    for name, cost in config.miss.items():
        k = Classes(classes).index(name, f"--costs.miss.{name}")
        matrix[k, np.arange(len(classes)) != k] = cost
    return Costs(matrix, config.review if "review" in config.model_fields_set else base.review)


def read_policy(config: ReviewConfig, budget: float, base: Policy | None = None) -> Policy:
    """What `config` sets replaces that part of `base`. A team is there to be chosen from."""
    given = {name: getattr(config, name) for name in config.model_fields_set}
    base = base or Policy()
    team = base.team if config.team is None else read_team(config.team)
    choose = given.get("choose", base.choose or team is not None)
    keeps_team = choose or config.team is not None
    return Policy(
        budget, given.get("combine", base.combine), choose, given.get("most", base.most), team if keeps_team else None
    )


def read_team(source: Any, may_count: bool = False) -> Team:
    table = read_table(source, ["reviewer", "capacity", "price"])
    names, capacity = table.text("reviewer"), numbers(table, "capacity")
    table.reject(names == "", "reviewer", "names nobody.")
    table.reject(
        names.str.fullmatch("(?i)(grand )?total:?|sum:?"), "reviewer", "is a sum, and no reviewer. Remove its row."
    )
    table.reject(names.duplicated(), "reviewer", "is in an earlier row too.")
    table.reject(~(capacity >= 0), "capacity", "is no capacity. Give a share of the items, from 0 to 1.")
    if not may_count:
        table.reject(capacity > 1, "capacity", "is more than all the items. Give a share; only `predict` takes counts.")
    if (capacity > 1).any():
        table.reject(capacity % 1 > 0, "capacity", "is no whole number, but other capacities count items.")
    price = numbers(table, "price") if table.has("price") else np.full(len(table), np.nan)
    table.reject(price < 0, "price", "is a negative price.")
    return Team(names.tolist(), capacity, price)


def read_answers(source: Any, ids: np.ndarray, classes: list[str]) -> Reviews:
    """A row without a label has been asked, and not yet answered."""
    table = read_table(source, ["item", "reviewer", "label"], may_be_empty=True)
    item, reviewer, label = _columns(table, ["item", "reviewer", "label"])
    position = _positions(table, item, ids)
    answer = Classes(classes).encode(table, label) if classes else numbers(table, label)
    given = answer != NO_LABEL if classes else ~np.isnan(answer)
    pairs = pd.DataFrame({"item": position, "reviewer": table.text(reviewer).to_numpy(), "answer": answer})
    is_named = given & (pairs["reviewer"] != "")
    is_repeat = is_named & pairs.duplicated()
    conflicts = pairs[is_named & ~is_repeat].duplicated(["item", "reviewer"]).reindex(pairs.index, fill_value=False)
    table.reject(conflicts, label, "contradicts the same reviewer's earlier answer to this item.")
    kept = pairs[given & ~is_repeat]
    return Reviews.of(kept["item"], kept["answer"], kept["reviewer"])


def read_available(source: Any, ids: np.ndarray) -> Available:
    table = read_table(source, ["item", "reviewer"], may_be_empty=True)
    item, reviewer = _columns(table, ["item", "reviewer"])
    table.reject(table.text(reviewer) == "", reviewer, "names nobody.")
    pairs = Reviews.of(_positions(table, item, ids), np.zeros(len(table)), table.text(reviewer))
    return Available(pairs.item, pairs.reviewer, pairs.names)


def _read_matrix(source: Any, classes: Classes) -> np.ndarray:
    table = read_table(source, classes.names)
    names = list(table.frame.columns)
    truth = table.find("truth") if table.has("truth") and "truth" not in map(label_key, classes.names) else names[0]
    decided = [name for name in names if name != truth and not name.startswith(UNNAMED)]
    if len(named := [name for name in decided if label_key(name) in map(label_key, classes.names)]) == len(
        classes.names
    ):
        decided = named  # any others are remarks
    rows, size = classes.encode(table, truth), len(classes.names)
    columns = [classes.index(name, str(table.path)) for name in decided]
    table.reject((rows < 0) | pd.Index(rows).duplicated(), truth, "is not a class that has no row yet.")
    for kind, found in {"row": rows.tolist(), "column": columns}.items():
        if missing := sorted(set(range(size)).difference(found)):
            raise InputError(f"{table.path} has no {kind} for the class {classes.names[missing[0]]!r}.")
    matrix = np.zeros((size, size))
    for name, k in zip(decided, columns, strict=True):
        values = numbers(table, name)
        matrix[rows, k] = values = np.where(np.isnan(values) & (rows == k), 0, values)
        table.reject(~(values >= 0), name, "is not a cost. Give a number that is not negative.")
    return matrix


def _columns(table: Table, roles: list[str]) -> list[str]:
    """By those names, or else in that order."""
    names = ["id" if role == "item" and not table.has(role) else role for role in roles]
    if all(map(table.has, names)):
        return names
    others = [name for name in table.frame.columns if not name.startswith(UNNAMED)]
    if len(others) != len(roles) or any(
        table.has(name) and table.find(name) != other for name, other in zip(names, others, strict=True)
    ):
        raise InputError(f"{table.path} needs the columns {', '.join(roles)}. It has {', '.join(others)}.")
    return others


def _positions(table: Table, column: str, ids: np.ndarray) -> np.ndarray:
    """An id may also come as `predict` wrote it, with a mark that keeps it from being a formula."""
    known, cells = pd.Index(ids, dtype="str"), table.text(column)
    if not known.is_unique:
        raise InputError(
            f"{table.path} names items by id, but the input has the id {known[known.duplicated()][0]!r} twice."
        )
    position = known.get_indexer(cells)
    if (position < 0).any():
        position = np.where(position < 0, pd.Index(defuse(known.to_series())).get_indexer(cells), position)
    table.reject(position < 0, column, "is not the id of an item in the input.")
    return position
