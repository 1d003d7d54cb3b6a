"""AdamW, with a learning rate that falls with depth and follows one cosine per stage."""

import math
from collections import defaultdict

import torch

from triage.config import OptimizerConfig
from triage.methods.network import TriageModel
from triage.models.encoders.adapters import depths_of

RAMP = 0.06
"""Share of a stage's steps over which the learning rate rises."""


def build_optimizer(model: TriageModel, config: OptimizerConfig, fused: bool = True) -> torch.optim.AdamW:
    depths = [pair for encoder in model.encoders for pair in depths_of(encoder)]
    rates = {weight: config.encoder_lr * config.layer_decay**depth for weight, depth in depths}
    groups = defaultdict(list)
    for weight in model.parameters():
        if weight.requires_grad:
            groups[rates.get(weight, config.lr), config.weight_decay if weight.ndim > 1 else 0.0].append(weight)
    return torch.optim.AdamW(
        [{"params": weights, "lr": lr, "weight_decay": decay} for (lr, decay), weights in groups.items()], fused=fused
    )


def schedule(step: int, steps: int) -> float:
    """The factor on the learning rate."""
    ramp = max(1, round(RAMP * steps))
    if step < ramp:
        return (step + 1) / ramp
    return (1 + math.cos(math.pi * min(1, (step - ramp + 1) / (steps - ramp + 1)))) / 2
