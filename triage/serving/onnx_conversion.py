"""From a torch network to an ONNX graph, and from that to one whose encoder computes in 8-bit integers."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.utils._pytree import tree_structure, tree_unflatten

from datamodules.errors import InputError, first_line
from datamodules.inputs import Inputs
from datamodules.inputs.others import MixedBatch
from datamodules.inputs.tokens import TokenBatch
from triage.serving.model_folder import Bundle
from triage.serving.onnx_network import FILE_NAME, OnnxNetwork, batches, named_tensors

RANGE_BATCH = 8
MAX_PROTOBUF_BYTES = 2**31 - 2**27
_PRODUCTS = ["MatMul", "Gemm", "Conv"]
_SCOPES = "pkg.torch.onnx.name_scopes"


def convert(bundle: Bundle, sample: Inputs, folder: Path, int8: bool) -> tuple[OnnxNetwork, int]:
    """The network in `folder`, and how many of its layers are in int8. `sample` sets the range of their inputs."""
    with _quietly():
        model = _trace(bundle, sample)
        layers = _encoder_layers(model.graph) if int8 else []
        _forget_sources(model.graph)
        is_large = sum(weight.nbytes for weight in bundle.layers.parameters()) > MAX_PROTOBUF_BYTES
        path = folder / ("float.onnx" if layers else FILE_NAME)
        onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")
        if layers:
            _quantise(path, folder / FILE_NAME, layers, sample, is_large)
    return OnnxNetwork(folder / FILE_NAME, bundle.network.method.routing), len(layers)


class _FromTensors(nn.Module):
    """The network on `named_tensors`."""

    def __init__(self, bundle: Bundle, example: Any) -> None:
        super().__init__()
        self.model, self.encoder = bundle.network, bundle.frozen_encoder
        self.is_mixed = isinstance(example, MixedBatch)
        main = example.main if self.is_mixed else example
        self.structure = None if isinstance(main, TokenBatch) else tree_structure(main)

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        own = tensors[:-1] if self.is_mixed else tensors
        batch = _tokens(*own) if self.structure is None else tree_unflatten(own, self.structure)
        fields = self.model.hand_over(MixedBatch(batch, tensors[-1]) if self.is_mixed else batch, self.encoder)
        return {name: values for name, values in fields.items() if values.shape[1:] != (0,)}


def _tokens(ids: Tensor, type_ids: Tensor, item: Tensor, lengths: Tensor) -> TokenBatch:
    return TokenBatch(ids, type_ids, torch.arange(ids.shape[1]).expand_as(ids), item, lengths)


@torch.no_grad()
def _trace(bundle: Bundle, sample: Inputs) -> Any:
    example = sample[np.arange(3)]
    network = _FromTensors(bundle, example).eval()
    tensors = {name: tensor.contiguous() for name, tensor in named_tensors(example).items()}
    free = torch.export.Dim.DYNAMIC
    shapes = tuple({0: free, 1: free} if name.endswith("_ids") else {0: free} for name in tensors)
    try:
        program = torch.onnx.export(
            network,
            tuple(tensors.values()),
            input_names=list(tensors),
            output_names=list(network(*tensors.values())),
            dynamic_shapes=(shapes,),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"This network cannot be written as ONNX: {first_line(error.__cause__ or error)}") from error
    assert program
    return program.model_proto


def _encoder_layers(graph: Any) -> list[str]:
    """Its products with weights. Heads stay in float32: they are cheap, and scores must not tie."""
    weights = {weight.name for weight in graph.initializer}
    return [
        node.name
        for node in graph.node
        if node.op_type in _PRODUCTS
        and node.input[1] in weights
        and any(entry.key == _SCOPES and "encoder" in entry.value for entry in node.metadata_props)
    ]


def _forget_sources(graph: Any) -> None:
    """The exporter notes each node's stack trace, with this machine's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")


def _quantise(source: Path, target: Path, layers: list[str], sample: Inputs, is_large: bool) -> None:
    """Ranges are fixed here. Taken from each batch, they would let one item move another's decision."""

    class Reader(quantization.CalibrationDataReader):
        rows = batches(sample, RANGE_BATCH)

        def get_next(self) -> dict[str, np.ndarray] | None:
            rows = next(self.rows, None)
            return (
                None
                if rows is None
                else {name: each.contiguous().numpy() for name, each in named_tensors(sample[rows]).items()}
            )

    quantization.quantize_static(
        source,
        target,
        Reader(),
        op_types_to_quantize=_PRODUCTS,
        nodes_to_quantize=layers,
        per_channel=True,
        reduce_range=True,  # without VNNI, a processor's sums of full 8-bit products overflow
        activation_type=quantization.QuantType.QUInt8,
        use_external_data_format=is_large,
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Both libraries remark at length on their own workings."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
