"""Hugging Face vision models, and which of their outputs are an image's features.

In order of preference, the features are the model's `pooler_output`, the input of the architecture's classification
head, or the mean of the last hidden state.
"""

from inspect import signature
from typing import Any, Literal

import torch
from torch import Tensor, nn

from triage.models.encoders import hub

ImagePooling = Literal["pooler_output", "classifier_input", "mean", "cls"]


def load_vision_backbone(name: str, image_size: int) -> tuple[Any, dict[str, Any]]:
    """Load a checkpoint, and return it with the JSON that `rebuild_vision_backbone` takes.

    Raises:
        ValueError: If it is not a vision model, or lacks weights that its features depend on.
    """
    from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, AutoModelForImageClassification

    config = hub.load_config(name)
    model, uninitialized = hub.load_model(name, config)
    backbone = _get_image_tower(model)
    if backbone.main_input_name != "pixel_values":
        raise ValueError("it is not a vision model")
    removed_modules = ["pooler"] if _has_unusable_pooler(backbone, uninitialized) else []
    pooling: ImagePooling
    if not removed_modules and has_pooler_output(backbone, image_size):
        pooling = "pooler_output"
    elif type(backbone.config) in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        backbone, uninitialized = hub.load_model(name, config, AutoModelForImageClassification)
        pooling, removed_modules = "classifier_input", _find_head_modules(backbone, uninitialized)
    else:
        pooling = "mean"
    _remove_modules(backbone, removed_modules)
    hub.check_weights_loaded(backbone, uninitialized)
    backbone.name_or_path = name
    description = {"transformers": hub.describe_model(model), "pooling": pooling, "removed_modules": removed_modules}
    return backbone, description


def rebuild_vision_backbone(description: dict[str, Any]) -> Any:
    """Build the layers of `load_vision_backbone`, with uninitialised weights."""
    from transformers import AutoModelForImageClassification

    auto_class = AutoModelForImageClassification if description["pooling"] == "classifier_input" else None
    backbone = _get_image_tower(hub.build_model(description["transformers"], auto_class))
    _remove_modules(backbone, description["removed_modules"])
    return backbone


def pool_output(output: Any, pooling: ImagePooling) -> Tensor:
    """Return (n, dimension) features from a transformers model's output."""
    if pooling == "pooler_output":
        return output.pooler_output.flatten(1)
    if pooling == "classifier_input":
        return output.logits  # the head is the identity
    hidden = output.last_hidden_state
    if pooling == "cls":
        return hidden[:, 0]
    return hidden.mean((2, 3) if hidden.ndim == 4 else 1)


def get_forward_arguments(backbone: nn.Module) -> dict[str, bool]:
    """Return the keyword arguments with which `backbone` accepts images of another size than it was trained on."""
    is_resizable = "interpolate_pos_encoding" in signature(backbone.forward).parameters
    return {"interpolate_pos_encoding": True} if is_resizable else {}


@torch.no_grad()
def has_pooler_output(backbone: Any, image_size: int) -> bool:
    """Run `backbone` on one image in evaluation mode, and return whether it pools its output."""
    pixels = torch.zeros(1, 3, image_size, image_size, dtype=backbone.dtype, device=backbone.device)
    output = backbone.eval()(pixels, **get_forward_arguments(backbone))
    return getattr(output, "pooler_output", None) is not None


def _remove_modules(backbone: nn.Module, names: list[str]) -> None:
    """Replace the submodules with these dotted names by the identity."""
    for name in names:
        backbone.set_submodule(name, nn.Identity())


def _get_image_tower(model: Any) -> Any:
    """Return the vision model within a multimodal one such as CLIP, and any other model itself."""
    return getattr(model, "vision_model", model) if hasattr(model.config, "vision_config") else model


def _has_unusable_pooler(backbone: nn.Module, uninitialized: dict[str, Tensor]) -> bool:
    """A pooler with a linear layer, such as ViT's, is a head that the architecture's classifier does not use."""
    if (pooler := getattr(backbone, "pooler", None)) is None:
        return False
    has_linear_layer = any(isinstance(module, nn.Linear) for module in pooler.modules())
    return has_linear_layer or not set(pooler.parameters()).isdisjoint(uninitialized.values())


def _find_head_modules(classifier: Any, uninitialized: dict[str, Tensor]) -> list[str]:
    """Name the head's linear layers, and the normalisation layers before it that the checkpoint has no weights for."""
    uninitialized_modules = {key.rpartition(".")[0] for key in uninitialized}
    # A classifier that declares no base model is its own, so its direct children count as the head too.
    trunk = set(classifier.base_model.modules()) - set(classifier.children())
    return [
        name
        for name, module in classifier.named_modules()
        if (module not in trunk or "pooler" in name.split("."))
        and (isinstance(module, nn.Linear) or name in uninitialized_modules)
    ]
