"""A file or a Python object becomes a table, whole or in chunks of bounded size."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from datamodules import limits
from datamodules.errors import InputError
from datamodules.files import records, sheets
from datamodules.files.sheets import Layout
from datamodules.files.streams import content_suffix
from datamodules.files.table import Table

READERS: dict[str, Callable[[Path, Layout], Iterator[Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".data"), sheets.delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), sheets.workbook),
    **dict.fromkeys((".jsonl", ".ndjson"), records.json_lines),
    ".json": records.json_document,
    ".parquet": records.parquet,
}


def read_chunks(source: Any, layout: Layout, decimal: str | None = None) -> Iterator[Table]:
    """Yield the rows in order, in at least one chunk. `source` is a path, or anything that `from_memory` takes."""
    if not isinstance(source, str | Path):
        yield replace(from_memory(source), decimal=decimal)
        return
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is {'a folder, not a file' if path.is_dir() else 'missing'}.")
    if (reader := READERS.get(content_suffix(path))) is None:
        raise InputError(f"{path} is not a kind of table that can be read. Use one of {', '.join(READERS)}.")
    with _naming(path):
        for table in reader(path, layout):
            if table.frame.shape[1] > limits.MAX_COLUMNS:
                raise InputError(f"{path} has {table.frame.shape[1]:,} columns; the limit is {limits.MAX_COLUMNS:,}.")
            yield replace(table, decimal=decimal)


def read_table(
    source: Any,
    expected: Sequence[str] = (),
    decimal: str | None = None,
    has_header: bool = True,
    may_be_empty: bool = False,
) -> Table:
    """All of it. `expected` column names help to find the header."""
    if isinstance(source, str | Path) and (path := Path(source)).is_file():
        with _naming(path):
            _check_size(
                path, *records.parquet_size(path) if content_suffix(path) == ".parquet" else (0, path.stat().st_size)
            )
    chunks, cells, size = [], 0, 0
    for chunk in read_chunks(source, Layout(expected, has_header), decimal):
        chunks.append(chunk)
        _check_size(chunk.path, cells := cells + chunk.frame.size, size := size + int(chunk.frame.memory_usage().sum()))
    if not cells and may_be_empty:
        return chunks[0]
    if not cells:
        raise InputError(f"{chunks[0].path} has no rows.")
    return replace(chunks[0], frame=pd.concat(chunk.frame for chunk in chunks if len(chunk)))


def from_memory(source: Any) -> Table:
    """From a data frame, a Hugging Face `Dataset`, an Arrow table, a list of records or a dict of columns."""
    if isinstance(source, Table):
        return source
    name = Path(type(source).__name__)
    try:
        if hasattr(source, "to_pandas"):
            frame = source.to_pandas()
            for column, feature in getattr(source, "features", {}).items():
                if hasattr(feature, "int2str"):  # a ClassLabel, where -1 is no label
                    frame[column] = frame[column].map(dict(enumerate(feature.names)))
        elif isinstance(source, pd.DataFrame):
            frame = source.reset_index([level for level in source.index.names if level and level not in source.columns])
        elif isinstance(source, Mapping) and not hasattr(source, "num_rows"):
            frame = pd.DataFrame(source)
        else:
            frame = pd.DataFrame([records.flatten(record) for record in source])
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"A {name} cannot be read as a table. Pass a path, a DataFrame or one Dataset.") from error
    return Table(records.unnested(frame.rename(columns=str).reset_index(drop=True)), name)


def _check_size(path: Path, cells: int, size: int) -> None:
    if size > limits.MAX_TRAINING_BYTES:
        raise InputError(f"{path} holds more than the limit of {limits.MAX_TRAINING_BYTES // 2**30} GiB.")
    if cells > limits.MAX_TRAINING_CELLS:
        raise InputError(f"{path} has more than the limit of {limits.MAX_TRAINING_CELLS:,} cells.")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    damage = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, CalamineError)
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} mixes encodings. Save it as 'CSV UTF-8'.") from error
    except damage as error:
        raise InputError(f"{path} cannot be read: {error}") from error
