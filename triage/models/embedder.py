"""From a batch of inputs to the features that a head reads."""

from typing import Any

import torch
from torch import Tensor, nn

from datamodules.inputs.others import MixedBatch
from triage.models.precision import encode

CONTEXT_WIDTH = 64
"""A few features are widened to this, or hundreds from an encoder would drown them."""


class Embedder(nn.Sequential):
    """An encoder, the scaling of its output and, if inputs are mixed, the layer for the features beside them."""

    def __init__(self, encoder: nn.Module, scale: nn.Module, context: nn.Module | None = None) -> None:
        super().__init__(encoder, scale, *filter(None, [context]))

    def forward(self, inputs: Any) -> Tensor:
        encoder, scale, *context = self
        features = encode(encoder, inputs.main if isinstance(inputs, MixedBatch) else inputs)
        with torch.autocast(features.device.type, enabled=False):
            return torch.cat([scale(features), context[0](inputs.context)], -1) if context else scale(features)
