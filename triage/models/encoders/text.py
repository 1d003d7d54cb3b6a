"""A Hugging Face text model as an encoder: from a batch of tokens to one vector per text."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from datamodules.inputs.tokens import TokenBatch
from triage.models.encoders import hub
from triage.models.encoders.pooling import Pooling, TokenReduction
from triage.models.precision import dtype_of

# Their tokens meet only in plain attention, so a block-diagonal mask keeps texts that share a row apart.
_PACKABLE = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
# Given a mask of padding, transformers waits for the GPU to tell whether it has any. These take a finished mask.
_TAKE_FULL_MASKS = ("albert", "gpt2", "mpnet", "mt5", "t5", "umt5")
# It masks with float32's lowest number, which half precision cannot hold.
_OVERFLOW_UNDER_AUTOCAST = ("deberta",)
UNIT_VECTOR_SCALE = 6.0
"""Unit vectors are too short for the head's learning rate. This is about their length before they are normalised."""
MAX_CPU_PASS_TOKENS, MAX_GPU_PASS_TOKENS = 4096, 32_768
"""A batch with more tokens is encoded in several forward passes, which bounds the memory of its activations."""


class TextEncoder(nn.Module):
    """Maps a `TokenBatch` of n texts to (n, dimension) features that do not depend on the other texts.

    Args:
        model: A transformers model without a head.
        pooling: How token states become one vector.
        dense_layers: The settings of each dense layer after the pooling, from `read_dense_layer`.
        allows_padding: False if padding changes the model's output, whatever the attention mask holds. Only windows of
            equal length then share a forward pass.
    """

    def __init__(
        self, model: Any, pooling: Pooling, dense_layers: Sequence[dict[str, Any]] = (), allows_padding: bool = True
    ) -> None:
        super().__init__()
        config = model.config
        if hasattr(config, "use_cache"):
            config.use_cache = False
        self._model_settings, self.model_type = hub.describe_model(model), config.model_type
        self.backbone = extract_backbone(model)
        self.pooling, self.dense_layers, self.allows_padding = pooling, list(dense_layers), allows_padding
        self.projection = nn.Sequential(*(_build_dense_layer(**settings) for settings in dense_layers))
        self.packs, self.first_position = supports_packing(config), get_first_position(self.backbone)
        self.reads_type_ids = getattr(config, "type_vocab_size", 0) > 1
        self._attends_eagerly = False
        self.train()  # transformers loads in evaluation mode, and Lightning would leave dropout off

    @property
    def output_scale(self) -> float:
        return UNIT_VECTOR_SCALE if self.pooling.normalize else 1.0

    @property
    def description(self) -> dict[str, Any]:
        """The JSON that `rebuild` takes."""
        return {
            "type": "text",
            "transformers": self._model_settings,
            "pooling": asdict(self.pooling),
            "dense_layers": self.dense_layers,
            "allows_padding": self.allows_padding,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        model, pooling = hub.build_model(description["transformers"]), Pooling(**description["pooling"])
        return cls(model, pooling, description["dense_layers"], description["allows_padding"])

    def forward(self, tokens: TokenBatch) -> Tensor:
        pooled = self.pooling.merge_reductions(self._encode_in_passes(tokens), tokens.lengths)
        with torch.autocast(pooled.device.type, enabled=False):
            features = self.projection(pooled.to(dtype_of(self.projection))).float()
            return F.normalize(features) if self.pooling.normalize else features

    def _encode_in_passes(self, tokens: TokenBatch) -> list[list[TokenReduction]]:
        if torch.compiler.is_exporting():  # `OnnxNetwork` forms small batches without padding
            return [self._encode_rows(tokens)]
        max_token_count = MAX_CPU_PASS_TOKENS if tokens.ids.is_cpu else MAX_GPU_PASS_TOKENS
        fits_one_pass = tokens.ids.numel() <= max_token_count
        if fits_one_pass and self.allows_padding:
            return [self._encode_rows(tokens)]
        # On a CPU, passes of half the limit are about 10% faster, despite more recomputation.
        sub_batches = list(tokens.split_rows(max_token_count // 2, self.allows_padding))
        if fits_one_pass or not torch.is_grad_enabled():
            return [self._encode_rows(rows) for rows in sub_batches]
        # The backward pass starts with the last sub-batch, so only the others must recompute their activations.
        recomputed = [checkpoint(self._encode_rows, rows, use_reentrant=False) for rows in sub_batches[:-1]]
        return [*recomputed, self._encode_rows(sub_batches[-1])]

    def _encode_rows(self, tokens: TokenBatch) -> list[TokenReduction]:
        is_half_on_cpu = self.packs and tokens.ids.is_cpu and torch.is_autocast_enabled("cpu")
        if is_half_on_cpu != self._attends_eagerly:  # there the fused kernel's gradient takes four times as long
            self.backbone.set_attn_implementation("eager" if is_half_on_cpu else "sdpa")
            self._attends_eagerly = is_half_on_cpu
        arguments = {"attention_mask": self._build_mask(tokens)}
        if self.reads_type_ids:
            arguments["token_type_ids"] = tokens.type_ids
        if self.packs:
            arguments["position_ids"] = tokens.positions + self.first_position
        overflows = self.model_type in _OVERFLOW_UNDER_AUTOCAST
        with torch.autocast(tokens.ids.device.type, enabled=False) if overflows else nullcontext():
            hidden = self.backbone(input_ids=tokens.ids, **arguments).last_hidden_state
        return self.pooling.reduce_tokens(hidden, tokens)

    def _build_mask(self, tokens: TokenBatch) -> Tensor:
        if not self.packs and self.model_type not in _TAKE_FULL_MASKS:
            return (tokens.item < tokens.lengths.shape[0]).long()
        apart = tokens.item[:, None, :, None] != tokens.item[:, None, None, :]
        if self.model_type == "gpt2":
            apart = apart | torch.ones_like(apart).triu(1)
        dtype = torch.get_autocast_dtype("cpu") if self._attends_eagerly else dtype_of(self)
        return torch.zeros_like(apart, dtype=dtype).masked_fill_(apart, -torch.inf)


def extract_backbone(model: Any) -> Any:
    """Return the part of `model` that computes token states: without a decoder, and with its pooler removed."""
    if getattr(model, "pooler", None) is not None:
        model.pooler = nn.Identity()  # not None, because some architectures call it unconditionally
    return model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model


def supports_packing(config: Any) -> bool:
    """Return whether a row of this architecture's input may hold several windows."""
    return config.model_type in _PACKABLE and not getattr(config, "is_decoder", False)


def get_first_position(backbone: nn.Module) -> int:
    """Return the position id of a first token. RoBERTa and its derivatives count from after the padding index."""
    embedding = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(embedding, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def _build_dense_layer(in_features: int, out_features: int, bias: bool, activation: str) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_features, out_features, bias), getattr(nn, activation)())
