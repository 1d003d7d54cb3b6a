"""timm, torchvision and Hugging Face vision models behind one interface."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from datamodules.inputs.images import ImagePreprocessor
from triage.config import ModelConfig
from triage.models.encoders import hub_vision
from triage.models.encoders.image_processor import ResizeSettings, measure_normalization, measure_resizing
from triage.models.precision import dtype_of

RGB_ORDER = [0, 1, 2]
# A view mirrors left to right (bit 0), mirrors top to bottom (bit 1) and transposes (bit 2).
_VIEW_BITS = {"none": 0, "flip": 1, "dihedral": 3}
_TEST_VIEWS = {"none": (0,), "flip": (0, 1), "dihedral": (0, 3, 5, 6)}


class ImageEncoder(nn.Module):
    """Takes (n, 3, size, size) bytes. Training sees a random view of each image; evaluation averages several."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any, description: dict[str, Any]) -> None:
        super().__init__()
        self.backbone, self.description = backbone.to(memory_format=torch.channels_last), description
        self.arguments = hub_vision.get_forward_arguments(backbone)
        self.register_normalization()
        self.train()  # transformers loads in evaluation mode, and Lightning would leave dropout off

    def register_normalization(self) -> None:
        """Set the buffers `mean` and `std` from the description, on the scale of bytes."""
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.description[name]).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        symmetry = self.description["symmetry"]
        if not self.training:
            views = [torch.full((1,), view, device=images.device) for view in _TEST_VIEWS[symmetry]]
        else:
            views = [torch.randint(2 ** _VIEW_BITS[symmetry], (len(images),), device=images.device)]
        return torch.stack([self._features(_view(images, view, _VIEW_BITS[symmetry])) for view in views]).mean(0)

    def _features(self, images: Tensor) -> Tensor:
        if (channel_order := self.description["channel_order"]) != RGB_ORDER:
            images = torch.stack([images[:, channel] for channel in channel_order], 1)
        pixels = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        output = self.backbone(pixels.to(dtype_of(self)), **self.arguments)
        if "transformers" in self.description:
            output = hub_vision.pool_output(output, self.description["pooling"])
        return output.float()

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        if "transformers" in description:
            return cls(hub_vision.rebuild_vision_backbone(description), description)
        if "timm" in description:
            return cls(_timm(description["timm"], description["size"], pretrained=False), description)
        backbone: Any = _torchvision(description["torchvision"], pretrained=False)
        if description.get("transform_input"):
            backbone.transform_input = True
        return cls(backbone, description)


def load_image_encoder(config: ModelConfig) -> tuple[ImageEncoder, ImagePreprocessor]:
    library, _, name = config.encoder.partition("/")
    source: dict[str, Any]
    if library == "timm":
        backbone = _timm(name, config.image_size, config.pretrained)
        own = backbone.pretrained_cfg
        source = {key: list(own[key]) for key in ("mean", "std")} | {"timm": name}
        resizing = ResizeSettings(min(own["crop_pct"], 1), own["interpolation"], own.get("crop_mode") == "squash")
    elif library == "torchvision":
        from torchvision.models import get_model_weights

        backbone, own = _torchvision(name, config.pretrained), get_model_weights(name).DEFAULT.transforms()
        source = {"mean": list(own.mean), "std": list(own.std), "torchvision": name}
        source["transform_input"] = getattr(backbone, "transform_input", False)  # only pretrained weights switch it on
        resizing = ResizeSettings(own.crop_size[0] / own.resize_size[0], own.interpolation.value)
    else:
        from transformers import AutoImageProcessor

        backbone, source = hub_vision.load_vision_backbone(config.encoder, config.image_size)
        processor = AutoImageProcessor.from_pretrained(config.encoder)
        normalization = measure_normalization(processor)
        source |= normalization._asdict()
        resizing = ResizeSettings(config.crop) if config.crop else measure_resizing(processor, normalization)
    description = {"type": "image", "size": config.image_size, "symmetry": config.symmetry, "channel_order": RGB_ORDER}
    resizing = ResizeSettings(config.crop) if config.crop else resizing
    return ImageEncoder(backbone, description | source), ImagePreprocessor(config.image_size, **resizing._asdict())


def _view(images: Tensor, view: Tensor, bits: int) -> Tensor:
    for bit, change in enumerate((lambda x: x.flip(3), lambda x: x.flip(2), lambda x: x.mT)[:bits]):
        images = torch.where((view >> bit & 1).bool().view(-1, 1, 1, 1), change(images), images)
    return images


def _timm(name: str, size: int, pretrained: bool) -> Any:
    import timm

    has_fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    return timm.create_model(name, pretrained, num_classes=0, **({"img_size": size} if has_fixed_size else {}))


def _torchvision(name: str, pretrained: bool) -> nn.Module:
    from torchvision.models import get_model

    model = get_model(name, weights="DEFAULT" if pretrained else None)
    if hasattr(model, "aux_logits"):  # GoogLeNet and Inception, whose side classifiers would make the output a tuple
        model.aux_logits = False
        for side in {"aux1", "aux2", "AuxLogits"}.intersection(dict(model.named_children())):
            setattr(model, side, None)
    linear = [path for path, module in model.named_modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise ValueError("it has no linear classifier to remove")
    model.set_submodule(linear[-1], nn.Identity())
    return model
