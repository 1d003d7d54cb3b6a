"""The interface between a mediator and its model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from triage.stateful import Stateful


class Posterior(Stateful):
    """Gives samples and takes labels. An `item` is what `prepare` makes of one input."""

    def prepare(self, inputs: Any) -> Sequence[Any]:
        """Split a batch into items. Here `inputs` are (n, d) features, which stay on the host from now on.

        A round is a few small products, which a CPU finishes before a GPU could be told of them.
        """
        return inputs.cpu().split(1)

    def features(self, item: Any) -> Tensor:
        """(1, d) the item as a point."""
        return item

    def sample_with_features(self, item: Any, samples: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        return self.sample(item, samples, generator), self.features(item)

    def sample(self, items: Any, samples: int, generator: torch.Generator) -> Tensor:
        """(n, K, samples) logits, for one item or a whole batch. All randomness comes from the CPU `generator`."""
        raise NotImplementedError

    def learn(self, item: Any, label: int, generator: torch.Generator) -> None:
        raise NotImplementedError
