"""Bytes to text, whatever the compression and encoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes
from fsspec.core import OpenFile
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from datamodules.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""What Excel and Windows write."""
ENCODING_BYTES = 2**25


def content_suffix(path: Path) -> str:
    """`.csv` for `a.CSV` and for `a.csv.gz`."""
    return (path.with_suffix("") if infer_compression(path.name) else path).suffix.lower()


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    source = LocalFileSystem(), str(path)
    with OpenFile(*source, "rb", "infer") as file:
        head = file.read(ENCODING_BYTES) + file.readline(ENCODING_BYTES)
    if len(head) > ENCODING_BYTES:  # cut at a line's end, which in UTF-16 may be half a character
        head = head[: len(head) // 2 * 2]
    matches = from_bytes(head, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    found = [name for name in ENCODINGS for match in matches if name in match.could_be_from_charset]
    if not found:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    with OpenFile(*source, "rt", "infer", encoding=found[0].replace("utf_8", "utf_8_sig"), newline="") as file:
        yield file
