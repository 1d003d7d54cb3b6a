"""What a model hands over."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from triage.decision.costs import Costs
from triage.estimation import softmax

SHARES, SHARPNESSES = np.linspace(0, 1, 11), 2.0 ** np.arange(-1.5, 1.1, 0.25)
SHARE_ITEMS = 5_000

Routing = Literal["savings", "items", "reviewers"]
"""Whether a router estimates savings from the predictions, or the method itself ranks items, or also reviewers."""


@dataclass(frozen=True)
class Predictions:
    """For n items. A LightningModule makes them, and so do a file's own probabilities."""

    logits: np.ndarray
    """(n, K); in regression, (n, 1) values."""
    context: np.ndarray
    """(n, d) anything else that may tell how hard an item is, on a scale of about 1."""
    critic: np.ndarray | None = None
    """(n, K) a second network's logits. They inform whom to ask, and never the model's label."""
    score: np.ndarray | None = None
    """(n,) from a method that ranks the items itself."""
    by_reviewer: np.ndarray | None = None
    """(n, J) from a method that also ranks the reviewers."""
    linear: np.ndarray | None = None
    """(n, K) a linear model's logits or values, to blend with the network's."""

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, context: np.ndarray | None = None) -> "Predictions":
        return cls(np.log(probabilities.clip(1e-30)), probabilities[:, :0] if context is None else context)

    @classmethod
    def of_fields(cls, values: Mapping[str, Any], routing: Routing) -> "Predictions":
        """From a network's output. Where a router estimates savings, the network's own score is left out."""
        names = {part.name for part in fields(cls)} - ({"score"} if routing == "savings" else set())
        return cls(**{name: np.asarray(array) for name, array in values.items() if name in names})

    @classmethod
    def joined(cls, parts: list["Predictions"]) -> "Predictions":
        names = [name for name, values in vars(parts[0]).items() if values is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.logits)

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(**{name: values[rows] for name, values in vars(self).items() if values is not None})

    def blended(self, share: float, costs: Costs) -> "Predictions":
        """With that share of the linear model. A method's own score moves as the model's expected cost does."""
        if self.linear is None or not share:
            return self
        logits, score = self.logits + share * (self.linear - self.logits), self.score
        if score is not None and costs.classes:
            after, before = ((softmax(each.astype(float)) @ costs.matrix).min(1) for each in (logits, self.logits))
            score = score + after - before
        return replace(self, logits=logits, score=score, linear=None)

    def best_share(self, truth: np.ndarray) -> float:
        """The linear model's share with the least loss, where each blend may be made as sharp as suits it."""
        if self.linear is None:
            return 0.0
        rows = slice(None, None, -(-len(truth) * truth.shape[1] // (3 * SHARE_ITEMS)))
        own, linear, truth = self.logits[rows], self.linear[rows], truth[rows]

        def loss(share: float) -> float:
            blend = own + share * (linear - own)
            if truth.shape[1] == 1:
                return float(((blend - truth) ** 2).sum())
            return min(-np.vdot(truth, np.log(softmax(sharpness * blend) + 1e-3)) for sharpness in SHARPNESSES)

        return float(min(SHARES, key=loss))
