"""Ways to fine-tune a large encoder in less time and memory."""

import re
import warnings
from typing import Any

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.modules.module import register_module_forward_pre_hook

from datamodules.errors import InputError

_DROPOUT_CLASS = re.compile("Dropout|StochasticDepth")
_DROPOUT_RATE = re.compile(r"dropout|(^|_)(layer|p)?drop(_|$)")


def add_lora(encoder: Any, rank: int, inputs: Any) -> None:
    """Train low-rank updates of the linear layers that the batch `inputs` passes through, and nothing else."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, stored transposed

    backbone = _backbone(encoder, "LoRA")
    layers = {name: layer for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear | Conv1D)}
    called = _called_by(encoder, inputs)
    targets = [name for name, layer in layers.items() if layer in called]
    if not targets:
        raise InputError("LoRA adapts linear layers, and this encoder has none.")
    transposed = isinstance(layers[targets[0]], Conv1D)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, fan_in_fan_out=transposed)
    encoder.backbone = get_peft_model(backbone, config)


@torch.no_grad()
def _called_by(encoder: nn.Module, inputs: Any) -> set[nn.Module]:
    """Some layers are never called, but have their weights read. An update to one of those would never learn."""
    called: set[nn.Module] = set()
    with torch.random.fork_rng(devices=[]), register_module_forward_pre_hook(lambda layer, _: called.add(layer)):
        spare_buffers = {name: buffer.clone() for name, buffer in encoder.named_buffers()}
        functional_call(encoder, spare_buffers, (inputs,))
    return called


def merge_lora(model: nn.Module) -> None:
    """Fold the updates into the weights, so that the model loads without peft."""
    for module in list(model.modules()):
        backbone: Any = getattr(module, "backbone", None)
        if hasattr(backbone, "merge_and_unload"):
            module.backbone = backbone.merge_and_unload()


def checkpoint_gradients(encoder: nn.Module) -> None:
    """Recompute activations in the backward pass instead of keeping them."""
    backbone = _backbone(encoder, "Gradient checkpointing")
    if getattr(backbone, "supports_gradient_checkpointing", False):
        # transformers 5.27 has renamed this method, but the CUDA image's 5.17 has only this name.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            backbone.gradient_checkpointing_enable({"use_reentrant": False})
    elif hasattr(backbone, "set_grad_checkpointing"):
        backbone.set_grad_checkpointing()
    else:
        raise InputError(f"{type(backbone).__name__} does not support gradient checkpointing.")


def freeze_layers(encoder: nn.Module, blocks: int) -> None:
    """And all that lies below them. The last block always learns."""
    depths = depths_of(encoder)
    total = max((depth for _, depth in depths), default=0)
    for weight, depth in depths:
        if depth >= max(total - blocks, 1):
            weight.requires_grad_(False)


def switch_off_dropout(encoder: nn.Module) -> None:
    """Set every rate of dropout and of stochastic depth to 0.

    Functional dropout reads its rate from a float attribute of its module, or of that module's `config`. Evaluation
    mode is no substitute, because it would also disable gradient checkpointing.
    """
    for layer in encoder.modules():
        if _DROPOUT_CLASS.search(type(layer).__name__) and hasattr(layer, "p"):
            layer.p = 0.0  # type: ignore[assignment]
        for owner in (layer, getattr(layer, "config", layer)):
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                if isinstance(value, float) and _DROPOUT_RATE.search(name):
                    setattr(owner, name, 0.0)


def depths_of(encoder: nn.Module) -> list[tuple[nn.Parameter, int]]:
    """Each weight, and how many numbered blocks (`layer.3`, `blocks.7`) come after it."""
    blocks: dict[str, None] = {}
    passed = []
    for name, weight in encoder.named_parameters():
        if block := re.match(r".*?(^|\.)\d+\.", name):
            blocks[block[0]] = None
        passed.append((weight, len(blocks)))
    return [(weight, len(blocks) - count) for weight, count in passed]


def _backbone(encoder: nn.Module, feature: str) -> Any:
    if not hasattr(encoder, "backbone"):
        raise InputError(f"{feature} needs a pretrained text or image encoder.")
    return encoder.backbone
