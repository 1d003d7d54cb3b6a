"""The service's records as a log that `evaluate` and `train` read."""

import json
import sqlite3
from base64 import b64decode
from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.files.table import cell_text
from datamodules.items import Schema
from datamodules.logs import own_name
from triage.serving.csv_output import append_csv

_OF_THE_DECISION = ("prediction", "defer", "propensity")
_OF_THE_ROW = ("decided_at", "reviewer", "answer", "truth")


def write_log(chunks: Iterable[list[sqlite3.Row]], schema: Schema, file: BinaryIO, as_parquet: bool) -> None:
    tables = (_table(rows, schema) for rows in chunks)
    if not as_parquet:
        for table in tables:
            append_csv(table.to_pandas(), file)
        return
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _table(rows: list[sqlite3.Row], schema: Schema) -> pa.Table:
    inputs, decisions = ([json.loads(row[name]) for row in rows] for name in ("inputs", "decision"))

    def texts(records: Iterable, name: str) -> pa.Array:
        return pa.array([cell_text(record[name]) for record in records], pa.string())

    columns = {own_name("id", schema.inputs): texts(rows, "id")} | {name: texts(inputs, name) for name in schema.inputs}
    if schema.kind == "image":
        columns[schema.columns[0]] = pa.array([b64decode(each[schema.columns[0]]) for each in inputs], pa.binary())
    for records, names in ((decisions, _OF_THE_DECISION), (rows, _OF_THE_ROW)):
        columns |= {own_name(name, schema.inputs): texts(records, name) for name in names}
    return pa.table(columns)
