"""A quick look at a model in training, to tell its checkpoints apart. It fits no router, and is optimistic."""

import numpy as np

from datamodules.reviews import Outcomes
from triage.decision.costs import Costs
from triage.decision.figures import Performance
from triage.decision.rule import allowance, defer
from triage.estimation import softmax


def quick_figures(
    logits: np.ndarray, score: np.ndarray, outcomes: Outcomes, costs: Costs, budget: float
) -> dict[str, float]:
    """With the best threshold on `score` within the budget. An item that nobody saw counts as the model's."""
    label = costs.cheapest(softmax(logits.astype(float))) if costs.classes else logits[:, 0]
    human = Performance.of_human(outcomes, costs)
    model_cost, model_error = (each.incurred(outcomes.truth, label) for each in (costs, Costs.of_errors(costs.classes)))
    gains = np.nan_to_num(model_cost - human.cost.values)
    helpful = int(np.r_[0, gains[np.argsort(-score, kind="stable")].cumsum()].argmax())
    deferred = defer(score.astype(float), -np.inf, min(helpful, allowance(min(budget, 1), len(score))))
    cost = model_cost - deferred * gains
    return {
        "system_cost": float(cost.mean()),
        "system_cost_se": float(cost.std() / len(cost) ** 0.5),
        "system_error": float((model_error - deferred * np.nan_to_num(model_error - human.error.values)).mean()),
        "model_error": float(model_error.mean()),
        "deferral_rate": float(deferred.mean()),
    }
