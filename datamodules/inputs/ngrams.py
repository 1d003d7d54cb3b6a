"""Texts as hashed character and word n-grams, each weighted by how much it tells. They need no download."""

import re
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, vstack

from datamodules.files.table import Table
from datamodules.inputs.text import split_into_chunks, tidy_post
from datamodules.items import Schema

BITS = 18
"""Of a hash, for the characters and for the words each."""
CHARACTER_GRAMS = (2, 3, 4, 5)
WORD_WEIGHT = 0.5
SMOOTHING, LEAST_WEIGHT = 10, 0.1
"""An n-gram counts as seen in so many more texts of the usual classes, and weighs at least this."""
_WORD = re.compile(r"\w+|[^\w\s]")
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Ngrams:
    social_media: bool = False
    telling: np.ndarray = field(default_factory=lambda: np.ones(2 << BITS, np.float32), repr=False)
    max_characters: int | None = None
    """Read only so many leading characters of each text. Default: all."""
    first_variance = 2.0

    def fit_transform(self, table: Table, schema: Schema, target: csr_array) -> csr_array:
        counts = self._counts(table, schema)
        self.telling = _log_ratios(counts.sign(), target) + np.float32(LEAST_WEIGHT)
        return _weighted(counts, self.telling)

    def __call__(self, table: Table, schema: Schema) -> csr_array:
        return _weighted(self._counts(table, schema), self.telling)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"social_media": self.social_media, "max_characters": self.max_characters}, {"telling": self.telling}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(settings["social_media"], arrays["telling"], settings["max_characters"])

    def _counts(self, table: Table, schema: Schema) -> csr_array:
        """(n, 2 · 2^BITS): characters within words, then words and pairs of them. A second text has its own hashes."""
        return vstack([self._count_chunk(chunk, schema) for chunk in split_into_chunks(table, schema)], "csr")

    def _count_chunk(self, table: Table, schema: Schema) -> csr_array:
        parts = []
        for salt, column in enumerate(schema.columns):
            texts = table.text(column).str.slice(0, self.max_characters).tolist()
            split = [_WORD.findall((tidy_post(text) if self.social_media else text).lower()) for text in texts]
            text = np.repeat(np.arange(len(split)), list(map(len, split)))
            word, words = pd.factorize(np.array(list(chain.from_iterable(split)), object))
            in_text = _tally(text, word, len(split), len(words))
            hashes = pd.util.hash_array(words, categorize=False)[word] + np.uint64(salt)
            is_pair = text[1:] == text[:-1]
            grams = np.r_[hashes, (hashes[:-1] * _MIX + hashes[1:])[is_pair]]
            of_words = _tally(np.r_[text, text[1:][is_pair]], _bucket(grams), len(split), 2**BITS)
            parts.append(hstack([in_text @ _character_grams(words, salt), of_words], "csr"))
        return sum(parts[1:], parts[0])


def _character_grams(words: np.ndarray, salt: int) -> csr_array:
    """(words, 2^BITS) counts, with a space on each side of a word."""
    codes = np.frombuffer("".join(f" {word} " for word in words).encode("utf-32-le", "replace"), np.uint32).astype(
        np.uint64
    )
    word = np.repeat(np.arange(len(words)), [len(word) + 2 for word in words])
    hashes, rows, buckets = codes + np.uint64(salt << 32), [], []
    for size in CHARACTER_GRAMS:
        hashes = hashes[:-1] * _MIX + codes[size - 1 :]
        is_within = word[: len(hashes)] == word[size - 1 :]
        rows.append(word[: len(hashes)][is_within])
        buckets.append(_bucket(hashes[is_within]))
    return _tally(np.concatenate(rows), np.concatenate(buckets), len(words), 2**BITS)


def _bucket(hashes: np.ndarray) -> np.ndarray:
    return (((hashes ^ (hashes >> np.uint64(29))) * _MIX) >> np.uint64(64 - BITS)).astype(np.int32)


def _tally(rows: np.ndarray, columns: np.ndarray, *shape: int) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows.astype(np.int32), columns.astype(np.int32))), shape)


def _log_ratios(present: csr_array, target: csr_array) -> np.ndarray:
    """For each n-gram, the root mean square over classes of log P(class | n-gram) / P(class), as in naive Bayes."""
    if target.shape[1] == 1:  # a quantity counts as high and as low, by its rank
        high = pd.Series(target.toarray()[:, 0]).rank(pct=True).to_numpy()
        target = csr_array(np.c_[high, 1 - high])
    together = (present.T @ target).tocoo()
    texts = np.bincount(present.indices, minlength=present.shape[1])
    if_never = np.log(SMOOTHING / (texts + SMOOTHING))
    ratios = np.log1p(together.data / (SMOOTHING * target.mean(0)[together.col])) + if_never[together.row]
    excess = np.bincount(together.row, ratios**2 - if_never[together.row] ** 2, len(texts))
    return np.sqrt((if_never**2 + excess / target.shape[1]).clip(0)).astype(np.float32)


def _weighted(counts: csr_array, telling: np.ndarray) -> csr_array:
    """A text's characters have the length 1, and its words WORD_WEIGHT."""
    values = (1 + np.log(counts.data)) * telling[counts.indices]
    block = 2 * np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr)) + (counts.indices >> BITS)
    scales = np.tile([1, WORD_WEIGHT], counts.shape[0]) / np.sqrt(
        np.bincount(block, values**2, 2 * counts.shape[0])
    ).clip(1e-12)
    return csr_array((values * scales.astype(np.float32)[block], counts.indices, counts.indptr), counts.shape)
