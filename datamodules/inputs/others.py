"""Inputs that are no single kind of cell: probabilities, a text or image with features, and users' own tensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import default_collate

from datamodules.files.storage import digest
from datamodules.files.table import Table
from datamodules.inputs import Inputs, Preprocessor
from datamodules.inputs.features import FeaturePreprocessor, Vectors
from datamodules.items import Schema
from datamodules.probabilities import read_probabilities


class MixedBatch(NamedTuple):
    main: Any
    context: Tensor


@dataclass
class Mixed:
    main: Inputs
    context: Vectors

    def __len__(self) -> int:
        return len(self.main)

    def __getitem__(self, rows: np.ndarray) -> MixedBatch:
        return MixedBatch(self.main[rows], self.context[rows])

    @property
    def lengths(self) -> np.ndarray | None:
        return getattr(self.main, "lengths", None)

    @property
    def unknown(self) -> dict[str, int]:
        return self.context.unknown


@dataclass
class MixedPreprocessor:
    """Another preprocessor's inputs, and beside them the schema's `context` as features."""

    main: Preprocessor
    context: FeaturePreprocessor = field(default_factory=FeaturePreprocessor)

    @property
    def chunk_rows(self) -> int:
        return self.main.chunk_rows

    def fit(self, table: Table, schema: Schema) -> None:
        self.main.fit(table, schema)
        self.context.fit(table, schema)

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Mixed:
        return Mixed(self.main(table, schema, reuse=reuse), self.context(table, schema))

    def fingerprint(self, table: Table, schema: Schema) -> str:
        return digest(self.main.fingerprint(table, schema), self.context.fingerprint(table, schema))

    def save(self, folder: Path) -> dict[str, Any]:
        return self.main.save(folder) | {"context": self.context.save(folder)}


def tensor_digest(batch: Any) -> str:
    return digest(repr(apply_to_collection(batch, Tensor, lambda tensor: digest(tensor.numpy().tobytes()))))


class _Unfitted:
    """A preprocessor that learns and stores nothing."""

    chunk_rows = 8192

    def fit(self, table: Table, schema: Schema) -> None:
        pass

    def fingerprint(self, table: Table, schema: Schema) -> str:
        inputs = self(table, schema)  # type: ignore[operator]
        return digest(*(tensor_digest(inputs[np.array([row])]) for row in range(len(table))))

    def save(self, folder: Path) -> dict[str, Any]:
        return {}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        return cls()


class ProbabilityPreprocessor(_Unfitted):
    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Tensor:
        return torch.from_numpy(read_probabilities(table, schema.columns))


@dataclass
class Samples:
    """Fetched from the user's `Dataset` whenever a batch is drawn, so its augmentation stays random."""

    cells: np.ndarray

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: np.ndarray) -> Any:
        batch = default_collate([cell() if callable(cell) else cell for cell in self.cells[rows]])
        return batch.float() if isinstance(batch, Tensor) and batch.is_floating_point() else batch


class TensorPreprocessor(_Unfitted):
    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Samples:
        return Samples(table.cells(schema.columns[0]).to_numpy())


def complete(preprocessor: Preprocessor | None, schema: Schema) -> Preprocessor:
    """The one for all of a schema's inputs, from the encoder's own if it has one."""
    defaults: dict[str, Any] = {"tensor": TensorPreprocessor, "probabilities": ProbabilityPreprocessor}
    main = preprocessor or defaults.get(schema.kind, FeaturePreprocessor)()
    return MixedPreprocessor(main) if schema.context and not isinstance(main, MixedPreprocessor) else main


def read_as_format_1(preprocessor: Any) -> None:
    """Switch off what preprocessors have learnt to do since, for weights that were trained without it."""
    earlier = {"rules": 1, "prompt": "", "background": None, "deep_range": (0, 2**16)}
    if getattr(preprocessor, "resampling", None):
        earlier |= {"crop": 1.0, "resampling": None, "squash": False, "floor_offset": False}
    vars(preprocessor).update({name: value for name, value in earlier.items() if name in vars(preprocessor)})
