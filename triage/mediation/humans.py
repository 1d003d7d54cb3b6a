"""What `umpire_plus` adds to a posterior: it learns from the humans' decisions and treats each as evidence."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from triage.information import mutual_information
from triage.mediation.posteriors.lookahead import Lookahead
from triage.mediation.posteriors.online_gp import OnlineGP
from triage.reviewers.online import Observation, OnlineReviewers
from triage.stateful import Stateful

IMITATION_BASIS = 256
IMITATION_VARIANCE, IMITATION_NOISE = 0.3, 0.2
PROBABILITY_FLOOR = 1e-4
USELESSNESS_WEIGHT = 1.5
"""A human who is two thirds of the way to guessing teaches the model nothing for free."""
LASTING_WORTH, MODEL_HORIZON, TRUST_HORIZON = 0.3, 200, 50
"""What an answer teaches is worth half as much after so many rounds. About the model, some worth always remains."""
AUDITS_PER_LOG_ROUND, AUDIT_ROUNDS = 3, 10


class HumanEvidence(Stateful):
    state = ("imitation", "reliability", "audits")

    def __init__(self, width: int, classes: int, distance: float) -> None:
        gp = OnlineGP(torch.full((width,), distance), IMITATION_VARIANCE, classes, 1, IMITATION_BASIS)
        self.lookahead = Lookahead(gp)
        self.reliability = OnlineReviewers(classes)
        self.audits = 0
        self._one_hot, self._noise = np.eye(classes), np.array([IMITATION_NOISE])

    @property
    def imitation(self) -> OnlineGP:
        """Predicts the human's decision. Every round teaches it, so unlike the posterior it sees a fair sample."""
        return self.lookahead.settled()

    def warm_start(self, humans: dict[str, Any]) -> None:
        """A held-out item tells as much about trust as an audited round, so those audits count as done."""
        self.reliability.warm_start(humans)
        self.audits = int(_audits_due(len(humans["held_out"]["label"])))

    def imitate(self, point: Tensor, label: int) -> None:
        self.lookahead.add(point, self._one_hot[label], self._noise)

    def weigh(
        self, point: Tensor, samples: Tensor, human: int, reviewer: str | None
    ) -> tuple[Tensor, float, Observation]:
        """From (K, S) samples to (K,) probabilities given the human's decision, and what an answer is worth."""
        mean = samples.mean(-1).clamp(min=PROBABILITY_FLOOR)
        imitated, _ = self.lookahead.predict(point)
        observation = Observation(mean.log(), torch.from_numpy(imitated[:, 0].copy()), human, reviewer)
        self.imitate(point, human)
        probabilities, about_trust, uselessness = self.reliability.weigh(observation)
        if self._is_audit_due(observation, probabilities):
            self.audits += 1
            return probabilities, math.log(len(mean)), observation
        joint = samples * (probabilities / mean)[:, None]
        evidence = joint.sum(0)
        about_model = mutual_information((joint / evidence).numpy(), (evidence / evidence.sum()).numpy())
        return probabilities, self._worth(about_model, about_trust, uselessness), observation

    def predict(self, points: Tensor, mean: Tensor) -> Tensor:
        """(n, K) probabilities without a human's decision, from the posterior's (n, K) `mean`."""
        return self.reliability.model(mean.clamp(min=PROBABILITY_FLOOR).log(), self.imitation.mean(points).T)

    def _is_audit_due(self, observation: Observation, probabilities: Tensor) -> bool:
        """Misplaced trust never requests, and so is never corrected. A few disputes, ever rarer, go to the expert."""
        if self.audits >= _audits_due(self.lookahead.count) or probabilities.argmax() != observation.human:
            return False
        return (
            int(self.reliability.model(observation.log_mean[None], observation.imitated[None]).argmax())
            != observation.human
        )

    def _worth(self, about_model: float, about_trust: float, uselessness: float) -> float:
        """Paying to teach the model helps only as far as the humans do not teach it for free, and most early on."""
        rounds = self.lookahead.count
        need, timeliness = min(1, USELESSNESS_WEIGHT * uselessness), LASTING_WORTH + 1 / (1 + rounds / MODEL_HORIZON)
        return need * timeliness * about_model + about_trust / (1 + rounds / TRUST_HORIZON)


def _audits_due(rounds: int) -> float:
    return AUDITS_PER_LOG_ROUND * math.log1p(rounds / AUDIT_ROUNDS)
