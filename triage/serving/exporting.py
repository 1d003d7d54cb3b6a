"""From a fitted LightningModule to a model folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from datamodules.batches import to_device
from datamodules.errors import InputError
from datamodules.inputs.others import TensorPreprocessor
from datamodules.items import Schema
from datamodules.sources.datasets import FIELDS, fields_of
from triage.mediation import warm_start
from triage.mediation.posteriors.online_gp import typical_distance
from triage.models.precision import full_precision
from triage.serving.model_folder import Bundle

if TYPE_CHECKING:  # it imports Lightning, which prediction does without
    from triage.training.module import TriageModule

DISTANCE_ITEMS = 64


def export(module: "TriageModule", data: Any, folder: str | Path, frozen_encoder: nn.Module | None = None) -> None:
    """Write a fitted module's model, for `Predictor`, `triage predict` and warm starts.

    Args:
        data: What it was fitted on: a `TriageDataModule`, or your own `LightningDataModule` or validation loader.
        frozen_encoder: The one whose embeddings it was fitted on, if any.
    """
    if module.system is None:
        raise InputError("The model has no threshold yet. Fit it with validation data first.")
    if hasattr(data, "splits"):
        about = data.preprocessor, data.items.schema, data.items.classes
    else:
        about = TensorPreprocessor(), Schema("tensor", [FIELDS[0]]), list(map(str, range(module.costs.classes)))
    linear = data.linear if hasattr(data, "splits") and module.model.method.blends else None
    Bundle(module.model, *about, module.system, frozen_encoder, describe_humans(module, data), linear).save(
        Path(folder)
    )


@torch.no_grad()
def describe_humans(module: "TriageModule", data: Any) -> dict[str, Any] | None:
    """What a fitted module's held-out items show about the reviewers, for a mediator's warm start."""
    if not module.costs.classes:
        return None
    if hasattr(data, "splits"):
        inputs = data.inputs[data.splits.validation[:DISTANCE_ITEMS]]
    else:
        data = data.val_dataloader() if hasattr(data, "val_dataloader") else data
        inputs = fields_of(next(iter(data)))[0]
    was_training = module.model.training
    with full_precision(module.model.eval(), module.device):
        distance = typical_distance(module.model.embedder()(to_device(inputs, module.device)))
    module.model.train(was_training)
    held_out = module.held_out(data)
    return warm_start.describe(held_out.predictions.logits, held_out.outcomes, held_out.unscored, distance)
