"""A network that ONNX Runtime runs, on the CPU."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from datamodules.errors import InputError, first_line
from datamodules.inputs import Inputs, cheapest_order
from datamodules.inputs.others import MixedBatch
from datamodules.inputs.tokens import TokenBatch, Tokens
from triage import extras
from triage.decision.predictions import Predictions, Routing

FILE_NAME = "network.onnx"
SLOW_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]
"""On a CPU their kernels are slower than the ones that they replace."""
TOKENS_PER_BATCH = 512
"""Few enough for a layer's activations to stay in the processor's cache."""


def named_tensors(batch: Any) -> dict[str, Tensor]:
    """The graph's inputs. Each row of tokens holds one window of a text."""
    if isinstance(batch, MixedBatch):
        return named_tensors(batch.main) | {"features": batch.context}
    if isinstance(batch, TokenBatch):
        width = max(int(batch.lengths.max()), 1)
        return {
            "input_ids": batch.ids[:, :width],
            "token_type_ids": batch.type_ids[:, :width],
            "item_ids": batch.item[:, :width],
            "lengths": batch.lengths,
        }
    return {f"input_{number}": tensor for number, tensor in enumerate(tree_leaves(batch))}


def batches(inputs: Inputs, size: int) -> Iterator[np.ndarray]:
    """Yield the row indices of each batch: `size` items, or texts with about TOKENS_PER_BATCH tokens.

    The windows in a batch have equal length, because int8 would magnify the rounding that padding causes.
    """
    order, tokens = cheapest_order(inputs, np.arange(len(inputs))), getattr(inputs, "main", inputs)
    if not isinstance(tokens, Tokens):
        yield from np.split(order, range(size, len(order), size))
        return
    for rows in np.split(order, np.flatnonzero(np.diff(tokens.lengths[order])) + 1):
        step = TOKENS_PER_BATCH // max(tokens.token_counts[rows].max(), 1) + 1
        yield from np.split(rows, range(step, len(rows), step))


@dataclass
class OnnxNetwork:
    path: Path
    routing: Routing

    @cached_property
    def session(self) -> Any:
        extras.require("onnx", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would burn a core each
        try:
            return onnxruntime.InferenceSession(
                self.path, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS
            )
        except Exception as error:  # its errors share no base class
            raise InputError(f"{self.path} cannot be loaded ({first_line(error)}). Export the run again.") from error

    def predictions(self, inputs: Inputs, size: int) -> Predictions:
        read, names = (
            [each.name for each in self.session.get_inputs()],
            [each.name for each in self.session.get_outputs()],
        )
        order, parts = list(batches(inputs, size)), []
        for rows in order:
            tensors = named_tensors(inputs[rows])
            parts.append(self.session.run(None, {name: tensors[name].contiguous().numpy() for name in read}))
        back = np.concatenate(order).argsort()
        fields = {
            name: np.concatenate(column)[back] for name, column in zip(names, zip(*parts, strict=True), strict=True)
        }
        return Predictions.of_fields({"context": fields["logits"][:, :0]} | fields, self.routing)

    def save(self, folder: Path) -> None:
        """Past 2 GB, the weights have a file of their own."""
        for file in self.path.parent.glob(f"{FILE_NAME}*"):
            shutil.copyfile(file, folder / file.name)
