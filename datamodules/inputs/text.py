"""From text columns to token ids."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Encoding, Tokenizer

from datamodules.files.storage import digest
from datamodules.files.table import Table
from datamodules.inputs.tokens import Tokens
from datamodules.inputs.windows import compute_window_indices
from datamodules.items import Schema
from datamodules.limits import MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS

_LINK = re.compile(r"https?://\S+")
_HANDLE = re.compile(r"(?<!\w)@\w+")
CHUNK_CHARACTERS = 1_000_000
"""Texts are tokenised in chunks of about this size, because an intermediate token takes about 100 bytes."""
MAX_CHARACTERS_PER_TOKEN = 100
"""With truncation, the characters past this multiple of `max_tokens` are not tokenised."""


def tidy_post(text: str) -> str:
    """Decode HTML entities and shorten links and handles, which otherwise fill a third of a tweet's tokens."""
    return _HANDLE.sub("@", _LINK.sub("http", html.unescape(text)))


def count_characters(table: Table, schema: Schema) -> np.ndarray:
    """Return the (N,) number of characters in each row's text, or in both texts of a pair."""
    return np.sum([table.text(column).str.len() for column in schema.columns], axis=0)


def split_into_chunks(table: Table, schema: Schema) -> list[Table]:
    """Split `table` into consecutive chunks of about CHUNK_CHARACTERS characters."""
    if len(table) == 1:
        return [table]
    chunk_indices = np.cumsum(count_characters(table, schema) + 1) // CHUNK_CHARACTERS
    boundaries = [0, *(np.flatnonzero(np.diff(chunk_indices)) + 1), len(table)]
    return [table.take(slice(start, stop)) for start, stop in pairwise(boundaries)]


@dataclass
class TextPreprocessor:
    tokenizer: Tokenizer
    max_tokens: int = 512
    """The number of tokens that the encoder reads at once, special tokens included."""
    social_media: bool = False
    pack: bool = False
    prompt: str = ""
    truncate: bool = False
    """Cut a longer text at `max_tokens` instead of splitting it into windows."""
    lowercase: bool = False
    chunk_rows = 8192

    def __post_init__(self) -> None:
        self.tokenizer.no_padding()
        if self.truncate:
            self.tokenizer.enable_truncation(self.max_tokens)
        else:
            self.tokenizer.no_truncation()

    def fit(self, table: Table, schema: Schema) -> None:
        """A pretrained tokenizer has nothing to learn."""

    def __call__(self, table: Table, schema: Schema, *, reuse: bool = False) -> Tokens:
        """Tokenise each row.

        Raises:
            InputError: If a text that is not truncated exceeds MAX_TEXT_CHARACTERS or MAX_TEXT_TOKENS.
        """
        chunks = [self._split_into_windows(encodings) for encodings in self._encode_chunks(table, schema)]
        ids, type_ids, lengths, window_counts = map(np.concatenate, zip(*chunks, strict=True))
        return Tokens(ids, type_ids, lengths, self.pack, window_counts)

    def count_tokens(self, table: Table, schema: Schema) -> np.ndarray:
        """Return the (N,) number of tokens in each row, before it is split into windows.

        Raises:
            InputError: If a text that is not truncated exceeds MAX_TEXT_CHARACTERS or MAX_TEXT_TOKENS.
        """
        return np.fromiter(map(len, chain.from_iterable(self._encode_chunks(table, schema))), np.int64)

    def _encode_chunks(self, table: Table, schema: Schema) -> Iterator[list[Encoding]]:
        if not self.truncate:
            _check_lengths(table, schema, count_characters(table, schema), MAX_TEXT_CHARACTERS, "characters")
        for chunk in split_into_chunks(table, schema):
            columns = self._clean_texts(chunk, schema)
            encodings = self.tokenizer.encode_batch_fast(
                list(zip(*columns, strict=True)) if columns[1:] else columns[0]
            )
            if not self.truncate:
                _check_lengths(chunk, schema, np.fromiter(map(len, encodings), np.int64), MAX_TEXT_TOKENS, "tokens")
            yield encodings

    def _clean_texts(self, table: Table, schema: Schema) -> list[list[str]]:
        columns = [table.text(name) for name in schema.columns]
        if self.truncate:
            columns = [column.str.slice(0, MAX_CHARACTERS_PER_TOKEN * self.max_tokens) for column in columns]
        texts = [column.str.replace("\r\n", "\n").tolist() for column in columns]
        if self.social_media:
            texts = [list(map(tidy_post, column)) for column in texts]
        texts[0] = [self.prompt + text for text in texts[0]]
        return [list(map(str.lower, column)) for column in texts] if self.lowercase else texts

    def _split_into_windows(self, encodings: list[Encoding]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the `ids`, `type_ids`, `lengths` and `window_counts` of `Tokens`."""
        ids, type_ids = [encoding.ids for encoding in encodings], [encoding.type_ids for encoding in encodings]
        lengths, window_counts = np.fromiter(map(len, ids), np.int64), np.ones(len(ids), np.int64)
        prompt_length = len(self.tokenizer.encode(self.prompt.rstrip(), add_special_tokens=False))
        for row in np.flatnonzero(lengths > self.max_tokens):
            indices = compute_window_indices(encodings[row].sequence_ids, self.max_tokens, prompt_length)
            ids[row], type_ids[row] = (np.take(column[row], indices.ravel()).tolist() for column in (ids, type_ids))
            window_counts[row], lengths[row] = indices.shape
        return (
            np.fromiter(chain.from_iterable(ids), np.int32),
            np.fromiter(chain.from_iterable(type_ids), np.int8),
            lengths,
            window_counts,
        )

    def fingerprint(self, table: Table, schema: Schema) -> str:
        settings = json.dumps([self.max_tokens, self.prompt])
        return digest(self.tokenizer.to_str(), settings, json.dumps(self._clean_texts(table, schema)))

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        return {name: value for name, value in vars(self).items() if name != "tokenizer"}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        description = (folder / "tokenizer.json").read_bytes()
        return cls(Tokenizer.from_buffer(description), **settings)


def _check_lengths(table: Table, schema: Schema, lengths: np.ndarray, limit: int, unit: str) -> None:
    if (is_too_long := lengths > limit).any():
        row = int(is_too_long.argmax())
        longer_column = max(schema.columns, key=lambda column: len(table.text(column).iloc[row]))
        raise table.error(
            row,
            longer_column,
            f"the text has {lengths[row]:,} {unit}, and the limit is {limit:,}. Shorten it, or train with "
            "--model.truncate.",
        )
