"""Load a text checkpoint and its tokenizer, and verify what the encoder assumes about them."""

from typing import Any

import torch
from torch import Tensor

from datamodules.errors import first_line
from datamodules.inputs.text import TextPreprocessor
from triage.config import ModelConfig
from triage.models.encoders import hub
from triage.models.encoders.sentence_settings import SentenceSettings, read_dense_layer, read_sentence_settings
from triage.models.encoders.text import TextEncoder, extract_backbone, get_first_position, supports_packing

DEFAULT_MAX_TOKENS = 512
"""For a checkpoint that declares no limit."""
PADDING_TOLERANCE = 5e-5
"""Padding may change a token's state by this relative amount. Rounding in float32 stays below a tenth of it."""
_LIMIT_SETTINGS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def load_text_encoder(config: ModelConfig) -> tuple[TextEncoder, TextPreprocessor]:
    """Load the Hugging Face checkpoint `config.encoder`.

    Raises:
        ValueError: If the encoder could not reproduce the features that the checkpoint's library computes.
    """
    model, uninitialized = hub.load_model(config.encoder, hub.load_config(config.encoder))
    if model.main_input_name != "input_ids":
        raise ValueError("it is not a text model")
    backbone = extract_backbone(model)
    hub.check_weights_loaded(backbone, uninitialized)
    preprocessor, settings = _load_preprocessor(config, model)
    dense_layers = [read_dense_layer(config.encoder, directory) for directory in settings.dense_directories]
    allows_padding = _is_padding_invariant(backbone, preprocessor)
    encoder = TextEncoder(model, settings.pooling, [layer for layer, _ in dense_layers], allows_padding)
    for index, (_, weights) in enumerate(dense_layers):
        encoder.projection.get_submodule(f"{index}.0").load_state_dict(weights)
    return encoder, preprocessor


def load_text_preprocessor(config: ModelConfig) -> TextPreprocessor:
    """Return the preprocessor of `load_text_encoder`, without downloading or allocating any weights."""
    with torch.device("meta"):
        model = hub.build_model(hub.load_config(config.encoder).to_dict())
    return _load_preprocessor(config, model)[0]


def _load_preprocessor(config: ModelConfig, model: Any) -> tuple[TextPreprocessor, SentenceSettings]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(config.encoder)
    _check_tokenizer(tokenizer, model)
    settings = read_sentence_settings(config, tokenizer)
    limit = _get_token_limit(model, tokenizer)
    max_tokens = config.max_tokens or settings.max_tokens or limit or DEFAULT_MAX_TOKENS
    preprocessor = TextPreprocessor(
        tokenizer.backend_tokenizer,
        max_tokens=min(max_tokens, limit or max_tokens),
        social_media=config.social_media,
        pack=supports_packing(model.config),
        prompt=settings.prompt,
        truncate=config.max_tokens is not None if config.truncate is None else config.truncate,
        lowercase=settings.lowercase,
    )
    return preprocessor, settings


def _check_tokenizer(tokenizer: Any, model: Any) -> None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("its tokenizer is not one of the `tokenizers` library")
    ordinary_ids = set(tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False).values())
    ordinary_ids -= set(tokenizer.all_special_ids)
    if len(ordinary_ids) < 2:  # without tokenizer files, transformers builds a tokenizer with a placeholder vocabulary
        raise ValueError("its tokenizer has no vocabulary. Save the tokenizer's files beside the weights.")
    if max(ordinary_ids) >= (embedding_count := getattr(model.config, "vocab_size", torch.inf)):
        raise ValueError(
            f"its tokenizer produces ids up to {max(ordinary_ids):,}, but the model has vocab_size={embedding_count:,}."
        )


def _get_token_limit(model: Any, tokenizer: Any) -> int | None:
    """Return the longest input that both the model and the tokenizer allow, or None if neither declares a limit."""
    from transformers.tokenization_utils_base import LARGE_INTEGER

    limits = [(getattr(model.config, name, None) or 0) - get_first_position(model) for name in _LIMIT_SETTINGS]
    rotary_settings = getattr(model.config, "rope_parameters", None) or {}
    if rotary_settings.get("rope_type") == "longrope":  # past this length, its frequencies depend on the whole batch
        limits.append(rotary_settings["original_max_position_embeddings"])
    return min(
        (int(limit) for limit in [*limits, tokenizer.model_max_length] if 0 < limit < LARGE_INTEGER), default=None
    )


@torch.no_grad()
def _is_padding_invariant(backbone: Any, preprocessor: TextPreprocessor) -> bool:
    """Return whether masked padding leaves the token states unchanged. Convolutions and Fourier transforms do not.

    Raises:
        ValueError: If `backbone` computes no token states for these inputs, or for the shortest possible one.
    """

    def compute_states(ids: Tensor, padding_length: int = 0) -> Tensor:
        padded_ids, mask = (torch.nn.functional.pad(row, (0, padding_length))[None] for row in (ids, ids * 0 + 1))
        try:
            return backbone(input_ids=padded_ids, attention_mask=mask).last_hidden_state[0, : len(ids)]
        except Exception as error:  # any architecture's code
            raise ValueError(f"it computes no token states for {len(ids)} tokens ({first_line(error)})") from error

    length = min(7, preprocessor.max_tokens // 2)
    # Id 0 is the padding of `Tokens`, and the highest ids are seldom special.
    ids = preprocessor.tokenizer.get_vocab_size(with_added_tokens=False) - 1 - torch.arange(length) % 2
    compute_states(ids[: max(preprocessor.tokenizer.num_special_tokens_to_add(is_pair=False), 1)])
    unpadded, padded = compute_states(ids), compute_states(ids, padding_length=length)
    return bool(((padded - unpadded).norm(dim=-1) <= PADDING_TOLERANCE * unpadded.norm(dim=-1)).all())
