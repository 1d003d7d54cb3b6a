"""Every data set by name."""

from collections.abc import Callable
from typing import Any

from datamodules import tabular
from datamodules.config import DataConfig, validate
from datamodules.items import Items
from datamodules.sources import datasets, environments, galaxy_zoo, generated, hatespeech

READERS: dict[str, Callable[[DataConfig], Items]] = {
    "table": tabular.read,
    "hatespeech": hatespeech.read,
    "galaxy_zoo": galaxy_zoo.read,
    "demo": generated.demo,
    "synthetic": generated.synthetic,
    "gauss_sine": generated.gauss_sine,
    "high_energy": environments.high_energy,
    "motion_capture": environments.motion_capture,
    "lunar_lander": environments.lunar_lander,
    "alzheimers": environments.alzheimers,
    "cystic_fibrosis": environments.cystic_fibrosis,
}


def read(config: DataConfig) -> Items:
    if datasets.is_own_dataset(config.path):
        return datasets.read(config)
    return READERS[config.name](config)


def load(name: Any = "table", **settings: Any) -> Items:
    """Read a data set by name, or one in memory. `settings` are the `--data.*` options.

    For example `load("table", path="a.csv", text="body", ...)`, `load(frame, label="truth", ...)` or `load(dataset)`.
    """
    return read(validate(DataConfig, {"name" if isinstance(name, str) else "path": name, **settings}, "data"))
