"""From token states to one vector per text."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.inputs.tokens import TokenBatch


class TokenReduction(NamedTuple):
    """What some rows of a batch contribute to one pooling mode."""

    values: Tensor
    """(n, dimension) the weighted sum of each text's token states, or their maximum."""
    weights: Tensor
    """(n, 1) the sum of the weights."""


@dataclass(frozen=True)
class Pooling:
    """Pools each window, then takes the mean over a text's windows, or the maximum in the mode `max`."""

    modes: tuple[str, ...] = ("mean",)
    """The modes of sentence-transformers. Their vectors are concatenated."""
    skip: int = 0
    """Leading tokens that are left out, because they are the prompt."""
    normalize: bool = False
    """Whether the encoder scales its output to unit length."""

    def reduce_tokens(self, hidden: Tensor, tokens: TokenBatch) -> list[TokenReduction]:
        """Reduce the (R, L, dimension) states of `tokens`, which may be only some rows of a batch, for each mode."""
        with torch.autocast(hidden.device.type, enabled=False):
            return [self._reduce_mode(mode, hidden.flatten(0, 1).float(), tokens) for mode in self.modes]

    def merge_reductions(self, reductions: list[list[TokenReduction]], lengths: Tensor) -> Tensor:
        """Return (n, modes * dimension) vectors, from `reduce_tokens` on each sub-batch and the (n,) window lengths."""
        vectors = []
        for mode, parts in zip(self.modes, zip(*reductions, strict=True), strict=True):
            values = torch.stack([part.values for part in parts])
            weights = torch.stack([part.weights for part in parts]).sum(0)
            if mode == "max":
                vectors.append(values.amax(0).masked_fill(weights == 0, 0))
                continue
            mean = values.sum(0) / weights.clamp(min=1)
            if mode == "mean_sqrt_len_tokens":
                mean = mean * (lengths[:, None] - self.skip).clamp(min=1).float().sqrt()
            vectors.append(mean)
        return torch.cat(vectors, -1)

    def _reduce_mode(self, mode: str, hidden: Tensor, tokens: TokenBatch) -> TokenReduction:
        text_count, position = tokens.lengths.shape[0], tokens.positions.flatten()
        item = tokens.item.flatten().masked_fill(position < self.skip, text_count)
        weights = (item == torch.arange(text_count, device=item.device)[:, None]).float()
        match mode:
            case "cls":
                weights = weights * (position == self.skip)
            case "lasttoken":
                weights = weights * (position == tokens.lengths[:, None] - 1)
            case "weightedmean":
                weights = weights * (position + 1)
        if mode == "max":
            lowest = hidden.new_full((text_count + 1, hidden.shape[1]), -torch.inf)
            values = lowest.scatter_reduce(0, item[:, None].expand_as(hidden), hidden, "amax")[:-1]
        else:
            values = weights @ hidden  # a product, because a GPU sums scattered values in no fixed order
        return TokenReduction(values, weights.sum(1, keepdim=True))
