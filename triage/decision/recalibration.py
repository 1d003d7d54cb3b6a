"""From a model's output to probabilities that come true as often as they say."""

from dataclasses import dataclass, field

import numpy as np

from triage.decision.costs import Costs
from triage.decision.predictions import Predictions
from triage.estimation import SoftmaxRegression, Term, Weights, softmax, total_logits

MAX_GAP, BEND = 40.0, 4.0
"""A logit's gap to the largest counts in full up to about BEND. How much it counts beyond that is fitted."""
MAX_CONTEXT = 4.0
SLIP = 1e-3
LEAST_SHARPNESS = -0.95
"""With this and a tail that is not negative, the model's own order of the classes is never turned round."""


@dataclass
class Recalibration:
    model: Weights = field(default_factory=dict)
    """Gives the label. Without weights, the probabilities are the model's own."""
    belief: Weights = field(default_factory=dict)
    """May also read the critic, and tells how likely that label is to be wrong."""

    @classmethod
    def fit(cls, predictions: Predictions, truth: np.ndarray, costs: Costs | None) -> "Recalibration":
        """With `costs`, classes may also be shifted if that costs no more. Without, only the sharpness changes."""
        terms, offset = _terms(predictions)
        regression = SoftmaxRegression(truth, np.ones(len(truth)), offset, SLIP)
        regression.add(terms, {"sharpness": 1.0, "tail": 0.5})
        if regression.weights["tail"] < 0:
            regression = SoftmaxRegression(truth, np.ones(len(truth)), offset, SLIP)
            regression.add(terms, {"sharpness": 1.0})
        regression.weights["sharpness"] = regression.weights["sharpness"].clip(LEAST_SHARPNESS)
        model, rest = regression.weights, ["bias", "context sharpness", "context bias", "critic"]
        if costs:  # beside a critic, the context is the critic's too
            regression.add_supported({name: terms[name] for name in (rest[:1] if "critic" in terms else rest[:-1])})
            labels = [
                costs.cheapest(softmax(total_logits(terms, each, offset))) for each in (regression.weights, model)
            ]
            shifted, unshifted = (costs.incurred(truth, label).sum() for label in labels)
            model = regression.weights if shifted <= unshifted else model
        if "critic" in terms or not costs:
            regression.add_supported({name: terms[name] for name in rest if name in terms.keys() - regression.terms})
        return cls(model, regression.weights)

    def __call__(self, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """The model's (n, K) probabilities, and the belief."""
        if not self.model:
            return (own := softmax(predictions.logits.astype(float))), own
        terms, offset = _terms(predictions)
        model = softmax(total_logits(terms, self.model, offset))
        is_same = self.belief.keys() == self.model.keys()
        return model, model if is_same else softmax(total_logits(terms, self.belief, offset))


def bounded_context(predictions: Predictions) -> np.ndarray:
    return predictions.context.astype(float).clip(-MAX_CONTEXT, MAX_CONTEXT)


def _below_largest(logits: np.ndarray) -> np.ndarray:
    return (logits - logits.max(1, keepdims=True).astype(float)).clip(-MAX_GAP)


def _bent(logits: np.ndarray) -> np.ndarray:
    return -BEND * np.log1p(-_below_largest(logits) / BEND)


def _terms(predictions: Predictions) -> tuple[dict[str, Term], np.ndarray]:
    logits, context, ones = _bent(predictions.logits), bounded_context(predictions), np.ones((len(predictions), 1))
    terms = {
        "sharpness": Term(ones, logits),
        "tail": Term(ones, _below_largest(predictions.logits) - logits),
        "bias": Term(ones, per_class=True),
        "context sharpness": Term(context, logits),
        "context bias": Term(context, per_class=True),
    }
    if predictions.critic is not None:
        terms["critic"] = Term(ones, _bent(predictions.critic) - logits)
    return terms, logits
