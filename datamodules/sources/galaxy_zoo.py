"""Galaxy images with volunteers' vote shares (Willett et al. 2013), in the layout of Kaggle's Galaxy Challenge."""

import os
from pathlib import Path

from datamodules import tabular
from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.items import Items
from datamodules.sources.locate import locate

HOW_TO_GET = (
    "Sign in at https://www.kaggle.com/c/galaxy-zoo-the-galaxy-challenge/data, download images_training_rev1.zip and "
    "training_solutions_rev1.zip into one folder, and pass it as --data.path."
)
IMAGES = "images_training_rev1"
CLASSES = ["early_type", "spiral"]


def read(config: DataConfig) -> Items:
    if config.path is None:
        raise InputError(f"Galaxy Zoo cannot be downloaded without a login. {HOW_TO_GET}")
    if isinstance(config.path, Path) and config.path.suffix == ".parquet":  # a service's log holds its images
        return tabular.read(config.with_defaults(image="GalaxyID", classes=CLASSES))
    solutions = locate(config.path, "training_solutions_rev1.csv", HOW_TO_GET)
    images = locate(config.path.parent if solutions == config.path else config.path, IMAGES, HOW_TO_GET)
    if (images / IMAGES).is_dir():  # unzipped into a folder of the same name
        images /= IMAGES
    config = config.model_copy(update={"path": solutions}).with_defaults(
        id="GalaxyID",
        image="GalaxyID",
        image_pattern=f"{os.path.relpath(images, solutions.parent)}/{{}}.jpg",
        votes=["Class1.1", "Class1.2"],
        classes=CLASSES,
    )
    return tabular.read(config)
