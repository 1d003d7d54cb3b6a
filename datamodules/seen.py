"""Which items a run has learnt from, however they are saved later."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from datamodules.errors import InputError
from datamodules.files.storage import atomic
from datamodules.files.table import Table
from datamodules.inputs import Preprocessor
from datamodules.inputs.images import checksums
from datamodules.inputs.others import tensor_digest
from datamodules.items import Schema

FILE_NAME, FORMAT_1_FILE_NAME = "seen.npz", "seen_inputs.npy"


def input_hashes(table: Table, schema: Schema, prepared: Any) -> np.ndarray:
    """(N,) equal for equal inputs. `prepared` are the table's `Inputs`, and needed only for numbers."""
    if schema.kind == "features":
        frame = pd.DataFrame(np.c_[prepared.dense, prepared.hot.astype(np.float32)])
    elif schema.kind == "probabilities":
        frame = pd.DataFrame(getattr(prepared, "main", prepared).float().numpy())
    elif schema.kind == "tensor":
        frame = pd.DataFrame({"bytes": [tensor_digest(prepared[np.array([row])]) for row in range(len(table))]})
    elif schema.kind == "image":
        frame = pd.DataFrame({"image": checksums(table, schema)})
    else:
        frame = pd.DataFrame(
            {at: table.text(column).str.replace("\r\n", "\n") for at, column in enumerate(schema.columns)}
        )
    return pd.util.hash_pandas_object(frame, index=False, categorize=False).to_numpy()


def record_seen(folder: Path, hashes: np.ndarray, test: np.ndarray, is_log: bool) -> None:
    """All items but the test split's, and how often one of those equals one of them by chance.

    A log's test items count as seen too: they were not drawn by their chances of review, so those would misweigh them.
    """
    seen = np.sort(np.delete(hashes, test))
    with atomic(folder / FILE_NAME) as scratch, scratch.open("wb") as file:
        np.savez(file, hashes=np.sort(hashes) if is_log else seen, by_chance=pd.Index(hashes[test]).isin(seen).mean())


def find_seen(folder: Path, table: Table, schema: Schema, preprocessor: Preprocessor) -> np.ndarray | None:
    """(N,) which rows the run in `folder` has seen; None if it kept no record."""
    path = next((path for name in (FILE_NAME, FORMAT_1_FILE_NAME) if (path := folder / name).is_file()), None)
    if path is None:
        return None
    try:
        stored = np.load(path)
        seen, by_chance = (
            (stored, 0.0) if path.name == FORMAT_1_FILE_NAME else (stored["hashes"], float(stored["by_chance"]))
        )
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged. Put back a copy, or delete it if no item here is one that the run saw."
        ) from error
    if path.name == FORMAT_1_FILE_NAME:
        cells = table.frame[table.find_all(schema.columns)]
        return np.isin(pd.util.hash_pandas_object(cells, index=False, categorize=False).to_numpy(), seen)
    prepared = None if schema.kind in ("text", "image") else preprocessor(table, schema)
    matches = pd.Index(input_hashes(table, schema, prepared)).isin(seen)
    is_chance = by_chance and bdtrc(matches.sum() - 1, len(matches), min(1.0, 1.2 * by_chance + 0.002)) > 1e-4
    return np.zeros_like(matches) if is_chance else matches
