"""Embeddings of a frozen encoder, computed once and cached."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn

from datamodules.batches import CPU
from datamodules.files.storage import cached, digest
from datamodules.inputs import Inputs, Preprocessor
from datamodules.inputs.others import Mixed, MixedPreprocessor
from datamodules.items import Items
from triage.console import console
from triage.models.encoders import describe
from triage.models.inference import run_batches

BATCH_SIZE = 64


def embedded_inputs(encoder: nn.Module, preprocessor: Preprocessor, items: Items, device: torch.device) -> Inputs:
    """The items with embeddings in place of their texts or images."""
    if isinstance(preprocessor, MixedPreprocessor):
        return Mixed(
            cached_embeddings(encoder, preprocessor.main, items, device),
            preprocessor.context(items.inputs, items.schema),
        )
    if items.schema.kind in ("text", "image"):
        return cached_embeddings(encoder, preprocessor, items, device)
    return embed(encoder, preprocessor(items.inputs, items.schema), CPU)


def cached_embeddings(encoder: nn.Module, preprocessor: Preprocessor, items: Items, device: torch.device) -> Tensor:
    """(N, width). The cache key holds the inputs' content, the preprocessing, and the encoder's layers and weights."""
    weights = (
        tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data for tensor in encoder.state_dict().values()
    )
    layers = json.dumps(describe(encoder), sort_keys=True) + repr(encoder)
    key = digest(preprocessor.fingerprint(items.inputs, items.schema), layers, *weights)

    def compute(target: Path) -> None:
        inputs = preprocessor(items.inputs, items.schema, reuse=True)
        with target.open("wb") as file:
            np.save(file, embed(encoder.to(device), inputs, device, progress=True).numpy())
        encoder.cpu()

    return torch.from_numpy(cached(f"embeddings/{key}.npy", compute, np.load))


def embed(encoder: nn.Module, inputs: Inputs, device: torch.device, progress: bool = False) -> Tensor:
    """The encoder's output for every item, in their order, on the CPU."""
    show = partial(track, description="Embedding", console=console, transient=True, disable=not progress)
    return run_batches(encoder, lambda batch: {"": encoder(batch).float()}, inputs, BATCH_SIZE, device, show)[""]
