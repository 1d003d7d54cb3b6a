"""Simulated items and reviewers whose true rates are known."""

import numpy as np

from datamodules.reviews import Outcomes, Reviews
from triage.decision.costs import Costs
from triage.decision.held_out import HeldOut
from triage.decision.predictions import Predictions


def world(items, seed, errors=(0.1,), groups=None, spread=0.0, shared=0.0):
    """Two classes, a calibrated model, and a reviewer for each error rate. On a `shared` part of items all guess."""
    rng = np.random.default_rng(seed)
    group = None if groups is None else np.arange(items) % groups
    offset = 0 if groups is None else rng.normal(size=groups)[group]
    logit = 2.5 * (spread * offset + (1 - spread**2) ** 0.5 * rng.normal(size=items))
    truth = (rng.random(items) < 1 / (1 + np.exp(-logit))).astype(int)
    is_wrong = rng.random((items, len(errors))) < np.where(rng.random((items, 1)) < shared, 0.7, errors)
    item, reviewer = np.indices(is_wrong.shape).reshape(2, -1)
    reviews = Reviews.of(item, (truth[:, None] ^ is_wrong).ravel(), reviewer.astype(str))
    ids = np.char.add(f"{seed}-", np.arange(items).astype(str)).astype(object)
    return Predictions(np.c_[0 * logit, logit], np.zeros((items, 0))), Outcomes(np.eye(2)[truth], reviews, ids, group)


def held_out(*arguments, costs=None, **options):
    return HeldOut(*world(*arguments, **options), costs or Costs.of_errors(2))
