"""Routers: the best label so far for each item, and what asking someone would save."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from datamodules.reviews import ABSTAINED, ANONYMOUS, Outcomes, Reviews
from triage.decision.costs import Costs
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.decision.recalibration import Recalibration, bounded_context
from triage.estimation import fit_log_mean, softmax
from triage.reviewers.model import Evidence, ReviewerModel, chunks, every_class

LIKELY_TRUTHS = 16
"""For a final answer, what a person will cost is averaged over this many of the likeliest classes."""
LOOKAHEAD = 0.5
"""While more rounds are allowed, this share of a score is about them."""
LATER_CHOICE = 0.4
"""Scores are for an average reviewer. A choice beats that by most at first, when the best one is still free to ask."""
MAX_LOG_ERROR = 12.0


@dataclass
class Assessment:
    """Of n items, given the answers so far."""

    probabilities: np.ndarray
    """(n, K)"""
    label: np.ndarray
    score: np.ndarray
    """(n,) higher where asking one more person helps more."""
    names: list[str] = field(default_factory=list)
    """The reviewers that the router knows."""
    savings: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """From m sorted items and m positions in `names`, where one past the end is a newcomer, to what asking saves."""


class Router(Protocol):
    linear_share: float
    """It assesses predictions that were `blended` with this."""

    def assess(self, predictions: Predictions, answers: Reviews, costs: Costs, policy: Policy) -> Assessment: ...


def fit_router(
    predictions: Predictions, outcomes: Outcomes, costs: Costs, moves_labels: bool, unscored: Outcomes | None = None
) -> Router:
    share = predictions.best_share(outcomes.truth)
    predictions = predictions.blended(share, costs)
    if predictions.score is not None:
        return OwnScore(outcomes.reviews.names, share)
    if not costs.classes:
        return replace(QuantityRouter.fit(predictions, outcomes), linear_share=share)
    return replace(
        ClassRouter.fit(predictions, outcomes, costs if moves_labels else None, unscored), linear_share=share
    )


def final_answers(label: np.ndarray, answers: Reviews) -> np.ndarray:
    """A person's answer replaces the label. Of several, the first does."""
    label = label.copy()
    label[answers.item[::-1]] = answers.answer[::-1]
    return label


@dataclass
class OwnScore:
    """For a method that ranks the items itself, and perhaps the reviewers."""

    names: list[str]
    linear_share: float = 0.0

    def assess(self, predictions: Predictions, answers: Reviews, costs: Costs, policy: Policy) -> Assessment:
        assert predictions.score is not None
        if not costs.classes:
            return Assessment(
                predictions.logits[:, :0],
                final_answers(predictions.logits[:, 0].astype(float), answers),
                predictions.score.astype(float),
            )
        p = softmax(predictions.logits.astype(float))
        label = costs.cheapest(p)
        score = costs.incurred(p, label) if policy.by_confidence else predictions.score.astype(float)
        if predictions.by_reviewer is None:
            return Assessment(p, final_answers(label, answers), score)
        by_reviewer = np.c_[predictions.by_reviewer, predictions.by_reviewer.mean(1)]
        return Assessment(p, final_answers(label, answers), score, self.names, lambda item, who: by_reviewer[item, who])


@dataclass
class QuantityRouter:
    """Two Poisson regressions, from the critic's estimates of the model's and the human's log squared error."""

    weights: np.ndarray
    unit: float
    """The human's mean squared error, in which scores are given."""
    linear_share: float = 0.0

    @classmethod
    def fit(cls, predictions: Predictions, outcomes: Outcomes) -> "QuantityRouter":
        reviews, truth = outcomes.reviews, outcomes.truth[:, 0]
        human = reviews.mean((reviews.answer - truth[reviews.item]) ** 2, len(truth))
        unit = max(float(np.nanmean(human)), 1e-12) if len(reviews) else 1.0
        errors = np.stack([(predictions.logits[:, 0] - truth) ** 2, human]) / unit
        errors = errors.clip(max=10 * np.nanquantile(errors, 0.99) + 1)  # one wild input must not rule the fit
        evidence = cls._evidence(predictions)
        return cls(np.stack([fit_log_mean(evidence, *row) for row in zip(errors, np.eye(3)[1:], strict=True)]), unit)

    def assess(self, predictions: Predictions, answers: Reviews, costs: Costs, policy: Policy) -> Assessment:
        model, human = np.exp((self.weights @ self._evidence(predictions).T).clip(max=30))
        label = final_answers(predictions.logits[:, 0].astype(float), answers)
        return Assessment(predictions.logits[:, :0], label, model - human - costs.review / self.unit)

    @staticmethod
    def _evidence(predictions: Predictions) -> np.ndarray:
        return np.c_[np.ones(len(predictions)), predictions.context[:, :2].clip(-MAX_LOG_ERROR, MAX_LOG_ERROR)]


@dataclass
class Belief:
    """All that a reviewer's saving follows from."""

    posterior: np.ndarray
    label: np.ndarray
    evidence: Evidence
    earlier: np.ndarray
    """(n, H) how often each answer has been given."""
    asked: np.ndarray
    """(n,)"""


@dataclass
class ClassRouter:
    recalibration: Recalibration
    reviewers: ReviewerModel
    linear_share: float = 0.0

    @classmethod
    def fit(
        cls, predictions: Predictions, outcomes: Outcomes, costs: Costs | None, unscored: Outcomes | None = None
    ) -> "ClassRouter":
        """`unscored` items have no predictions that can be trusted, such as a network's own training items."""
        recalibration = Recalibration.fit(predictions, outcomes.truth, costs)
        evidence = Evidence.of(recalibration(predictions)[1], bounded_context(predictions))
        return cls(recalibration, ReviewerModel.fit(evidence, outcomes.truth, outcomes.reviews, unscored))

    def assess(self, predictions: Predictions, answers: Reviews, costs: Costs, policy: Policy) -> Assessment:
        shown, posterior = self.recalibration(predictions)
        label, asked = costs.cheapest(shown), np.bincount(answers.item, minlength=len(shown))
        score, evidence = costs.incurred(shown, label), Evidence.of(posterior, bounded_context(predictions))
        earlier = np.zeros((len(shown), self.reviewers.answers))
        if asked.max(initial=0) > (0 if policy.weighs_answers else 1):
            posterior, earlier = self.reviewers.weigh(evidence, posterior, answers)
            is_allowed = (earlier[:, : costs.classes] > 0) | policy.combine
            best = np.where(
                is_allowed.any(1), np.where(is_allowed, posterior @ costs.matrix, np.inf).argmin(1), ABSTAINED
            )
            shown, label = np.where(asked[:, None] > 0, posterior, shown), np.where(asked > 0, best, label)
        else:
            label = final_answers(label, answers)
        savings = partial(self._savings, Belief(posterior, label, evidence, earlier, asked), costs, policy)
        if not policy.by_confidence:
            is_open = np.flatnonzero(asked < policy.most)
            score[:] = 0
            score[is_open] = savings(is_open, np.full(len(is_open), ANONYMOUS)) - costs.review
            if policy.choose and self.reviewers.named:
                score[asked > 0] *= LATER_CHOICE
        return Assessment(shown, label, score, self.reviewers.names, savings)

    def _savings(
        self, belief: Belief, costs: Costs, policy: Policy, item: np.ndarray, reviewer: np.ndarray
    ) -> np.ndarray:
        """(m,) what asking each reviewer about each item is expected to save, before its price. `item` is sorted."""
        truths = costs.classes if policy.weighs_answers else min(costs.classes, LIKELY_TRUTHS)
        savings = np.empty(len(item))
        for part in chunks(len(item), truths * self.reviewers.answers):
            rows, local = np.unique(item[part], return_inverse=True)
            p = belief.posterior[rows]
            likely = np.argpartition(-p, truths - 1, 1)[:, :truths] if truths < costs.classes else every_class(p)
            joint = self.reviewers.likelihood(
                belief.evidence.take(rows), likely, local, reviewer[part], belief.earlier[rows]
            )
            weights = np.take_along_axis(p, likely, 1)
            joint *= (weights / weights.sum(1, keepdims=True)).T.take(local, 1)[:, None]
            now = costs.incurred(p, belief.label[rows])[local]
            if policy.weighs_answers:
                asked = belief.earlier[rows][local], belief.asked[rows][local]
                savings[part] = self._weighed_saving(now, joint, *asked, costs, policy)
            elif truths < costs.classes:
                savings[part] = now - np.einsum("thm,mth->m", joint, costs.of_answers[likely[local], : joint.shape[1]])
            else:
                savings[part] = now - np.tensordot(costs.of_answers[:, : joint.shape[1]], joint)
        return savings

    def _weighed_saving(
        self, now: np.ndarray, joint: np.ndarray, earlier: np.ndarray, asked: np.ndarray, costs: Costs, policy: Policy
    ) -> np.ndarray:
        """`joint` is (K, H, m): the chance of each truth together with each answer."""
        classes = costs.classes
        by_decision = np.tensordot(costs.matrix.T, joint, 1)
        allowed = by_decision
        if not policy.combine:
            is_given = (earlier.T[:classes, None] > 0) | np.eye(classes, joint.shape[1], dtype=bool)[..., None]
            allowed = np.where(is_given, by_decision, by_decision.max(0))
        saving = now - allowed.min(0).sum(0)
        # One answer often cannot change the label although two would. The cost of a label drawn at random from the
        # belief falls with every answer, so it stands in for the rounds to come.
        p = joint.sum(1)
        drawn_after = ((joint * by_decision).sum(0) / joint.sum(0).clip(1e-300)).sum(0)
        progress = (p * (costs.matrix.T @ p)).sum(0) - drawn_after
        return saving + LOOKAHEAD * (asked + 1 < policy.most) * (progress - saving)
