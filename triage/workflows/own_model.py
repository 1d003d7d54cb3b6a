"""Fit a system on a file's own probabilities. There is no network, so all but the test items are held out."""

from dataclasses import replace

import numpy as np

from datamodules.errors import InputError
from datamodules.inputs.others import complete
from datamodules.seen import input_hashes
from datamodules.splits import trainable_split
from triage.decision.held_out import HeldOut
from triage.decision.policy import Policy
from triage.serving.model_folder import Bundle, own_predictions
from triage.workflows.plan import Plan
from triage.workflows.results import Scores

METHODS = ("triage", "full_automation", "selective")


def policy_of(method: str, policy: Policy) -> Policy:
    if method not in METHODS:
        raise InputError(
            f"The method {method} trains a network, and --data.probabilities takes its place. Use triage or selective."
        )
    return replace(policy, by_confidence=method == "selective")


def score(plan: Plan, seed: int) -> tuple[Bundle, Scores, np.ndarray]:
    """A bundle without a system yet, the scores to fit and test one on, and each item's input hash."""
    items, splits = plan.items, trainable_split(plan.items, seed)
    fitted = np.union1d(splits.train[items.is_scored[splits.train]], splits.held_out)
    preprocessor = complete(None, items.schema)
    preprocessor.fit(items.inputs.take(fitted), items.schema)
    inputs = preprocessor(items.inputs, items.schema)
    predictions = own_predictions(inputs)
    held_out = HeldOut(predictions.take(fitted), items.outcomes(fitted), plan.costs, seed=seed)
    scores = Scores.of(items, splits, held_out, fitted, predictions.take(splits.test))
    return (
        Bundle(None, preprocessor, items.schema, items.classes),
        scores,
        input_hashes(items.inputs, items.schema, inputs),
    )
