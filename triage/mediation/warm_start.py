"""What a finished training run hands to a mediator, besides its model."""

from typing import Any

import numpy as np
from scipy.special import logit, logsumexp

from datamodules.reviews import ABSTAINED, ANONYMOUS, Outcomes, Reviews
from triage.decision.costs import Costs
from triage.decision.held_out import some_rows
from triage.decision.predictions import Predictions
from triage.decision.router import ClassRouter
from triage.estimation import SoftmaxRegression, Term, softmax
from triage.reviewers.model import Evidence, ReviewerModel

MAX_HELD_OUT_ITEMS = 2500
MAX_CELLS = 50_000_000
MIN_CHANCE = 1e-3


def describe(
    logits: np.ndarray, outcomes: Outcomes, unscored: Outcomes | None, feature_distance: float
) -> dict[str, Any]:
    """The reviewer model in the form that `OnlineReviewers` starts from, and held-out items to weigh its trust by."""
    seen = np.unique(outcomes.reviews.item)
    rows, classes = (
        seen[some_rows(len(seen), min(MAX_HELD_OUT_ITEMS, MAX_CELLS // logits.shape[1] ** 2))],
        logits.shape[1],
    )
    predictions, outcomes = Predictions(logits[rows], logits[rows, :0]), outcomes.take(rows)
    router = ClassRouter.fit(predictions, outcomes, Costs.of_errors(classes), unscored)
    belief, model = router.recalibration(predictions)[1], router.reviewers
    confusion, class_bias = _for_any_item(predictions.logits, belief, outcomes.reviews, model)
    reviewers = np.concatenate([each.reviews.reviewer for each in (outcomes, unscored) if each])
    decisions = np.bincount(reviewers[reviewers != ANONYMOUS], minlength=len(model.names))
    skills = model.named.get("own skill", np.zeros((0, 1)))[:, 0]
    return {
        "feature_distance": feature_distance,
        "confusion": confusion.tolist(),
        "class_bias": class_bias.tolist(),
        "skills": {
            name: (skill, count)
            for name, skill, count in zip(model.names, skills.tolist(), decisions.tolist(), strict=False)
        },
        "held_out": {
            "logits": predictions.logits.astype(float).round(3).tolist(),
            "label": outcomes.truth.argmax(1).tolist(),
            "votes": outcomes.reviews.votes(len(rows), classes).toarray().round(3).tolist(),
        },
    }


def _for_any_item(
    logits: np.ndarray, belief: np.ndarray, reviews: Reviews, model: ReviewerModel
) -> tuple[np.ndarray, np.ndarray]:
    """The one confusion matrix, and shift of the logits, that come nearest to the reviewer model's posteriors.

    A round cannot afford that model's terms for the item, and its mean confusion would overstate what a decision says,
    since people and the model err on the same items.
    """
    evidence, classes = Evidence.of(belief, logits[:, :0]), logits.shape[1]
    mean = np.log(model.confusion(evidence, belief + 1e-9)[:, :classes].clip(MIN_CHANCE))
    said = reviews.where(reviews.answer != ABSTAINED)
    alone = Reviews.of(np.arange(len(said)), said.answer)
    posterior = model.weigh(evidence.take(said.item), belief[said.item], alone)[0]
    own, ones = logits[said.item].astype(float), np.ones((len(said), 1))
    regression = SoftmaxRegression(
        posterior, said.weight / said.totals(len(logits))[said.item], own + mean.T[said.answer]
    )
    terms = {"sharpness": Term(ones, own), "change": Term(np.eye(classes)[said.answer], per_class=True)}
    regression.add(terms, dict.fromkeys(terms, 1.0))
    says = mean + regression.weights["change"].T
    return softmax(says), logsumexp(says, 1)


def from_format_1(humans: dict[str, Any]) -> dict[str, Any]:
    """That format kept the held-out items too, and each reviewer's plain accuracy."""
    logits, label, votes = (np.array(humans["held_out"][name]) for name in ("logits", "label", "votes"))
    item, answer = np.nonzero(votes)
    outcomes = Outcomes(np.eye(logits.shape[1])[label], Reviews.of(item, answer, weight=votes[item, answer]))
    team = (np.trace(humans["confusion"]) + 0.5) / (np.sum(humans["confusion"]) + 1)
    skills = {
        record["reviewer"]: (float(logit((record["accuracy"] * count + team) / (count + 1)) - logit(team)), count)
        for record in humans["reviewers"]
        if (count := record["decisions"])
    }
    return describe(logits, outcomes, None, humans["feature_distance"]) | {"skills": skills}
