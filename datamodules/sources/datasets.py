"""Users' own torch `Dataset`s and `LightningDataModule`s."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules.config import DataConfig
from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.items import Items
from datamodules.tabular import to_items

FIELDS = ("input", "label", "human")
SHAPE = "(input, label, human), or a dict with those keys, where human is one decision or several and -1 is none"


@dataclass(frozen=True, repr=False)
class Sample:
    """A table's cell that fetches one input."""

    dataset: Any
    index: int

    def __call__(self) -> Any:
        return fields_of(self.dataset[self.index])[0]

    def __repr__(self) -> str:
        return f"sample {self.index}"


def is_own_dataset(source: Any) -> bool:
    return any(
        base.__name__ in ("Dataset", "LightningDataModule") and base.__module__.startswith(("torch", "lightning"))
        for base in type(source).__mro__
    )


def fields_of(sample: Any) -> tuple[Any, Any, Any]:
    """Of one sample or of a batch."""
    if isinstance(sample, Mapping) and sample.keys() >= set(FIELDS):
        return sample["input"], sample["label"], sample["human"]
    if isinstance(sample, list | tuple) and len(sample) == len(FIELDS):
        return sample[0], sample[1], sample[2]
    raise InputError(f"Each sample of your own data must be {SHAPE}.")


def read(config: DataConfig) -> Items:
    """Labels and decisions are read once. A `Dataset` of records is a table, whose columns the settings name."""
    rows, parts = [], []
    for part, dataset in _datasets(config.path).items():
        rows += [_row(dataset, index, config) for index in range(len(dataset))]
        parts += [part] * len(dataset)
    frame = pd.DataFrame(rows).assign(**{"split": parts} if parts[0] else {})
    table = Table(frame, Path(type(config.path).__name__))
    config = config.with_defaults(split="split" if parts[0] else None)
    if config.label or config.human or config.votes:
        return to_items(table, config)
    config = config.with_defaults(label="label", human=["human"])
    if not isinstance(rows[0]["input"], Sample):
        return to_items(table, config.with_defaults(text=["input"]))
    frame["id"] = np.arange(len(frame))
    items = to_items(table, config.with_defaults(features=["id"]))
    inputs = replace(table, frame=frame.loc[items.inputs.frame.index, ["input"]])
    return replace(items, inputs=inputs, schema=replace(items.schema, kind="tensor", columns=["input"], id=None))


def _datasets(source: Any) -> dict[str, Any]:
    if not hasattr(source, "train_dataloader"):
        return {"": source}
    source.prepare_data()
    found = {}
    for part, hook, stage in (("train", "train", "fit"), ("validation", "val", None), ("test", "test", "test")):
        if not getattr(source, f"{hook}_dataloader").__qualname__.startswith("DataHooks."):
            if stage:
                source.setup(stage)
            found[part] = getattr(source, f"{hook}_dataloader")().dataset
    return found


def _row(dataset: Any, index: int, config: DataConfig) -> dict[str, Any]:
    sample = dataset[index]
    if config.label or config.human or config.votes:
        return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in dict(sample).items()}
    given, label, human = fields_of(sample)
    decisions = [
        said
        for said in np.ravel(human).tolist()
        if said is not None and said == said and (said != -1 or isinstance(said, float))
    ]
    return {
        "input": given if isinstance(given, str) else Sample(dataset, index),
        "label": np.asarray(label).item(),
        "human": decisions,
    }
