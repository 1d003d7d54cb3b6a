"""Encoders by name. Each maps a batch of inputs to (n, width) features and comes with its preprocessor.

The heavy libraries are imported only when an encoder of theirs is asked for.
"""

from typing import Any

from torch import nn

from datamodules.config import InputKind
from datamodules.errors import InputError, first_line
from datamodules.inputs import Preprocessor
from datamodules.inputs.features import FeaturePreprocessor
from datamodules.inputs.images import ImagePreprocessor
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.ngrams import Ngrams
from datamodules.inputs.others import TensorPreprocessor
from triage.config import NGRAMS, ModelConfig
from triage.models.encoders.text import TextEncoder
from triage.models.encoders.text_loading import load_text_encoder
from triage.models.encoders.vision import ImageEncoder, load_image_encoder
from triage.own_code import OWN_CLASS, import_class, import_path


def load_encoder(name: str, kind: InputKind = "text", **settings: Any) -> tuple[nn.Module, Preprocessor]:
    """The encoder `name` for inputs of `kind`, and its preprocessor. `settings` are the `--model.*` options."""
    return build_encoder(ModelConfig(encoder=name, **settings), kind)


def build_encoder(config: ModelConfig, kind: InputKind) -> tuple[nn.Module, Preprocessor]:
    name = config.encoder
    if kind == "tensor":
        return _instantiate(name) if name.startswith(OWN_CLASS) else nn.Flatten(), TensorPreprocessor()
    if name.startswith(OWN_CLASS) and kind != "text":
        preprocessor = (
            ImagePreprocessor(config.image_size, config.crop or 1) if kind == "image" else FeaturePreprocessor()
        )
        return _instantiate(name), preprocessor
    if name == NGRAMS and kind == "text":
        return nn.Identity(), LinearModel(Ngrams(config.social_media))
    if (kind == "features") != (name == "mlp") or name == NGRAMS:
        fitting = {
            "features": "mlp or python:module.Class",
            "text": "a Hugging Face model or ngrams",
            "image": "a vision model",
        }
        raise InputError(f"The encoder {name!r} cannot read {kind} inputs. Use {fitting[kind]}.")
    if kind == "features":
        return nn.Identity(), FeaturePreprocessor()
    try:
        return load_text_encoder(config) if kind == "text" else load_image_encoder(config)
    except Exception as error:  # three libraries and anyone's checkpoint
        raise InputError(f"The encoder {name!r} could not be loaded for {kind} inputs: {first_line(error)}") from error


def describe(encoder: nn.Module) -> dict[str, Any]:
    """JSON from which `rebuild` makes the same layers, without their weights."""
    if isinstance(encoder, TextEncoder | ImageEncoder):
        return encoder.description
    if isinstance(encoder, nn.Identity):
        return {"type": "identity"}
    return {"type": "python", "name": import_path(type(encoder))}


def rebuild(description: dict[str, Any]) -> nn.Module:
    match description["type"]:
        case "text":
            return TextEncoder.rebuild(description)
        case "image":
            return ImageEncoder.rebuild(description)
        case "python":
            return _instantiate(description["name"])
    return nn.Identity()


def _instantiate(name: str) -> nn.Module:
    try:
        return import_class(name, nn.Module)()
    except (TypeError, InputError) as error:
        raise InputError(
            f"The encoder {name} must be an importable nn.Module class that takes no arguments ({error}). "
            "From Python you can pass an instance as `encoder=`."
        ) from error
