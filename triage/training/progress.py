"""What a module carries from step to step: the running loss, the best weights and the random state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from triage.training.distributed import from_all_processes
from triage.training.filter import Selections

Weights = dict[str, Tensor]


class RunningLoss:
    """Stays on the device until it is flushed, so that no training step waits for it."""

    def __init__(self) -> None:
        self.records: list[Tensor] = []
        self.steps: list[int] = []

    def add(self, loss: Tensor, selections: Selections, step: int) -> Tensor:
        dropped = 1 - selections.kept.mask.sum().float() / selections.present.mask.sum()
        self.records.append(torch.stack([loss.detach().float(), dropped]))
        self.steps.append(step + 1)
        return loss

    def flush(self, window: int, reduce: Callable[[Tensor], Tensor]) -> list[tuple[int, float, float]]:
        """For each `window` batches: the last step, the mean loss and the mean share dropped."""
        records, steps, self.records, self.steps = self.records, self.steps, [], []
        if not records:
            return []
        means = reduce(torch.stack([part.mean(0) for part in torch.stack(records).split(window)])).tolist()
        return [
            (steps[min((at + 1) * window, len(steps)) - 1], loss, dropped) for at, (loss, dropped) in enumerate(means)
        ]


@dataclass
class BestWeights:
    """The latest weights whose validation cost is within half a standard error of the lowest.

    Among checkpoints that the validation split cannot tell apart, the one that trained longest is the better bet.
    """

    lowest_cost: float = math.inf
    weights: Weights = field(default_factory=dict)
    step: int = -1

    def offer(self, snapshot: Callable[[], Weights], step: int, cost: float, standard_error: float) -> None:
        self.lowest_cost = min(self.lowest_cost, cost)
        if cost <= self.lowest_cost + standard_error / 2:
            self.weights, self.step = snapshot(), step

    def restore(self, model: nn.Module) -> None:
        model.load_state_dict(self.weights, strict=False)


def copy_weights(model: nn.Module) -> Weights:
    """Those that training can change, on the CPU."""
    fixed = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items() if name not in fixed}


def random_state(device: torch.device) -> list[list[Tensor]]:
    """Of every process."""
    on_device = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return from_all_processes([torch.get_rng_state(), *on_device])


def restore_random_state(states: list[list[Tensor]], rank: int, device: torch.device) -> None:
    on_host, *on_device = states[rank % len(states)]
    torch.set_rng_state(on_host.cpu())
    if on_device and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(on_device[0].cpu(), device)
