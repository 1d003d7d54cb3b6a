"""From a trained network to a system: score the held-out items, and call the decision layer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.module import TriageDataModule
from datamodules.own_loaders import as_batch, outcomes_of
from datamodules.reviews import Outcomes
from triage.decision.costs import Costs
from triage.decision.figures import Performance
from triage.decision.held_out import MAX_HELD_OUT, HeldOut, some_rows
from triage.decision.policy import Policy
from triage.decision.predictions import Predictions
from triage.methods.network import TriageModel
from triage.training.progress import Weights
from triage.training.scored import Scored, gather, joined, score_batch

MAX_UNSCORED_CELLS = 500_000
"""Items times classes, of the training items that tell how reviewers differ."""


class Tested(NamedTuple):
    predictions: Predictions
    performances: dict[str, Performance]
    figures: dict[str, float]


def held_out_rows(data: TriageDataModule) -> np.ndarray:
    rows = data.splits.held_out
    return rows[some_rows(len(rows), MAX_HELD_OUT)]


@dataclass
class Scorer:
    """
    Args:
        data: A `TriageDataModule`, or the user's own validation loader.
    """

    model: TriageModel
    data: Any
    costs: Costs
    device: torch.device

    def score(self, loader: Iterable[Any]) -> Scored:
        was_training = self.model.training
        batches = (as_batch(batch, self.costs.classes) for batch in loader)
        scored = gather(score_batch(self.model.eval(), batch, self.device) for batch in batches)
        self.model.train(was_training)
        return scored

    def score_held_out(self, validated: Scored | None = None) -> Scored:
        """`validated` is what the same weights gave in validation, which is then not scored again."""
        if not isinstance(self.data, TriageDataModule):
            return self.score(self.data)
        rows, (_, validation, calibration, _) = held_out_rows(self.data), self.data.splits
        if len(rows) < len(validation) + len(calibration):
            return self.score(self.data.loader(rows))
        if validated is None or not np.array_equal(validated["row"], validation):
            validated = self.score(self.data.val_dataloader())
        return joined([validated, self.score(self.data.loader(calibration))])

    def predictions(self, scored: Scored) -> Predictions:
        blends = isinstance(self.data, TriageDataModule) and self.model.method.blends
        linear = self.data.linear_output(scored["row"].numpy()) if blends else None
        return replace(self.model.predictions(scored), linear=linear)

    def outcomes(self, scored: Scored) -> Outcomes:
        if isinstance(self.data, TriageDataModule):
            return self.data.items.outcomes(scored["row"].numpy())
        return outcomes_of(scored["label"].numpy(), scored["answers"].numpy(), self.costs.classes)

    def labelled(self, scored: Scored) -> tuple[Predictions, Outcomes]:
        return self.predictions(scored), self.outcomes(scored)

    def held_out(self, scored: Scored, is_filtered: bool) -> HeldOut:
        if not isinstance(self.data, TriageDataModule):
            return HeldOut(*self.labelled(scored), self.costs, not is_filtered)
        items, train = self.data.items, self.data.splits.train
        train = train[items.is_checked[train]]
        has_names = bool(items.classes) and len(items.reviews.names) > 1
        unscored = (
            items.outcomes(train[some_rows(len(train), MAX_UNSCORED_CELLS // max(len(items.classes), 30))])
            if has_names
            else None
        )
        return HeldOut(
            *self.labelled(scored),
            self.costs,
            not is_filtered,
            unscored and replace(unscored, ids=None),
            self.data.seed,
        )

    def best_of(
        self, candidates: dict[bool, Weights], policy: Policy, validated: list[tuple[Weights, Scored]]
    ) -> tuple[bool, Scored, HeldOut]:
        """Load the weights that cost least on the held-out items. Their key says whether they were filtered.

        The first of equals wins.
        """
        found = []
        for is_filtered, weights in candidates.items():
            self.model.load_state_dict(weights, strict=False)
            scored = self.score_held_out(next((scored for own, scored in validated if own is weights), None))
            found.append((is_filtered, scored, self.held_out(scored, is_filtered)))
        if len(found) == 1:
            return found[0]
        best = min(found, key=lambda candidate: candidate[2].expected_losses(policy).sum())
        self.model.load_state_dict(candidates[best[0]], strict=False)
        return best
