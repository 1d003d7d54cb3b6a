"""New items to decide on: a table, a folder or zip archive of images, or Python objects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from datamodules.errors import InputError
from datamodules.files.readers import from_memory, read_chunks
from datamodules.files.records import flatten
from datamodules.files.sheets import Layout
from datamodules.files.table import Table, fold
from datamodules.inputs.images import is_image
from datamodules.items import Schema
from datamodules.sources.datasets import FIELDS, is_own_dataset
from datamodules.sources.locate import unpack


class Chunk(NamedTuple):
    ids: np.ndarray
    """As text, leading zeros and all. Without a column, positions from 0."""
    has_ids: bool
    table: Table
    schema: Schema
    """The one that applies to these rows."""


def as_table(items: Any, schema: Schema) -> Table:
    """From a data frame or `Dataset`, or a list of records, of tuples in the schema's order, or of single values."""
    if isinstance(items, Table):
        return items
    if schema.kind == "tensor":
        samples = (items[index] for index in range(len(items)))
        inputs = [
            s[0] if isinstance(s, tuple) else s.get(FIELDS[0], s) if isinstance(s, Mapping) else s for s in samples
        ]
        return Table(pd.Series(inputs, dtype=object).to_frame(schema.columns[0]))
    if isinstance(items, pd.DataFrame) or hasattr(items, "to_pandas"):
        return from_memory(items)
    if isinstance(items, Mapping):
        if not any(isinstance(value, list | tuple | np.ndarray | pd.Series) for value in items.values()):
            return as_table([items], schema)
        return from_memory(items)
    items = [items[index] for index in range(len(items))] if is_own_dataset(items) else list(items)
    if items and isinstance(items[0], Mapping):
        _check_keys(items, schema)
        return replace(from_memory(items), path=Path("input"))
    try:
        return Table(pd.DataFrame(items, columns=schema.inputs))
    except ValueError as error:
        raise InputError(f"Each item needs a value for each of {schema.inputs}.") from error


def read_unlabelled(source: Any, schema: Schema, chunk_rows: int, decimal: str | None = None) -> Iterator[Chunk]:
    """Each row once and in order, at most `chunk_rows` at a time."""
    if not isinstance(source, str | Path):
        source = as_table(source, schema)
    elif schema.kind == "image" and _holds_images(Path(source)):
        source, schema = _list_images(Path(source)), replace(schema, columns=["path"], id="id", image_pattern="{}")
    decimal = decimal or getattr(source, "decimal", None)
    done = 0
    for table in read_chunks(source, Layout(schema.inputs, keeps_empty_rows=True), decimal):
        table.find_all(schema.inputs)
        id_column = next((name for name in (schema.id, "id") if name and table.has(name)), None)
        if id_column and (lacks_id := table.text(id_column) == "").any():  # an empty row has no id, and moves none
            is_empty = np.all([table.text(column) == "" for column in schema.inputs], 0)
            table = table.take(np.flatnonzero(~(lacks_id & is_empty)))
        for start in range(0, len(table), chunk_rows):
            rows = table.take(slice(start, start + chunk_rows))
            ids = rows.text(id_column) if id_column else pd.RangeIndex(done, done + len(rows)).astype("str")
            yield Chunk(ids.to_numpy(object), id_column is not None, rows, schema)
            done += len(rows)
    if not done:
        raise InputError(f"{source.path if isinstance(source, Table) else source} holds no items.")


def _check_keys(records: list[Any], schema: Schema) -> None:
    """A record may leave out a feature that it has no value for, unless it has a key that the others lack."""
    wanted = set(map(fold, schema.inputs))
    keys = [set(map(fold, flatten(record))) for record in records]
    shared = set.intersection(*keys)
    for position, own in enumerate(keys):
        needed = wanted if own - shared - wanted else wanted - set(map(fold, schema.features))
        if missing := needed - own:
            name = next(column for column in schema.inputs if fold(column) in missing)
            raise InputError(
                f"Record {position} has no key {name!r}, but {list(records[position])}. For a gap, pass None."
            )


def _holds_images(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and (path.suffix.lower() == ".zip" or is_image(path)))


def _list_images(source: Path) -> Table:
    """An image's id is its file name without the suffix, or its relative path where two names are the same."""
    root = unpack(source, "") if source.is_file() and source.suffix.lower() == ".zip" else source
    files = sorted(root.rglob("*")) if root.is_dir() else [root]
    files = [file for file in files if is_image(file) and not file.name.startswith(".")]
    ids = [file.stem for file in files]
    if len(set(ids)) < len(ids):
        ids = [file.relative_to(root).as_posix() for file in files]
    frame = pd.DataFrame({"id": ids, "path": [str(file.absolute()) for file in files]}, dtype="str")
    return Table(frame.set_axis(frame.index + 1), source)
