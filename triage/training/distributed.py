"""What training on several processes needs, and the strategies that it cannot work under."""

from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from datamodules.errors import InputError

SHARDED = ("fsdp", "deepspeed", "modelparallel", "xla")


def refuse_sharding(strategy: Any) -> None:
    """`strategy` is a name, a `class_path` or an instance."""
    name = strategy if isinstance(strategy, str) else type(strategy).__name__
    if any(kind in name.lower() for kind in SHARDED):
        raise InputError(
            f"The strategy {name} is not supported: choosing and exporting weights needs them whole on each process. "
            "Use ddp, with --model.lora_rank or --model.gradient_checkpointing to save memory."
        )


def from_all_processes(value: Any) -> list[Any]:
    if not dist.is_initialized():
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def reaching_every_weight(loss: Tensor, module: nn.Module) -> Tensor:
    """DDP fails on a weight without a gradient, and many pretrained models have one, such as a mask token."""
    nodes: set[Any] = {loss.grad_fn}
    waiting = list(nodes)
    while waiting:
        found = {node for node, _ in waiting.pop().next_functions if node} - nodes
        nodes |= found
        waiting += found
    reached = {node.variable for node in nodes if hasattr(node, "variable")}
    idle = [weight.sum() for weight in module.parameters() if weight.requires_grad and weight not in reached]
    return loss + 0 * torch.stack(idle).sum() if idle else loss


def keep_fused_activations(trainer: Trainer) -> None:
    """Under `sync_batchnorm`, torch's converter would drop the activation that timm fuses into some BatchNorms."""
    if type(getattr(trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        trainer.strategy._layer_sync = GlobalStatistics()  # type: ignore[attr-defined]


class GlobalStatistics(LayerSync):
    def apply(self, model: nn.Module) -> nn.Module:
        return _replace(model, _BatchNorm, _GlobalBatchNorm)

    def revert(self, model: nn.Module) -> nn.Module:
        return _replace(model, _GlobalBatchNorm, lambda layer: layer.local.train(layer.training))


class _GlobalBatchNorm(_BatchNorm):
    """Normalises by every process's items. It shares the weights, statistics and sublayers of `local`."""

    local: _BatchNorm

    def __init__(self, local: _BatchNorm) -> None:
        vars(self).update(vars(local), local=local)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return self.local.eval()(values)
        channels = values.transpose(1, -1).flatten(0, -2).float()
        sums = torch.stack([channels.sum(0), channels.square().sum(0)])
        count = len(channels) * dist.get_world_size()
        mean, square = _SumOverProcesses.apply(sums) / count
        variance = (square - mean.square()).clamp(min=0)
        if self.running_mean is not None and self.running_var is not None:
            self.get_buffer("num_batches_tracked").add_(1)
            self.running_mean.lerp_(mean.detach().to(self.running_mean), self.momentum or 0.1)
            self.running_var.lerp_(variance.detach().to(self.running_var) * count / (count - 1), self.momentum or 0.1)
        normalised = (values.transpose(1, -1) - mean) * (variance + self.eps).rsqrt()
        values = (normalised * self.weight + self.bias if self.affine else normalised).transpose(1, -1).to(values)
        return nn.Sequential(*self.children())(values)


class _SumOverProcesses(torch.autograd.Function):
    """Its gradient is the same sum."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    backward = forward  # type: ignore[assignment]


def _replace(model: nn.Module, kind: type, convert: Any) -> nn.Module:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, kind):
            model.set_submodule(name, convert(layer))
    return model
