"""The reviewer model while decisions stream in: how far to trust the human, the model, and an imitation of the human.

A hypothesis is a point of a small grid, and says

    P(y | x, ỹ) ∝ p(y | x)^sharpness · exp(imitation · f(y | x)) · C(ỹ | y; trust)

where p is the posterior's mean, and f predicts the humans' decisions. C is the `ReviewerModel`'s confusion with its
logits scaled by the trust: as fitted on a run's held-out items or, from scratch, that of its skill alone. Two things
weigh the hypotheses:

- Answers, through P(y | x, ỹ). Whether to request is decided from x and ỹ, so however biased a sample the requested
  rounds are, this conditional is not.
- The latest decisions, requested or not, through P(ỹ | x). They cost nothing and show at once when a human gets worse.
  Their memory is short, because real mistakes cluster on hard items and in bulk would mislead.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from triage.information import mutual_information
from triage.reviewers.model import Evidence, ReviewerModel
from triage.stateful import Stateful

TRUST = (-0.3, 0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.3, 1.7)
"""Exponents on the reference confusion matrix. At 0 a decision says nothing."""
SHARPNESS = (0.5, 0.75, 1.0, 1.5, 2.3, 3.5)
IMITATION = (0.0, 1.0, 2.0, 4.0, 7.0, 12.0)
REFERENCE_ERROR = 0.1
RECENT_ROUNDS = 60
CHANGE_PER_ANSWER = 0.005
"""The chance that, since the last answer, the human's reliability has changed; and likewise the models' worth."""
PERSONAL_SHARE = 0.3
"""The chance that a new reviewer is unlike the others."""
MAX_REVIEWERS = 10_000
MAX_RECORD = 100
"""A reviewer's past counts as at most this many answers, so that it can be lived down."""
PERSONAL_CHANGE_PER_ANSWER = 0.02
IMITATION_PENALTY = 2.0
"""Log odds against each unit of imitation after a warm start: the model has already learnt from these humans."""


class Observation(NamedTuple):
    """What was known of an item when it was decided."""

    log_mean: Tensor
    imitated: Tensor
    human: int
    reviewer: str | None


class OnlineReviewers(Stateful):
    """Tensors over hypotheses are (B, T): blends of the two models by levels of trust. Classes come first."""

    state = ("log_confusion", "class_bias", "from_answers", "from_recent", "reviewers")

    def __init__(self, classes: int) -> None:
        self.blends = torch.cartesian_prod(torch.tensor(SHARPNESS), torch.tensor(IMITATION)).double()
        team = ReviewerModel.of_accuracy(classes, 1 - REFERENCE_ERROR)
        anything = Evidence.of(np.full((1, classes), 1 / classes), np.zeros((1, 0)))
        self.log_confusion = _at_each_trust(torch.from_numpy(team.confusion(anything, np.ones((1, classes)))).log())
        self.class_bias = torch.zeros(classes, 1).double()
        self.from_answers = torch.ones(len(self.blends), len(TRUST)).double() / (len(self.blends) * len(TRUST))
        self.from_recent = torch.zeros_like(self.from_answers)
        self.reviewers: dict[str, Tensor] = {}
        """(2, B, T) log likelihoods of each one's answered and recent decisions; the most recently seen last."""

    def warm_start(self, humans: dict[str, Any]) -> None:
        """Start from what `describe` found."""
        log_mean, label, votes = (torch.tensor(humans["held_out"][name]) for name in ("logits", "label", "votes"))
        self.log_confusion = _at_each_trust(torch.tensor(humans["confusion"]).double().log())
        self.class_bias = torch.tensor(humans["class_bias"]).double()[:, None]
        log_likelihood = torch.zeros_like(self.from_answers)
        for logits, truth, shares in zip(log_mean.double(), label.tolist(), votes.tolist(), strict=True):
            for human, share in enumerate(shares):
                if share:
                    joint = self._joint(Observation(logits, torch.zeros_like(logits), human, None))
                    log_likelihood += share * (joint[truth] / joint.sum(0)).log()
        log_likelihood -= self.blends[:, 1:] * IMITATION_PENALTY
        self.from_answers = log_likelihood.flatten().softmax(0).view_as(log_likelihood)
        self._allow_for_change()
        odds = self.log_confusion.diagonal().exp().mean(1).logit()
        for name, (skill, decisions) in list(humans["skills"].items())[-MAX_REVIEWERS:]:
            own = (odds[TRUST.index(1.0)] + skill).sigmoid()
            self._record(name)[0] += min(decisions, MAX_RECORD) * (
                own * F.logsigmoid(odds) + (1 - own) * F.logsigmoid(-odds)
            )

    def model(self, log_mean: Tensor, imitated: Tensor) -> Tensor:
        """(n, K) probabilities from the two models alone, for (n, K) inputs."""
        return self._blended(log_mean, imitated).softmax(1) @ self._weights(None).sum(1)

    def weigh(self, observation: Observation) -> tuple[Tensor, float, float]:
        """Take in one decision.

        Returns (K,) probabilities given it; what an answer would teach about the hypotheses; and how little the
        human's decisions teach the model, from 0 for a perfect human to 1 for a useless one.
        """
        joint = self._joint(observation)
        likelihood = joint.sum(0)
        log_likelihood = likelihood.log()
        self.from_recent.mul_(1 - 1 / RECENT_ROUNDS).add_(log_likelihood)
        if observation.reviewer is not None:
            self._record(observation.reviewer)[1].mul_(1 - 1 / RECENT_ROUNDS).add_(log_likelihood)
        weights = self._weights(observation.reviewer)
        given_human = (joint / likelihood).flatten(1)
        classes = len(joint)
        error = 1 - float(self.log_confusion.diagonal().exp().mean(1) @ weights.sum(0))
        information = mutual_information(given_human.numpy(), weights.flatten().numpy())
        return given_human @ weights.flatten(), information, min(1.0, error * classes / (classes - 1))

    def learn(self, observation: Observation, label: int) -> None:
        joint = self._joint(observation)
        likelihood = joint[label] / joint.sum(0)
        self.from_answers *= likelihood
        self._allow_for_change()
        if observation.reviewer is not None:
            self._record(observation.reviewer)[0].mul_(1 - PERSONAL_CHANGE_PER_ANSWER).add_(likelihood.log())

    def _blended(self, log_mean: Tensor, imitated: Tensor) -> Tensor:
        """(..., K, B) logits under each blend."""
        return torch.stack([log_mean, imitated], -1) @ self.blends.T + self.class_bias

    def _joint(self, observation: Observation) -> Tensor:
        """(K, B, T) P(y, ỹ | x) under each hypothesis."""
        log_prior = self._blended(observation.log_mean, observation.imitated).log_softmax(0)
        return (log_prior[:, :, None] + self.log_confusion[:, None, observation.human]).exp_()

    def _weights(self, reviewer: str | None) -> Tensor:
        shared = (self.from_answers.log() + self.from_recent).flatten().softmax(0).view_as(self.from_answers)
        if reviewer is None:
            return shared
        blend = shared.sum(1, keepdim=True)
        prior = torch.lerp(shared, blend / len(TRUST), PERSONAL_SHARE).clamp(min=1e-300)
        return blend * (prior.log() + self.reviewers[reviewer].sum(0)).softmax(1)

    def _allow_for_change(self) -> None:
        weights = self.from_answers / self.from_answers.sum()
        for axis in (0, 1):
            weights = torch.lerp(weights, weights.mean(axis, keepdim=True), CHANGE_PER_ANSWER)
        self.from_answers = weights

    def _record(self, reviewer: str) -> Tensor:
        record = self.reviewers.pop(reviewer, None)
        self.reviewers[reviewer] = self.from_recent.new_zeros(2, *self.from_recent.shape) if record is None else record
        if len(self.reviewers) > MAX_REVIEWERS:
            del self.reviewers[next(iter(self.reviewers))]
        return self.reviewers[reviewer]


def _at_each_trust(log_confusion: Tensor) -> Tensor:
    """(K truths, K decisions, T)"""
    return (log_confusion[..., None] * torch.tensor(TRUST)).log_softmax(1)
