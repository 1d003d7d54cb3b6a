"""Run a network over many items."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batches import to_device
from datamodules.inputs import Inputs, cheapest_order
from triage.models.precision import full_precision


@torch.no_grad()
def run_batches(
    network: nn.Module,
    forward: Callable[[Any], dict[str, Tensor]],
    inputs: Inputs,
    size: int,
    device: torch.device,
    show: Callable[[list[np.ndarray]], Iterable[np.ndarray]] = iter,
) -> dict[str, Tensor]:
    """What `forward` gives for every item, in their order and on the CPU. `network` holds the layers that it uses."""
    order = cheapest_order(inputs, np.arange(len(inputs)))
    with full_precision(network.eval(), device):
        batches = show(np.split(order, range(size, len(order), size)))
        parts = [
            {name: values.cpu() for name, values in forward(to_device(inputs[rows], device)).items()}
            for rows in batches
        ]
    return {name: torch.cat([part[name] for part in parts])[np.argsort(order)] for name in parts[0]}
