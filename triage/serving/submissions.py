"""Items as they come in a request. Nothing in one is ever opened as a path or an address."""

import binascii
from base64 import b64decode
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from datamodules.errors import InputError
from datamodules.files.table import Table, cell_text, fold
from datamodules.items import Schema

IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]
MAX_PIXELS = 50_000_000

Inputs = dict[str, Any]


def id_and_inputs(item: dict[str, Any], schema: Schema) -> tuple[str, Inputs]:
    """Under the schema's own names. Other keys are dropped."""
    by_name = {fold(key): value for key, value in item.items()}
    own = schema.id if schema.id and schema.id not in schema.inputs and fold(schema.id) in by_name else "id"
    if not (item_id := cell_text(by_name.get(fold(own))).strip()):
        raise InputError("Each item needs an `id`, so that a repeated request counts once.")
    if missing := [name for name in schema.inputs if fold(name) not in by_name]:
        raise InputError(f"Item {item_id!r} has no key {missing[0]!r}. For a gap, pass null.")
    return item_id, {name: item.get(name, by_name[fold(name)]) for name in schema.inputs}


def as_table(items: dict[str, Inputs], schema: Schema) -> Table:
    """Errors name a row by its id. JSON writes numbers with a point, whatever the training file did."""
    cells = np.array([list(inputs.values()) for inputs in items.values()], object)
    if schema.kind == "image":
        cells[:, 0] = list(map(_image, cells[:, 0], items))
    labels = (pd.Index(names, object) for names in (list(items), schema.inputs))
    return Table(pd.DataFrame(cells, *labels, dtype=object, copy=False), usual_decimal=".")


def _image(cell: Any, item_id: str) -> bytes:
    try:
        content = b64decode(cell)
        with Image.open(BytesIO(content), formats=IMAGE_FORMATS) as image:
            pixels = image.width * image.height
    except (binascii.Error, TypeError, ValueError, OSError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Item {item_id!r}: send the image itself in base64, as one of {', '.join(IMAGE_FORMATS)}."
        ) from error
    if pixels > MAX_PIXELS:
        raise InputError(f"Item {item_id!r}: its image has {pixels:,} pixels; the limit is {MAX_PIXELS:,}.")
    return content
