"""The router that model folders and checkpoints of format 1 hold. It is opened, and never fitted."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from datamodules.reviews import Reviews
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.router import Assessment, final_answers
from triage.estimation import softmax


@dataclass
class BlendRouter:
    """Two logistic regressions: the chance that the model is wrong, and that the human is."""

    weights: np.ndarray
    linear_share: float = 0.0

    def assess(self, predictions: Predictions, answers: Reviews, costs: Costs, policy: Policy) -> Assessment:
        assert predictions.critic is not None
        p = softmax(predictions.logits.astype(float))
        is_label = np.arange(costs.classes) == p.argmax(1)[:, None]
        doubts = [
            logsumexp(np.where(is_label, -np.inf, z), 1) - z[is_label] for z in (predictions.logits, predictions.critic)
        ]
        model, human = expit(
            self.weights @ np.column_stack([np.ones(len(p)), *doubts, predictions.context, is_label]).T
        )
        return Assessment(
            p, final_answers(p.argmax(1), answers), 1 - p.max(1) if policy.by_confidence else model - human
        )
