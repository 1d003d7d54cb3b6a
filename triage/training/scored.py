"""A model's output on a whole split, gathered from every process."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from datamodules.batches import Batch, to_device
from datamodules.errors import InputError
from triage.methods.network import TriageModel
from triage.models.precision import full_precision
from triage.training.distributed import from_all_processes

Scored = dict[str, Tensor]
"""The model's `hand_over`, with each item's `row` and `label`, and its `answers` if the batches had them."""


@torch.no_grad()
def score_batch(model: TriageModel, batch: Batch, device: torch.device) -> Scored:
    with full_precision(model, device):
        fields = model.hand_over(to_device(batch.inputs, device)) | {"row": batch.row, "label": batch.label}
    return to_device(fields if batch.answers is None else fields | {"answers": batch.answers}, torch.device("cpu"))


def gather(parts: Iterable[Scored]) -> Scored:
    """On every process."""
    return joined([part for own in from_all_processes(list(parts)) for part in own])


def joined(parts: list[Scored]) -> Scored:
    """Each row once and in order, if rows have positions."""
    scored = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    if scored["row"].any():
        rows, first = np.unique(scored["row"].numpy(), return_index=True)
        scored = {name: column[first[rows >= 0]] for name, column in scored.items()}
    if not (scored["logits"].isfinite().all() and scored["score"].isfinite().all()):
        raise InputError("The model's output is not finite, so training has diverged. Lower the learning rate.")
    return scored
