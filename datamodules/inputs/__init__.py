"""What all kinds of input have in common."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from datamodules.files.table import Table
from datamodules.items import Schema


class Inputs(Protocol):
    """Items made ready once. Indexing with positions gives what an encoder takes: a tensor or a `TokenBatch`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> Any: ...


class Preprocessor(Protocol):
    """Turns input columns into `Inputs`, in training and again wherever the model is loaded."""

    @property
    def chunk_rows(self) -> int:
        """How many rows prediction may prepare at a time."""

    def fit(self, table: Table, schema: Schema) -> None:
        """Learn from the training rows."""

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Inputs:
        """With `reuse`, the result will be read many times and may be cached on disk."""

    def fingerprint(self, table: Table, schema: Schema) -> str:
        """A key that changes whenever the prepared inputs would."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write any files into `folder`, and return the JSON settings that its class's `load` takes."""


def cheapest_order(inputs: Inputs, rows: np.ndarray) -> np.ndarray:
    """`rows` with texts of like length together. For evaluation only: such batches are not random samples."""
    lengths = getattr(inputs, "lengths", None)
    return rows if lengths is None else rows[np.argsort(-lengths[rows], kind="stable")]
