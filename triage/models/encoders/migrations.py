"""Encoders and preprocessors as the weights in older stored formats were trained with.

A model directory describes its encoder and preprocessing, so that description is migrated. A checkpoint holds only
weights, so the encoder and the preprocessor that the caller has loaded are changed in place.
"""

from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

from PIL.Image import Resampling
from torch import nn

from datamodules.inputs.images import ImagePreprocessor
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.ngrams import Ngrams
from datamodules.inputs.text import TextPreprocessor
from triage.models.encoders import hub, hub_vision
from triage.models.encoders.image_processor import ResizeSettings
from triage.models.encoders.pooling import Pooling
from triage.models.encoders.text import TextEncoder
from triage.models.encoders.vision import RGB_ORDER, ImageEncoder

FORMAT_2_MAX_TOKENS = 128
FORMAT_2_NGRAM_CHARACTERS = 5000


def migrate_model_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return the `model.json` of format 1 or 2 with the encoder and preprocessing settings of format 3."""
    description = deepcopy(description)
    preprocessing, encoder = description["preprocessing"], description.get("encoder", {})
    if "max_tokens" in preprocessing:
        preprocessing["truncate"] = True
    for settings in (preprocessing, description.get("linear") or {}):
        if settings.get("linear") == "Ngrams":
            settings["features"]["max_characters"] = FORMAT_2_NGRAM_CHARACTERS
    if encoder.get("type") == "text":
        encoder.setdefault("pooling", asdict(Pooling()))
        encoder |= {"dense_layers": [], "allows_padding": True}
    elif encoder.get("type") == "image":
        encoder["channel_order"] = RGB_ORDER
        if "transformers" in encoder:
            encoder |= _restore_image_pooling(hub.build_model(encoder["transformers"]), encoder["size"])
    return description


def restore_encoder(encoder: nn.Module, format_version: int) -> None:
    """Make an encoder from `load_encoder` compute the features of format 1 or 2. Repeating this changes nothing."""
    if isinstance(encoder, TextEncoder):
        if format_version == 1:
            encoder.pooling = Pooling()
        elif encoder.dense_layers:
            encoder.pooling = replace(encoder.pooling, normalize=False)
        encoder.dense_layers, encoder.projection, encoder.allows_padding = [], nn.Sequential(), True
    elif _is_hub_vision_encoder(encoder) and not getattr(encoder, "_is_restored", False):
        _restore_image_encoder(encoder)


def restore_preprocessor(preprocessor: Any, encoder: nn.Module | None = None) -> bool:
    """Make a preprocessor or a linear model read its inputs as in format 1 and 2, and return whether it changed."""
    preprocessor = getattr(preprocessor, "main", preprocessor)
    match preprocessor:
        case TextPreprocessor(truncate=False):
            max_tokens = min(preprocessor.max_tokens, FORMAT_2_MAX_TOKENS)
            vars(preprocessor).update(
                vars(replace(preprocessor, max_tokens=max_tokens, truncate=True, lowercase=False))
            )
        case TextPreprocessor(lowercase=True):
            preprocessor.lowercase = False
        case LinearModel(features=Ngrams(max_characters=None) as ngrams):
            ngrams.max_characters = FORMAT_2_NGRAM_CHARACTERS
        case ImagePreprocessor(floor_offset=True) if _is_hub_vision_encoder(encoder):
            vars(preprocessor).update(_read_resizing(_load_processor(encoder))._asdict())
        case _:
            return False
    return True


def _is_hub_vision_encoder(encoder: nn.Module | None) -> bool:
    return isinstance(encoder, ImageEncoder) and "transformers" in encoder.description


def _restore_image_encoder(encoder: Any) -> None:
    processor, description, was_training = _load_processor(encoder), encoder.description, encoder.training
    if description["pooling"] == "classifier_input":
        name, encoder.backbone = encoder.backbone.name_or_path, encoder.backbone.base_model
        encoder.backbone.name_or_path = name
        encoder.arguments = hub_vision.get_forward_arguments(encoder.backbone)
    description |= _restore_image_pooling(encoder.backbone, description["size"])
    description |= {"mean": list(processor.image_mean), "std": list(processor.image_std), "channel_order": RGB_ORDER}
    encoder.register_normalization()
    encoder._is_restored = True
    encoder.train(was_training)


def _restore_image_pooling(backbone: Any, image_size: int) -> dict[str, Any]:
    """Those formats removed a pooler with weights, and took the first token where there was no pooled output."""
    pooler_layers = [layer for name, layer in backbone.named_modules() if name.partition(".")[0] == "pooler"]
    # A pooler that `load_vision_backbone` has removed, in whole or in part, had weights too.
    if any(isinstance(layer, nn.Identity) or list(layer.parameters()) for layer in pooler_layers):
        backbone.pooler = nn.Identity()
        return {"pooling": "cls", "removed_modules": ["pooler"]}
    is_pooled = hub_vision.has_pooler_output(backbone, image_size)
    return {"pooling": "pooler_output" if is_pooled else "cls", "removed_modules": []}


def _load_processor(encoder: Any) -> Any:
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(encoder.backbone.name_or_path)


def _read_resizing(processor: Any) -> ResizeSettings:
    shortest_edge = processor.size.get("shortest_edge")
    crop = getattr(processor, "crop_pct", None) or 1
    if getattr(processor, "do_center_crop", False):
        crop = min(processor.crop_size["height"] / (shortest_edge or processor.size["height"]), 1)
    return ResizeSettings(crop, Resampling(int(processor.resample)).name.lower(), squash=not shortest_edge)
