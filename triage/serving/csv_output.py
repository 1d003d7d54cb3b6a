"""Write CSV that a spreadsheet will not execute, and never over anyone's work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from datamodules.errors import InputError
from datamodules.files.formulas import defuse
from datamodules.files.storage import atomic, file_sha256


def append_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    """Add the rows to an open file, after the header if the file is empty."""
    texts = {name: defuse(column) for name, column in frame.items() if pd.api.types.is_string_dtype(column)}
    table = pa.Table.from_pandas(frame.assign(**texts), preserve_index=False)
    if not file.tell():
        file.write(pd.DataFrame(columns=defuse(frame.columns.to_series())).to_csv(index=False).encode())
    needs_quotes = any(column.str.contains('[",\r\n]').any() for column in texts.values())
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    pyarrow.csv.write_csv(table, file, options)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        append_csv(frame, file)


@contextmanager
def replacing_own_output(out: Path, source: Any) -> Iterator[BinaryIO]:
    """Write `out` whole or not at all. A checksum beside it tells later whether anyone has changed it since."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"Decisions are written as CSV, so {out} must be a file that ends in .csv.")
    checksum = out.with_name(f".{out.name}.sha256")

    def check() -> None:
        if not out.exists() or not out.stat().st_size:
            return
        is_input = isinstance(source, str | Path) and out.resolve() == Path(source).resolve()
        if is_input or not checksum.is_file() or checksum.read_text() != file_sha256(out):
            raise InputError(f"{out} exists and is not an unchanged output of `triage predict`. Choose another --out.")

    check()
    with atomic(out) as scratch:
        with scratch.open("wb") as file:
            yield file
        check()
    checksum.write_text(file_sha256(out))
