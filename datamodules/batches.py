"""Typed batches, and a loader that gives the same global batches however many processes share them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

CPU = torch.device("cpu")


def to_device(values: Any, device: torch.device) -> Any:
    """Move a tensor, or a collection of them. The host does not wait for an upload."""

    def move(tensor: Tensor) -> Tensor:
        if not tensor.is_cpu or device.type in ("cpu", "mps"):  # MPS may read its source after that is freed
            return tensor.to(device)
        return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)

    return apply_to_collection(values, Tensor, move)


class Batch:
    """n items with K classes. It is no tuple or dataclass, whose labels Lightning would round to its precision.

    Args:
        inputs: What the encoder takes.
        target: (n, K) the distribution to learn; in regression, (n, 1) true values.
        label: (n,) class indices, or the true values.
        human_error: (n,) expected error of one human; NaN where none saw the item.
        row: (n,) position in the data set; -1 marks a filler that evens out the processes' shares.
        answers: (n, J) each reviewer's answer or NaN, where a method or a user's own loader has them.
    """

    def __init__(
        self,
        inputs: Any,
        target: Tensor,
        label: Tensor,
        human_error: Tensor,
        row: Tensor,
        answers: Tensor | None = None,
    ) -> None:
        self.inputs, self.target, self.label, self.human_error, self.row = inputs, target, label, human_error, row
        self.answers = answers

    def to(self, device: torch.device) -> "Batch":
        return self if device == CPU and self.row.is_cpu else Batch(**to_device(vars(self), device))


@dataclass
class Loader:
    """Batches of `rows`. Inputs are already prepared, so a batch is one gather and needs no workers."""

    collate: Callable[[np.ndarray], Any]
    rows: np.ndarray
    batch_size: int
    """Over all processes together."""
    rank: int = 0
    world_size: int = 1
    shuffle_seed: int | None = None
    position: Callable[[], tuple[int, int]] = lambda: (0, 0)
    """The epoch and how many of its batches are done. Asking the trainer makes resuming exact."""

    def __len__(self) -> int:
        """No batch holds a single item, which BatchNorm cannot train on."""
        return min(math.ceil(len(self.rows) / self.batch_size), max(len(self.rows) // 2, 1))

    def __iter__(self) -> Iterator[Any]:
        epoch, done = self.position()
        rows = self.rows
        if self.shuffle_seed is not None:
            rows = np.random.default_rng([self.shuffle_seed, epoch]).permutation(rows)
        # Equal sizes: a tiny last batch would round its budget down to nothing.
        for batch in np.array_split(rows, len(self))[done:]:
            share = max(math.ceil(len(batch) / self.world_size), min(self.world_size, 2))
            even = np.concatenate([batch, np.full(share * self.world_size - len(batch), -1)])
            yield self.collate(even.reshape(self.world_size, -1)[self.rank])
