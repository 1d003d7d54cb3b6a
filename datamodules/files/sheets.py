"""Grids of text, from delimited files and workbooks: find the header, skip what is empty, keep row numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook

from datamodules import limits
from datamodules.errors import InputError
from datamodules.files.streams import open_text
from datamodules.files.table import UNNAMED, Table, cell_text, fold

Row = list[str]

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 50
DIALECT_CHARACTERS = 20_000
MAX_CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Layout:
    """What is known of a file before it is read."""

    expected: Sequence[str] = ()
    """Names or patterns of columns, which help to find the header."""
    has_header: bool = True
    """Without one, the columns are called 1, 2, 3."""
    keeps_empty_rows: bool = False
    """Where a row's position is its id, none may be passed over."""


def chunk_rows(width: int) -> int:
    """Rows that make a chunk of about a million cells, and enough of them to be worth a call per column."""
    return min(MAX_CHUNK_ROWS, max(2**20 // max(width, 1), 1024))


def delimited(path: Path, layout: Layout) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    with open_text(path) as file:
        head = list(islice(file, HEADER_SEARCH_ROWS))
        delimiter = _delimiter(head, layout)
        rows = csv.reader(chain(head, file), delimiter=delimiter, quoting=_quoting(path, delimiter), strict=True)
        for frame in _frames(_numbered_errors(rows, path), path, layout):
            yield Table(frame, path, usual_decimal="," if delimiter == ";" else None)


def workbook(path: Path, layout: Layout) -> Iterator[Table]:
    if path.stat().st_size > limits.MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is past the limit of {limits.MAX_WORKBOOK_BYTES // 2**20} MiB. Save it as CSV.")
    with CalamineWorkbook.from_path(path) as book:

        def rows(sheet: str) -> Iterator[Row]:
            cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
            return ([cell_text(cell) for cell in row] for row in (cells.iter_rows() if cells.height else ()))

        sheets = book.sheet_names
        if len(sheets) > 1:
            ranks = {name: _find_header(list(islice(rows(name), HEADER_SEARCH_ROWS)), layout)[0] for name in sheets}
            sheets = [name for name, rank in ranks.items() if rank == max(ranks.values())]
        if len(sheets) > 1:
            raise InputError(f"{path} has several sheets that could be meant ({', '.join(sheets)}). Keep one.")
        yield from (Table(frame, path, usual_decimal=".") for frame in _frames(rows(sheets[0]), path, layout))


def _delimiter(head: list[str], layout: Layout) -> str:
    """The library chooses among those in the line that holds the expected names: texts are full of the others."""
    pieces = [re.split(f"[{DELIMITERS}]", line.replace('"', "")) for line in head]
    (matches, *_), start = _find_header(pieces, layout)
    start = start if matches else 0
    sample = "".join(head[start:])
    candidates = [mark for mark in DELIMITERS if mark in (head[start] if matches else sample)]
    if len(candidates) > 1:
        from clevercsv import Detector  # slow, and most headers leave no doubt

        dialect = Detector().detect(sample[:DIALECT_CHARACTERS], delimiters=candidates)
        candidates = [dialect.delimiter] if dialect and dialect.delimiter else candidates
    return next(iter(candidates), ",")


def _quoting(path: Path, delimiter: str) -> Literal[0, 3]:
    """Spreadsheets quote tab-separated cells; most other programs write quotation marks as they stand."""
    if delimiter == "\t":
        with open_text(path) as file:
            try:
                for _ in csv.reader(file, delimiter=delimiter, strict=True):
                    pass
            except csv.Error:
                return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def _numbered_errors(rows: Iterator[Row], path: Path) -> Iterator[Row]:
    done = 0
    try:
        for done, row in enumerate(rows, 1):  # noqa: B007
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, row {done + 1}: {error}. Is a quotation mark left open?") from error


def _is_blank(row: Row) -> bool:
    return not any(map(str.strip, row))


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if not _is_blank(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _find_header(rows: list[Row], layout: Layout) -> tuple[tuple[int, ...], int]:
    """How well the likeliest header fits, and its position: the first full row with the most expected names."""
    width, names = _usual_width(rows), set(map(fold, layout.expected))
    patterns = [name for name in names if "*" in name]

    def rank(row: Row) -> tuple[int, ...]:
        cells = set(map(fold, row)) - {""}
        matches = len(names & cells) + sum(any(fnmatchcase(cell, name) for cell in cells) for name in patterns)
        return matches, 2 * sum(bool(cell.strip()) for cell in row) > width > 1, len(row) >= width

    ranks = {position: rank(row) for position, row in enumerate(rows) if not _is_blank(row)}
    position = max(ranks, key=ranks.__getitem__, default=0)
    return ranks.get(position, (0,)), position


def _frames(rows: Iterator[Row], path: Path, layout: Layout) -> Iterator[pd.DataFrame]:
    head = list(islice(rows, HEADER_SEARCH_ROWS))
    if all(map(_is_blank, head)):
        raise InputError(f"{path} is empty.")
    position = _find_header(head, layout)[1]
    header = head[position] if layout.has_header else [str(column + 1) for column in range(_usual_width(head))]
    names = [cell.strip() or f"{UNNAMED}{index}" for index, cell in enumerate(header)]
    if (width := len(names)) > limits.MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns; the limit is {limits.MAX_COLUMNS:,}.")
    first = position + layout.has_header
    body = _body(enumerate(chain(head[first:], rows), first + 1), header, _usual_width(head[first:]), path, layout)
    while True:
        numbers, cells = [], []
        for number, row in islice(body, chunk_rows(width)):
            numbers.append(number)
            cells += row
        flat = _as_arrow(cells)
        columns = [flat.take(np.arange(index, len(flat), width)) for index in range(width)]
        yield pa.table(columns, names=names).to_pandas().set_axis(pd.Index(numbers, dtype="int64"))
        if len(numbers) < chunk_rows(width):
            return


def _as_arrow(cells: list[str]) -> pa.Array:
    """Cutting one long text is several times faster than converting many short ones."""
    text = "\0".join([*cells, ""]).encode()
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0)
    if len(ends) != len(cells):  # a cell holds that character itself
        return pa.array(cells, pa.large_string())
    offsets = np.append(0, ends - np.arange(len(ends)))
    return pa.LargeStringArray.from_buffers(
        len(cells), pa.py_buffer(offsets), pa.py_buffer(text.translate(None, b"\0"))
    )


def _body(
    rows: Iterator[tuple[int, Row]], header: Row, usual_width: int, path: Path, layout: Layout
) -> Iterator[tuple[int, Row]]:
    """Each row at the header's width. Where most rows leave out the last columns, as MTurk's do, any may."""
    width, is_one_column = len(header), len(header) == 1
    empty_lines: list[int] = []
    for number, row in rows:
        if not row:
            empty_lines += [number] * (layout.keeps_empty_rows and is_one_column)  # at the file's end, they are no rows
            continue
        if empty_lines:
            yield from ((line, [""]) for line in empty_lines)
            empty_lines = []
        if row == header or (not row[0].strip() and _is_blank(row)):  # joined files repeat their header
            if layout.keeps_empty_rows:
                yield number, row if is_one_column and len(row) == 1 else [""] * width
        elif len(row) == width:
            yield number, row
        elif min(usual_width, width) <= len(row) > 1 - is_one_column and _is_blank(row[width:]):
            yield number, row[:width] + [""] * (width - len(row))
        else:
            raise InputError(f"{path}, row {number}: it has {len(row)} cells, but the table has {width} columns.")
