"""Error on real people's decisions, over the confidence threshold's on the same model and budget."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import triage
from benchmarks.bench import Bench, Row
from datamodules.reviews import Outcomes
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.workflows import own_model
from triage.workflows.plan import Plan

SPLITS = 10
BUSIEST = 10
_FINAL = [Policy(budget) for budget in (0.1, 0.2, 0.4)]
POLICIES = {
    "imagenet16h": [
        *_FINAL,
        Policy(0.2, True),
        Policy(0.2, True, True, 3),
        Policy(0.4, True, True, 3),
        Policy(1, True, True, 5),
    ],
    "cifar10h": [*_FINAL, Policy(0.8, True, False, 3), Policy(0.8, True, False, 5)],
    "sentiment": [*_FINAL, Policy(0.4, True, True, 3), Policy(1, True, True, 3)],
}


def policies(bench: Bench) -> Iterator[Row]:
    """As `triage train --seed S` fits and tests them. With the answer final, also fitted on a tenth of those items."""
    for name in filter(bench.source, POLICIES):
        items, found = triage.load("table", **_columns(bench, name)), defaultdict(list)
        for seed in range(SPLITS):
            scores = own_model.score(Plan(items, Costs.of_errors(len(items.classes)), Policy()), seed)[1]
            assert scores.held_out
            rows = _a_tenth(scores.held_out.outcomes, seed)
            tenth = replace(
                scores.held_out,
                predictions=scores.held_out.predictions.take(rows),
                outcomes=scores.held_out.outcomes.take(rows),
            )
            for fitted, held_out, tried in (("all", scores.held_out, POLICIES[name]), ("a tenth", tenth, _FINAL)):
                for policy in tried:
                    found[fitted, policy].append(
                        held_out.calibrate(policy).evaluate(scores.predictions, scores.outcomes)
                    )
        for (fitted, policy), figures in found.items():
            frame = pd.DataFrame(figures)
            ours, threshold = frame["system_error"], frame["threshold_error"]
            allowed = (
                ["combine"] * policy.combine + ["choose"] * policy.choose + [f"up to {policy.most}"] * (policy.most > 1)
            )
            yield {
                "Data": name,
                "Fitted on": fitted,
                "Budget": policy.budget,
                "Allowed": ", ".join(allowed),
                "Threshold": threshold.mean(),
                "System": ours.mean(),
                "Ratio": ours.mean() / threshold.mean(),
                "±": (ours - threshold).sem() / threshold.mean(),
                "Reviews": frame["reviews_per_item"].mean(),
            }


def team(bench: Bench) -> Iterator[Row]:
    """The ten busiest reviewers of `sentiment` with equal capacities, on the items that any of them saw."""
    if not bench.source("sentiment"):
        return
    data = _columns(bench, "sentiment")
    items, decisions = pd.read_csv(data["path"]), pd.read_csv(data["annotations"])
    decisions = decisions[decisions["reviewer"].isin(busiest := decisions["reviewer"].value_counts().index[:BUSIEST])]
    data |= {"path": items[items["item"].isin(decisions["item"])], "annotations": decisions}
    for budget in (0.2, 0.4):
        review = {"team": pd.DataFrame({"reviewer": busiest, "capacity": budget / BUSIEST})}
        settings = {"methods": ["triage", "team_one_vs_all", "deccaf"], "budgets": budget, "seeds": list(range(SPLITS))}
        with redirect_stdout(io.StringIO()):
            results = triage.compare("table", bench.new_path(), data=data, review=review, **settings)
        costs = results.pivot_table("system_cost", "seed", "method", sort=False)
        for method in costs:
            behind, reviews = costs[method] - costs["triage"], results.query("method == @method")["reviews_per_item"]
            yield {
                "Budget": budget,
                "Method": method,
                "Cost": costs[method].mean(),
                "±": behind.sem(),
                "Reviews": reviews.mean(),
            }


def _columns(bench: Bench, name: str) -> dict[str, Any]:
    folder = bench.source(name)
    assert folder
    columns = {"path": folder / "items.csv", "id": "item", "label": "truth", "probabilities": "p_*"}
    if name == "cifar10h":
        return columns | {"votes": "votes_*"}
    context = {"group": "image", "features": "noise_level"} if name == "imagenet16h" else {}
    return columns | context | {"annotations": folder / "decisions.csv"}


def _a_tenth(outcomes: Outcomes, seed: int) -> np.ndarray:
    unit = np.arange(len(outcomes)) if outcomes.groups is None else outcomes.groups
    units = np.unique(unit)
    return np.flatnonzero(np.isin(unit, np.random.default_rng(seed).choice(units, len(units) // 10, replace=False)))
