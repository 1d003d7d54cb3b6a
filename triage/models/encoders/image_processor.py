"""What a transformers image processor does to an image, measured by running it on synthetic images.

Processors differ in many flags (`include_top`, `do_flip_channel_order`, `crop_pct` and more), but almost all of them
crop the centre and apply an affine map to each channel. Once those are measured, training can cache images as bytes
and normalise them on the device, and prediction does not need the processor.
"""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

PROBE_WIDTH, PROBE_HEIGHT = 640, 480
MIXED_COLOR = (200, 40, 110)
RAMP_SLOPES = np.array([[200, 47], [47, 200]])
"""Red and green as linear functions of x and y. The smaller slopes dither the rounding to 8 bits."""
MAX_RAMP_ERROR = 2.0
"""In intensity levels of 0 to 255. Resampling a linear ramp leaves it linear to within rounding."""


class Normalization(NamedTuple):
    """Channel c of the model's input is (image[channel_order[c]] / 255 - mean[c]) / std[c]."""

    mean: list[float]
    std: list[float]
    channel_order: list[int]


class ResizeSettings(NamedTuple):
    """How a checkpoint's library resizes and crops: the fields of `ImagePreprocessor` with these names."""

    crop: float
    resampling: str | None = None
    squash: bool = False
    floor_offset: bool = False


def measure_normalization(processor: Any) -> Normalization:
    """Measure the processor's map from colours to input values, on images of one colour each.

    Raises:
        ValueError: If that map is not a permutation of the three channels followed by an affine map of each.
    """

    def process_color(color: tuple[int, int, int]) -> np.ndarray:
        pixels = _process_image(processor, Image.new("RGB", (PROBE_WIDTH, PROBE_HEIGHT), color))
        return pixels[pixels.shape[0] // 2, pixels.shape[1] // 2]

    black = process_color((0, 0, 0))
    responses = np.stack([process_color(color) - black for color in ((255, 0, 0), (0, 255, 0), (0, 0, 255))])
    channel_order, gain = responses.argmax(0), responses.max(0)
    expected = black + gain * np.array(MIXED_COLOR)[channel_order] / 255
    if sorted(channel_order) != [0, 1, 2] or (abs(process_color(MIXED_COLOR) - expected) > 1e-3 * gain).any():
        raise ValueError(f"its {type(processor).__name__} does not map each of three colour channels linearly")
    return Normalization((-black / gain).tolist(), (1 / gain).tolist(), channel_order.tolist())


def measure_resizing(processor: Any, normalization: Normalization) -> ResizeSettings:
    """Measure which part of an image the processor keeps, on one whose red and green encode each pixel's x and y.

    Raises:
        ValueError: If the processor does more than resize and crop, for example if it pads.
    """
    ramps = np.dstack(
        [_compute_coordinates(PROBE_WIDTH, PROBE_HEIGHT) @ RAMP_SLOPES, np.zeros((PROBE_HEIGHT, PROBE_WIDTH))]
    )
    pixels = _process_image(processor, Image.fromarray(ramps.round().astype(np.uint8)))
    intensities = 255 * (pixels * normalization.std + normalization.mean)[..., np.argsort(normalization.channel_order)]
    height, width, _ = intensities.shape
    design = np.c_[_compute_coordinates(width, height).reshape(-1, 2), np.ones(width * height)]
    red_and_green = intensities[..., :2].reshape(-1, 2)
    coefficients = np.linalg.lstsq(design, red_and_green)[0]
    if abs(design @ coefficients - red_and_green).max() > MAX_RAMP_ERROR:
        raise ValueError(f"its {type(processor).__name__} does more than resize and crop an image. Pass --model.crop.")
    kept_fractions = np.diag(coefficients) / np.diag(RAMP_SLOPES)
    resized_width, resized_height = (width, height) / kept_fractions
    return ResizeSettings(
        crop=min(height / round(resized_height), 1),
        resampling=Image.Resampling(int(processor.resample)).name.lower(),
        squash=bool(abs(resized_width / resized_height - PROBE_WIDTH / PROBE_HEIGHT) > 0.1),
        floor_offset=True,
    )


def _compute_coordinates(width: int, height: int) -> np.ndarray:
    """Return the (height, width, 2) x and y of each pixel's centre, from 0 to 1."""
    return np.dstack(np.meshgrid(*((np.arange(side) + 0.5) / side for side in (width, height))))


def _process_image(processor: Any, image: Image.Image) -> np.ndarray:
    """Return the model's (height, width, channels) input for `image`."""
    pixels = processor(image, return_tensors="pt")["pixel_values"][0]
    if pixels.ndim != 3:
        raise ValueError(f"its {type(processor).__name__} turns an image into shape {tuple(pixels.shape)}, not pixels")
    return pixels.permute(1, 2, 0).double().numpy()
