"""Nested records, from JSON, Parquet and Python, as flat tables whose columns have dotted names."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from datamodules import limits
from datamodules.errors import InputError
from datamodules.files import sheets
from datamodules.files.streams import open_text
from datamodules.files.table import Table, cell_text


def flatten(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # how Hugging Face stores an image
            value = value["bytes"] or value["path"]
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def unnested(frame: pd.DataFrame) -> pd.DataFrame:
    """With a column for each field of any column of records."""
    objects = frame.select_dtypes(include=object, exclude="str")
    nested = [name for name, cells in objects.items() if isinstance(next(iter(cells.dropna()), None), Mapping)]
    fields = [
        pd.DataFrame([flatten({name: cell}) if isinstance(cell, Mapping) else {} for cell in frame[name]], frame.index)
        for name in nested
    ]
    return pd.concat([frame.drop(columns=nested), *fields], axis=1) if nested else frame


def parquet(path: Path, layout: sheets.Layout) -> Iterator[Table]:
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if not file.metadata.num_rows:
            yield Table(pd.DataFrame(columns=names), path)
        row = 1
        for batch in file.iter_batches(sheets.chunk_rows(len(names)), columns=names):
            # Arrow's integers may have gaps; NumPy's would turn into floats and round long ids.
            frame = batch.to_pandas(
                ignore_metadata=True, types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_integer(t) else None
            )
            yield Table(unnested(frame.set_axis(pd.RangeIndex(row, row := row + len(frame)))), path)


def parquet_size(path: Path) -> tuple[int, int]:
    """Its cells, and its bytes when unpacked, from the footer alone."""
    about = pq.read_metadata(path)
    unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    return about.num_rows * about.num_columns, unpacked


def json_lines(path: Path, layout: sheets.Layout) -> Iterator[Table]:
    with open_text(path) as file:
        records = ((row, _parse(line, path, row)) for row, line in enumerate(file, 1) if line.strip())
        yield from _tables(records, path)


def json_document(path: Path, layout: sheets.Layout) -> Iterator[Table]:
    """An array of records, an object of records by id, or an object whose one array holds them."""
    with open_text(path) as file:
        text = file.read(limits.MAX_JSON_CHARACTERS + 1)
    if len(text) > limits.MAX_JSON_CHARACTERS:
        raise InputError(f"{path} is past the limit of {limits.MAX_JSON_CHARACTERS:,} characters. Use JSON Lines.")
    if "}\n{" in text[: 2**20].replace("\r", ""):
        yield from json_lines(path, layout)
        return
    content = _parse(text, path, 1)
    if isinstance(content, dict):
        arrays = [
            value for value in content.values() if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        keyed = all(isinstance(value, dict) for value in content.values())
        content = (
            [{"id": key} | value for key, value in content.items()] if keyed else arrays[0] if len(arrays) == 1 else 0
        )
    if not isinstance(content, list):
        raise InputError(f"{path} must hold an array of records, or an object of records keyed by id.")
    yield from _tables(enumerate(content, 1), path)


def _parse(text: str, path: Path, row: int) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, row {row + max(error.lineno - 1, 0) * (row == 1)}: {error.msg} in its JSON."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path}, row {row}: its JSON is nested too deeply.") from error


def _tables(records: Iterable[tuple[int, Any]], path: Path) -> Iterator[Table]:
    def cells(row: int, record: Any) -> dict[str, str]:
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {row}: each record must be a JSON object.")
        return {name: cell_text(value) for name, value in flatten(record).items()}

    records = iter(records)
    columns: dict[str, None] = {}
    while chunk := {row: cells(row, record) for row, record in islice(records, sheets.MAX_CHUNK_ROWS)}:
        columns |= {name: None for record in chunk.values() for name in record}  # a record may leave out its gaps
        if len(columns) > limits.MAX_COLUMNS:
            raise InputError(f"{path} has {len(columns):,} different fields; the limit is {limits.MAX_COLUMNS:,}.")
        frame = pd.DataFrame(list(chunk.values()), list(chunk), list(columns), dtype="str")
        yield Table(frame, path, usual_decimal=".")
    if not columns:
        raise InputError(f"{path} has no rows.")
