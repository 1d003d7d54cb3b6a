"""Images, decoded once into a memory-mapped file so that a data set may outgrow memory."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.files.storage import cached, digest, file_sha256
from datamodules.files.table import Table, cell_text
from datamodules.items import Schema

RANGE_SAMPLE = 64
"""Training images from which the range of deep pixels is taken."""
_DEEP_MODES = ("I", "F")


def is_image(path: Path) -> bool:
    """By its suffix: any that Pillow decodes. It also registers some that are documents, films or data."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    return kind in Image.OPEN and kind not in ("EPS", "HDF5", "MPEG", "BUFR", "GRIB", "WMF")


@dataclass
class Pixels:
    """(N, size, size, 3) bytes. Batches come out as (n, 3, size, size) bytes, channels last in memory."""

    array: np.ndarray

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.array[rows]).permute(0, 3, 1, 2)


@dataclass
class ImagePreprocessor:
    size: int = 224
    crop: float = 1.0
    """Side of the central square that is kept, as a share of the shorter side."""
    resampling: str | None = None
    """A checkpoint's own filter. With one, images are scaled and cropped to the pixel as its library does."""
    squash: bool = False
    """Scale both sides to the same length before cropping."""
    floor_offset: bool = False
    """Round the crop's offset down, as transformers does, instead of to the nearest pixel, as torchvision does."""
    deep_range: tuple[float, float] | None = None
    """What counts as black and white in images of more than 8 bits."""
    background: str | None = "white"
    """What shows through transparent pixels."""
    chunk_rows = 256

    def fit(self, table: Table, schema: Schema) -> None:
        """One range serves all deep images, so that their brightness stays comparable."""
        if self.deep_range is None:
            sample = table.take(slice(None, None, math.ceil(len(table) / RANGE_SAMPLE)))
            if extremes := [pair for pair in _read_each(sample, schema, _deep_extremes) if pair]:
                self.deep_range = _range_around(np.array(extremes))

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Pixels:
        if not reuse:
            return Pixels(np.stack(_read_each(table, schema, self._decode)))

        def decode_all(target: Path) -> None:
            with target.open("wb") as file:
                for start in range(0, len(table), self.chunk_rows):
                    file.write(self(table.take(slice(start, start + self.chunk_rows)), schema).array.data)

        def mapped(path: Path) -> np.ndarray:
            return np.memmap(path, np.uint8, "r", shape=(len(table), self.size, self.size, 3))

        return Pixels(cached(f"images/{self.fingerprint(table, schema)}.rgb", decode_all, mapped))

    def fingerprint(self, table: Table, schema: Schema) -> str:
        return digest(repr(self), *checksums(table, schema))

    def save(self, folder: Path) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    def _decode(self, path: Path) -> np.ndarray:
        with Image.open(path) as file:
            if not self.resampling:
                file.draft("RGB", (math.ceil(self.size / self.crop),) * 2)  # JPEG decodes faster at a reduced scale
            image = self._as_rgb(ImageOps.exif_transpose(file))
        resampling = Image.Resampling[(self.resampling or "bilinear").upper()]
        return np.asarray(image.resize((self.size, self.size), resampling, self._box(np.array(image.size))))

    def _as_rgb(self, image: Image.Image) -> Image.Image:
        """Pillow's own conversion clips deep pixels at 255, and drops transparency."""
        if image.mode.startswith(_DEEP_MODES):
            pixels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
            low, high = self.deep_range or _range_around(pixels)
            image = Image.fromarray(((pixels - low) * (256 / (high - low))).clip(0, 255).astype(np.uint8))
        if self.background and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, self.background), image.convert("RGBA"))
        return image.convert("RGB")

    def _box(self, sides: np.ndarray) -> Any:
        """The kept part, as left, top, right and bottom."""
        shorter = sides if self.squash else sides.min()
        kept = shorter * self.crop
        corner = (sides - kept) / 2
        if self.resampling:
            scaled = math.floor(self.size / self.crop + 1e-9) * sides // shorter
            offset = (np.floor if self.floor_offset else np.round)((scaled - self.size) / 2)
            kept, corner = self.size * sides / scaled, offset * sides / scaled
        return (*corner, *np.minimum(corner + kept, sides))


def checksums(table: Table, schema: Schema) -> list[str]:
    return _read_each(table, schema, _checksum)


def _checksum(image: Path | BytesIO) -> str:
    return digest(image.getvalue()) if isinstance(image, BytesIO) else file_sha256(image)


def _deep_extremes(path: Path) -> tuple[float, float] | None:
    with Image.open(path) as image:
        if not image.mode.startswith(_DEEP_MODES):
            return None
        pixels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    return float(pixels.min()), float(pixels.max())


def _range_around(pixels: np.ndarray) -> tuple[float, float]:
    """Out to powers of two, which finds 12 bits stored in 16, and floats from 0 to 1."""
    below, above = (2.0 ** math.ceil(math.log2(reach)) if reach > 0 else 0.0 for reach in (-pixels.min(), pixels.max()))
    return -below, above if above or below else 1.0


def _read_each[T](table: Table, schema: Schema, read: Callable[[Path], T]) -> list[T]:
    column = schema.columns[0]
    cells = table.cells(column).tolist()

    def read_row(position: int) -> T:
        if isinstance(cell := cells[position], bytes):
            path: Any = BytesIO(cell)
        else:
            name = cell_text(cell).strip().replace("\\", "/")
            path = table.path.parent / schema.image_pattern.replace("{}", name)
            if not path.is_file() and is_image(whole := table.path.parent / name) and whole.is_file():
                path = whole
            if not path.is_file():
                raise table.error(position, column, f"the image {path} is missing.")
        try:
            return read(path)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise table.error(position, column, f"the image {path} cannot be read ({error}).") from error

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(read_row, range(len(table))))
