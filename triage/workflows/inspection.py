"""`triage inspect`: what was understood of the data, without loading a model."""

from functools import partial
from typing import Any

import numpy as np

from datamodules import catalog, tabular
from datamodules.columns import check_feature, column_type
from datamodules.config import DataConfig
from datamodules.errors import InputError, some_of
from datamodules.files.table import Table
from datamodules.items import Items
from datamodules.roles import named_columns
from datamodules.sources.datasets import is_own_dataset
from datamodules.splits import check_trainable, split
from triage.config import TrainConfig
from triage.console import console, print_table
from triage.decision.held_out import check_policy, check_size
from triage.report.words import number
from triage.serving.tables import read_costs, read_policy
from triage.workflows.text_lengths import measure_text_lengths, print_text_lengths

SHOWN_ROWS = 40


def run(config: TrainConfig) -> dict[str, Any]:
    """It fails only on a file that cannot be read at all."""
    table = _own_table(config.data)
    found: dict[str, Any] = dict.fromkeys(["items", "decisions", "reviewers", "ties", "human_error"])
    found |= {"classes": [], "features": [], "notes": [], "problems": []}
    roles = {name: role for role, names in named_columns(config.data).items() for name in names}
    try:
        items = catalog.read(config.data) if table is None else tabular.from_table(table, config.data)
    except InputError as error:
        if table is None:
            raise
        found["problems"].append(str(error))
        roles = {column: role for name, role in roles.items() for column in table.matching(name)}
    else:
        found |= _figures(items) | {"problems": _problems(config, items)}
        if items.schema.kind == "text":
            found["text_lengths"], problems = measure_text_lengths(items, config.model)
            found["problems"] += problems
        roles = items.reading.roles | {name: f"left out: {why}" for name, why in items.reading.left_out.items()}
        table = items.inputs if table is None else table
        console.print(short_form(items))
    names = table.frame.columns.drop_duplicates(keep=False)
    types = {name: "category" if name in config.data.categorical else column_type(table, name) for name in names}
    found |= {
        "rows": len(table),
        "columns": {name: {"role": roles.get(name, "unused"), "type": types[name]} for name in names},
    }
    _print(found)
    return found


def short_form(items: Items) -> str:
    figures, schema = _figures(items), items.schema
    task = f"{len(items.classes):,} classes ({some_of(items.classes, 10)})" if items.classes else "a regression"
    who = f" by {figures['reviewers']:,} reviewers" if figures["reviewers"] > 1 else ""
    lines = [f"{len(items):,} items, {task}, {figures['decisions']:,} decisions{who}."]
    if figures["human_error"] is not None:
        lines[0] += f" Where it can be scored, one person's error is {number(figures['human_error'])}."
    if schema.kind != "features":
        lines.append(f"Inputs: {schema.kind}, from {some_of(schema.columns, 10)}.")
    if schema.features:
        lines.append(f"Features: {some_of(schema.features)}.")
    return "\n".join([*lines, *items.reading.remarks])


def _own_table(config: DataConfig) -> Table | None:
    is_table = config.name == "table" and config.path is not None and not is_own_dataset(config.path)
    return tabular.read_source(config) if is_table else None


def _figures(items: Items) -> dict[str, Any]:
    reviews, reviewers, scored = items.reviews, items.reviewers(), ~np.isnan(items.human_error)
    counts = np.ravel(items.truth.sum(0)).round(6).tolist() if items.classes else []
    return {
        "items": len(items),
        "decisions": round(reviews.weight.sum()) if reviews.are_counted else len(np.unique(reviews.item)),
        "reviewers": len(np.unique(reviews.reviewer[reviews.reviewer >= 0])),
        "ties": int(items.is_tied.sum()),
        "classes": items.classes,
        "features": items.schema.features,
        "human_error": round(float(items.human_error[scored].mean()), 12) if scored.any() else None,
        "items_by_class": dict(zip(items.classes, counts, strict=True)),
        "by_reviewer": [] if reviewers is None else reviewers.round(12).to_dict("records"),
        "notes": items.reading.remarks,
    }


def _problems(config: TrainConfig, items: Items) -> list[str]:
    def decisions() -> None:
        policy = read_policy(config.review, config.budget)
        check_policy(policy, read_costs(config.costs, items.classes), items.reviews, "savings")
        check_trainable(items, splits := split(items, config.seed))
        check_size(
            len(splits.held_out) if items.schema.kind != "probabilities" else len(items) - len(splits.test), policy
        )

    def feature(column: str) -> None:
        check_feature(items.inputs, column, column in items.schema.categorical)

    problems = list(items.reading.problems)
    for check in [partial(decisions), *(partial(feature, column) for column in items.schema.features)]:
        try:
            check()
        except InputError as error:
            problems.append(str(error))
    return problems


def _print(found: dict[str, Any]) -> None:
    columns = [(name, about["type"], about["role"]) for name, about in found["columns"].items()]
    reviewers = sorted(found.get("by_reviewer", ()), key=lambda row: -row["decisions"])
    tables = {
        "Columns": (["", "Type", "Role"], columns),
        "Classes": (["", "Items"], list(found.get("items_by_class", {}).items())),
        "Reviewers": (
            ["", "Decisions", "Error"],
            [(r["reviewer"], r["decisions"], r.get("squared_error", 1 - r.get("accuracy", 0))) for r in reviewers],
        ),
    }
    for title, (headings, rows) in tables.items():
        if rows:
            print_table(
                title if len(rows) <= SHOWN_ROWS else f"{title}: {SHOWN_ROWS} of {len(rows):,}",
                headings,
                rows[:SHOWN_ROWS],
            )
    if "text_lengths" in found:
        print_text_lengths(found["text_lengths"])
    for problem in found["problems"]:
        console.print(f"`train` would refuse: {problem}")
    if not found["problems"]:
        console.print("Ready to train.")
