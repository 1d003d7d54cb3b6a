"""Apply the threshold rule to a mini-batch that may be spread over processes and accumulation steps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from triage.decision.rule import allowance, defer


class Selection(NamedTuple):
    """Some items of the global batch."""

    mask: Tensor
    """(world_size, n)"""
    rank: int

    @property
    def own(self) -> Tensor:
        return self.mask[self.rank]

    def mean(self, losses: Tensor) -> Tensor:
        """This process's part of the mean over the selection, times the world size, which DDP divides by.

        If nothing is selected it is a zero that stays on the graph, as DDP needs.
        """
        return torch.where(self.own, losses, 0).sum() * len(self.mask) / self.mask.sum().clamp(min=1)


class Selections(NamedTuple):
    present: Selection
    kept: Selection


class BatchFilter:
    """A quantile per process or per micro-batch is biased, so the rule sees the whole of the latest full batch."""

    def __init__(self) -> None:
        self.earlier: list[Tensor] = []

    def __call__(self, scores: Tensor | None, is_real: Tensor, budget: float, trainer: Any) -> Selections:
        """
        Args:
            scores: (n,) what deferring each item is thought to save; NaN if unknown. None keeps every item.
            is_real: (n,) False for fillers.
            trainer: None outside Lightning.
        """
        lowest = torch.finfo(torch.float32).min
        scores = torch.zeros_like(is_real).float() if scores is None else scores.float().nan_to_num(lowest)
        scores, rank = scores.masked_fill(~is_real, -torch.inf)[None], 0
        if trainer and trainer.world_size > 1:
            scores, rank = trainer.strategy.all_gather(scores[0]), trainer.global_rank
        window = torch.cat([scores.flatten(), *(earlier.to(scores.device) for earlier in self.earlier)])
        self.earlier = [scores.flatten(), *self.earlier][: trainer.accumulate_grad_batches - 1 if trainer else 0]
        dropped = defer(window, limit=allowance(budget, window.isfinite().sum()))[: scores.numel()].view_as(scores)
        present = scores.isfinite()
        return Selections(Selection(present, rank), Selection(present & ~dropped, rank))
