"""Vision encoders against transformers and each checkpoint's image processor."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import triage
from tests.encoders.architectures import IMAGE_SIZE, VISION_CONFIGS, VIT, save_vision_checkpoint
from tests.encoders.helpers import compute_features, prepare_inputs, reload_encoder
from triage.models.encoders.adapters import switch_off_dropout
from triage.models.encoders.image_processor import measure_normalization, measure_resizing

MULTIMODAL = {"blip", "clip", "siglip"}
IMAGES = torch.randint(256, (3, 3, IMAGE_SIZE, IMAGE_SIZE), dtype=torch.uint8, generator=torch.manual_seed(0))


def load_encoder(directory, **settings):
    return triage.load_encoder(str(directory), "image", image_size=IMAGE_SIZE, **settings)


def normalize_images(processor):
    return processor(list(IMAGES), do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values


@torch.no_grad()
def compute_reference_features(model, pixels):
    """The input of the classifier's linear layer or, where that differs from the pooled output, the pooled output."""
    if model.config.model_type in {*MULTIMODAL, "dinov2", "levit"}:
        return getattr(model, "vision_model", model.base_model)(pixels).pooler_output
    head_inputs = []
    head = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    head.register_forward_pre_hook(lambda _, arguments: head_inputs.append(arguments[0]))
    model(pixels)
    return head_inputs[0]


@pytest.mark.parametrize("model_type", VISION_CONFIGS)
def test_features_match_transformers(model_type, tmp_path):
    model, processor = save_vision_checkpoint(tmp_path, model_type, has_head=model_type not in MULTIMODAL)
    encoder, _ = load_encoder(tmp_path)
    assert encoder.backbone.training, "dropout would be off in training"
    expected = compute_reference_features(model, normalize_images(processor))
    tolerance = 1e-4 * expected.abs().max().item()
    assert (expected[0] - expected[1]).abs().max() > 3 * tolerance, "the features do not depend on the image"
    for instance in (encoder, reload_encoder(encoder)):
        torch.testing.assert_close(instance.eval()(IMAGES), expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(encoder(IMAGES[:1]), expected[:1], atol=tolerance, rtol=0)
    switch_off_dropout(encoder.train())
    torch.testing.assert_close(encoder(IMAGES), encoder(IMAGES))


@pytest.mark.parametrize("model_type", VISION_CONFIGS)
def test_decoded_pixels_match_image_processor(model_type, tmp_path):
    _, processor = save_vision_checkpoint(tmp_path, model_type)
    encoder, preprocessor = load_encoder(tmp_path)
    backbone_inputs = []
    encoder.backbone.register_forward_pre_hook(lambda _, arguments: backbone_inputs.append(arguments[0]))
    # A shift of one pixel changes this texture by many intensity levels.
    texture = Image.fromarray(np.random.default_rng(0).integers(60, 200, (24, 24, 3), np.uint8))
    for sides in [(200, 301), (333, 180), (150, 150)]:
        texture.resize(sides).save(path := tmp_path / "image.png")
        compute_features(encoder, preprocessor, [str(path)], kind="image")
        expected = processor(Image.open(path), return_tensors="pt").pixel_values
        assert ((backbone_inputs[-1] - expected) * encoder.std).abs().max() < 2.5


@pytest.mark.parametrize(
    ("model_type", "pool_output"),
    [
        ("beit", lambda output: output.pooler_output),
        ("ijepa", lambda output: output.last_hidden_state.mean(1)),
        ("segformer", lambda output: output.last_hidden_state.mean((2, 3))),
        ("poolformer", lambda output: output.last_hidden_state.mean((2, 3))),
        ("vit", lambda output: output.last_hidden_state[:, 0]),
    ],
)
def test_checkpoint_without_head_is_pooled_as_its_architecture_is(model_type, pool_output, tmp_path):
    model, processor = save_vision_checkpoint(tmp_path, model_type)
    expected = pool_output(model(normalize_images(processor)))
    torch.testing.assert_close(load_encoder(tmp_path)[0].eval()(IMAGES), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("class_name", "first_token"), [("BeitForMaskedImageModeling", 1), ("ViTMAEModel", 0)])
def test_pretraining_checkpoint_without_pooler_gives_mean_of_tokens(class_name, first_token, tmp_path):
    model_class, processor = getattr(transformers, class_name), transformers.ViTImageProcessor()
    model = model_class(model_class.config_class(**VIT)).eval()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    model.config.mask_ratio = 0.0
    expected = model.base_model(normalize_images(processor)).last_hidden_state[:, first_token:].mean(1)
    encoder = reload_encoder(load_encoder(tmp_path)[0])
    torch.testing.assert_close(encoder.eval()(IMAGES), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("resized_side", [224, 232, 248, 255, 256, 257, 288, 438, 600])
@pytest.mark.parametrize("resample", [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_measured_crop_is_exact(resized_side, resample):
    processor = transformers.BitImageProcessor(size={"shortest_edge": resized_side}, resample=resample)
    resizing = measure_resizing(processor, measure_normalization(processor))
    assert resizing == (224 / resized_side, resample.name.lower(), False, True)


def test_processor_that_pads_is_rejected_unless_crop_is_given(tmp_path):
    save_vision_checkpoint(tmp_path, "vit")
    transformers.DonutImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    with pytest.raises(triage.InputError, match="DonutImageProcessor does more than resize and crop"):
        load_encoder(tmp_path)
    Image.new("RGB", (30, 20), "red").save(tmp_path / "image.png")
    pixels = prepare_inputs(load_encoder(tmp_path, crop=1)[1], [str(tmp_path / "image.png")], kind="image")
    assert np.unique(pixels.array.reshape(-1, 3), axis=0).tolist() == [[255, 0, 0]]


@pytest.mark.parametrize("name", ["torchvision/efficientnet_b0", "torchvision/swin_t"])
def test_switch_off_dropout_disables_stochastic_depth(name):
    encoder, _ = load_encoder(name, pretrained=False)
    assert not torch.equal(encoder(IMAGES), encoder(IMAGES))
    switch_off_dropout(encoder)
    assert torch.equal(encoder(IMAGES), encoder(IMAGES))
