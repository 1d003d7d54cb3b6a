"""Which numbers an encoder computes in. Heads always use float32: they are cheap, and scores must not tie."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from datamodules.errors import InputError

LARGE_PRODUCT = 2**24
"""Multiplications from which oneDNN's set-up pays."""


def dtype_of(encoder: nn.Module) -> torch.dtype:
    return next((weight.dtype for weight in encoder.parameters() if weight.is_floating_point()), torch.float32)


def encode(encoder: nn.Module, inputs: Any) -> Tensor:
    """float32 features, whatever the encoder's weights are stored in."""
    dtype = dtype_of(encoder)
    return encoder(apply_to_collection(inputs, Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)).float()


def store_in(encoder: nn.Module, dtype: torch.dtype) -> None:
    """Convert what an export would hold. Constants that are rebuilt on loading keep their digits."""
    for tensor in encoder.state_dict(keep_vars=True).values():
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype)


@contextmanager
def full_precision(model: nn.Module, device: torch.device) -> Iterator[None]:
    """No autocast, half weights or TF32, so that an item's score depends neither on its batch nor on the hardware."""
    halves = [t for t in (*model.parameters(), *model.buffers()) if t.dtype in (torch.bfloat16, torch.float16)]
    stored = [tensor.dtype for tensor in halves]
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
    modes, default = [backend.fp32_precision for backend in backends], torch.get_default_dtype()

    def switch(dtypes: list[torch.dtype], precisions: list[str], default_dtype: torch.dtype) -> None:
        with torch.inference_mode(False):  # or the weights could not be trained afterwards
            for tensor, dtype in zip(halves, dtypes, strict=True):
                tensor.data = tensor.data.to(dtype)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision
        torch.set_default_dtype(default_dtype)

    switch([torch.float32] * len(halves), ["ieee"] * len(backends), torch.float32)
    try:
        has_both = device.type == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
        with torch.autocast(device.type, enabled=False), _LinearByOneDNN() if has_both else nullcontext():
            yield
    finally:
        switch(stored, modes, default)


class _LinearByOneDNN(TorchFunctionMode):
    """torch leaves float32 products to MKL, which on AMD's processors runs at half the speed of oneDNN."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and not torch.is_grad_enabled():
            values, weight, _ = args
            if weight.dtype == values.dtype == torch.float32 and values.numel() * len(weight) >= LARGE_PRODUCT:
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


def refuse_precision(precision: Any) -> None:
    if str(precision) in ("16-true", "transformer-engine", "transformer-engine-float16"):
        raise InputError(
            f"The precision {precision} is not supported: AdamW's statistics underflow in 16 bits and fewer. "
            "Use bf16-mixed, 16-mixed or bf16-true."
        )
