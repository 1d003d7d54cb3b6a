"""What other budgets and other ways of working would give on the same test items."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from datamodules.errors import InputError
from datamodules.reviews import Outcomes
from triage.decision.figures import Performance, summary
from triage.decision.held_out import HeldOut, check_policy, some_rows
from triage.decision.predictions import Predictions
from triage.decision.recalibration import bounded_context
from triage.decision.replay import Replay, replay
from triage.decision.router import ClassRouter
from triage.decision.system import System
from triage.reviewers.model import Evidence

MAX_ITEMS = 10_000
"""An overview of more takes a sample."""
OPINIONS = 3
REFERENCE_ITEMS = 200


def sample(predictions: Predictions, outcomes: Outcomes) -> tuple[Predictions, Outcomes]:
    rows = some_rows(len(outcomes), MAX_ITEMS)
    return predictions.take(rows), outcomes.take(rows)


def budget_curve(held_out: HeldOut, system: System, predictions: Predictions, outcomes: Outcomes) -> pd.DataFrame:
    """Without capacities."""
    policy = replace(system.policy, team=None)
    played = replay(held_out.router, system.costs, policy, predictions, outcomes, system.seed)
    rows = []
    for budget in sorted({policy.budget, *(np.arange(21) / 20 * max(1, np.ceil(policy.budget)))}):
        made = played.is_made & played.wanted(held_out.threshold(replace(policy, budget=budget)))
        rows.append(
            {"budget": budget} | summary({"system": Performance.of(played, made, outcomes, system.costs)}, outcomes)
        )
    return pd.DataFrame(rows)


def ladder(
    held_out: HeldOut, system: System, predictions: Predictions, outcomes: Outcomes, has_own_truth: bool
) -> pd.DataFrame:
    """Each step adds to those before it, under the same budget. One that the data cannot support is left out.

    Where truth is the reviewers' own majority, asking again would only uncover it, so that step is left out too.
    """
    own = system.policy
    policy = replace(
        own, budget=min(own.budget, 1), combine=False, choose=False, most=1, team=None, by_confidence=False
    )
    steps = held_out.calibrate(policy).performances(predictions, outcomes)
    found = {
        "Human alone": steps["human"],
        "Model alone": steps["model"],
        "Confidence threshold": steps.get("threshold"),
    }
    found["Router"] = steps["system"]
    changes: dict[str, dict] = {
        "With combining": {"combine": True},
        "With choosing who": {"choose": True, "team": own.team},
    }
    if has_own_truth:
        changes["With second opinions"] = {"most": own.most if own.most > 1 else OPINIONS, "budget": own.budget}
    for name, change in changes.items():
        try:
            check_policy(replace(policy, **change), system.costs, held_out.outcomes.reviews, held_out.routing)
        except InputError:
            continue
        policy = replace(policy, **change)
        played = replace(system, router=held_out.router, policy=policy, threshold=held_out.threshold(policy)).replay(
            predictions, outcomes
        )
        found[name] = Performance.of(played, played.is_made, outcomes, system.costs)
    return pd.DataFrame([{"step": name} | summary({"system": each}, outcomes) for name, each in found.items() if each])


def confusions(played: Replay, outcomes: Outcomes) -> dict[str, np.ndarray]:
    """(K, K + 1) items by truth and decision, the last being "cannot tell". Unrecorded answers are left out."""
    reviews, classes = outcomes.reviews, outcomes.truth.shape[1]
    last = np.take_along_axis(played.label, played.is_made.sum(1)[:, None], 1)[:, 0]
    decided = {
        "human": (reviews.item, reviews.answer, reviews.weight / reviews.totals(len(outcomes))[reviews.item]),
        "model": (played.item, played.label[:, 0], played.weight),
        "system": (played.item, np.nan_to_num(last), played.weight * ~np.isnan(last)),
    }
    return {
        name: (
            csr_array((weight, (label.astype(int) % (classes + 1), item)), (classes + 1, len(outcomes)))
            @ (outcomes.truth * _counts(outcomes)[:, None])
        ).T
        for name, (item, label, weight) in decided.items()
    }


def reviewer_figures(system: System, played: Replay, predictions: Predictions, outcomes: Outcomes) -> pd.DataFrame:
    """By name: reviews given per item and, where reviewers differ, their accuracy had all seen the same items."""
    names, asked = outcomes.reviews.names, played.is_made & (played.reviewer >= 0)
    weight = played.weight * _counts(outcomes)[played.item]
    load = np.bincount(played.reviewer[asked], (weight[:, None] * asked)[asked], len(names)) / weight.sum()
    figures = pd.DataFrame({"load": load}, pd.Index(names, name="reviewer", dtype="str"))
    if isinstance(router := system.router, ClassRouter) and router.reviewers.named:
        rows = some_rows(
            len(outcomes), max(10, REFERENCE_ITEMS * 2000 // max(2000, len(names) * router.reviewers.answers))
        )
        sampled = predictions.take(rows).blended(router.linear_share, system.costs)
        evidence = Evidence.of(router.recalibration(sampled)[1], bounded_context(sampled))
        figures["pooled_accuracy"] = router.reviewers.accuracies(evidence, outcomes.truth[rows])[
            router.reviewers.index_of(names)[:-1]
        ]
    return figures


def _counts(outcomes: Outcomes) -> np.ndarray:
    return np.ones(len(outcomes)) if outcomes.weights is None else outcomes.weights
