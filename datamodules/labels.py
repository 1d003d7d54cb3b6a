"""Class labels, however they are spelled: `Spam` is ` spam`, and `1` is `1.0`, but the code `1.1` is not `1.10`."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from datamodules import limits
from datamodules.errors import InputError, suggest
from datamodules.files.table import Table, cell_text, fold
from datamodules.files.values import MARKS, NOT_AVAILABLE
from datamodules.reviews import ABSTAINED

NO_LABEL = -2
_UNKNOWN = -3
ABSTENTIONS = (
    "cannot tell|can't tell|cant tell|can’t tell|cannot say|cannot decide|don't know|dont know|don’t know|do not know"
    "|not sure|unsure|uncertain|unclear|undecided|unknown|abstain|skip|skipped"
)
_NUMBER = re.compile(r"([+-]?)0*(\d+)(?:[.,]0+|[.,](\d+))?")


def label_key(spelling: str) -> str:
    """Equal for two spellings of one label."""
    key = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    if number := _NUMBER.fullmatch(key):
        return number[1].strip("+") + number[2] + (f".{number[3]}" if number[3] else "")
    return key


def keys_of(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among the column's distinct `label_key`s, and those."""
    few = table.few(column)
    codes, spellings = (np.arange(len(few)), map(cell_text, few)) if few else pd.factorize(table.text(column))
    positions: dict[str, int] = {}
    merged = np.array([positions.setdefault(label_key(spelling), len(positions)) for spelling in spellings], np.int64)
    return merged[codes], np.array(list(positions), object)


@dataclass(frozen=True)
class Classes:
    """The classes in a fixed order, each under its commonest spelling."""

    names: list[str]
    abstentions: tuple[str, ...] = tuple(ABSTENTIONS.split("|"))

    @classmethod
    def found_in(
        cls, table: Table, column: str, without: Iterable[str] = (), answered: Iterable[str] = ()
    ) -> "Classes":
        """`NA` and its like are gaps. So are `-` and `?` among numbers, or if no reviewer `answered` them."""
        counts = table.text(column).value_counts(sort=False).sort_index().sort_values(kind="stable")
        spellings = {label_key(spelling): spelling for spelling in counts.index}
        numeric = all(key in NOT_AVAILABLE + MARKS or _NUMBER.fullmatch(key) for key in spellings)
        given = set(map(label_key, answered))
        marks = MARKS if numeric else [mark for mark in MARKS if given and mark not in given]
        gaps = {*NOT_AVAILABLE, *marks, *map(label_key, without)}
        spellings = {key: spelling for key, spelling in spellings.items() if key not in gaps}
        if not spellings:
            raise InputError(f"No row of {table.path} has a label.")
        if len(spellings) > limits.MAX_CLASSES:
            raise InputError(
                f"{table.path} has {len(spellings):,} different labels; the limit is {limits.MAX_CLASSES:,}. "
                "If they are quantities, pass --data.task regression."
            )
        return cls([spellings[key] for key in sorted(spellings, key=float if numeric else str)])

    @cached_property
    def _index_of(self) -> dict[str, int]:
        known = dict.fromkeys(NOT_AVAILABLE + MARKS, NO_LABEL) | dict.fromkeys(
            map(label_key, self.abstentions), ABSTAINED
        )
        return known | {label_key(name): k for k, name in enumerate(self.names)}

    def index(self, spelling: str, where: str) -> int:
        """Of a class that the user names in `where`."""
        if (k := self._index_of.get(label_key(spelling), _UNKNOWN)) < 0:
            raise InputError(f"{where}: {spelling!r} is not a class. {suggest(spelling, self.names)}")
        return k

    def answer(self, spelling: str, where: str) -> int:
        """A class's index, or ABSTAINED."""
        return ABSTAINED if self._index_of.get(label_key(spelling)) == ABSTAINED else self.index(spelling, where)

    def encode(self, table: Table, column: str, advice: str = "") -> np.ndarray:
        """Each cell's class index, NO_LABEL or ABSTAINED."""
        codes, keys = keys_of(table, column)
        indices = np.array([self._index_of.get(key, _UNKNOWN) for key in keys], np.int64)[codes]
        if (unknown := indices == _UNKNOWN).any():
            table.reject(unknown, column, f"is not a class. {suggest(keys[codes[unknown][0]], self.names)}{advice}")
        return indices


def classes_of_columns(columns: list[str], labels: list[str]) -> list[str]:
    """The label that each column is about: the one in its name (`votes_spam`), or else the one at its position."""
    by_words = {fold(label_key(label)): label for label in labels}

    def named_in(column: str) -> str:
        key = fold(label_key(column))
        edges = [0, *(at for mark in re.finditer(r"[ .:()\[\]]", key) for at in mark.span()), len(key)]
        parts = [key[start:end] for start in edges[::2] for end in edges[1::2]]
        return by_words.get(max((part for part in parts if part in by_words), key=len, default=""), column)

    names = [named_in(column) for column in columns]
    numbered = len(labels) == len(columns) and all(map(str.isdecimal, map(label_key, labels)))
    if len(set(names)) == len(names) and (set(labels) <= set(names) or not numbered):
        return names
    return labels if numbered else columns
