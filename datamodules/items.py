"""A data set in memory: inputs, truth and what the humans said."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from datamodules.config import InputKind
from datamodules.errors import InputError, some_of
from datamodules.files.storage import digest
from datamodules.files.table import Table
from datamodules.reviews import ABSTAINED, ANONYMOUS, Outcomes, Reviews


@dataclass(frozen=True)
class Schema:
    """What a file of new items must hold. It is exported with the model."""

    kind: InputKind
    columns: list[str]
    id: str | None = None
    image_pattern: str = "{}"
    categorical: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)
    """Features beside texts, images or probabilities."""

    @property
    def inputs(self) -> list[str]:
        return self.columns + self.context

    @property
    def features(self) -> list[str]:
        return self.columns if self.kind == "features" else self.context


@dataclass(frozen=True)
class Reading:
    """What was made of a file, for `triage inspect` and the report."""

    roles: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Columns, and why."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why nothing may be trained on these items."""
    unlabelled: int = 0
    """Items that were left out because they have neither a label nor a decision."""
    rules: int = 2
    lacks_truth: bool = False
    """A log's answers stand in for it, so that every figure is disagreement with the reviewers, and none is error."""
    unrepresented: float = 0.0
    """The share of a log's items that it says nothing about."""

    @property
    def remarks(self) -> list[str]:
        """The notes, and the columns that were left out."""
        by_reason: dict[str, list[str]] = {}
        for column, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(column)
        return [
            *self.notes,
            *(f"Not a feature, since {why}: {some_of(columns)}." for why, columns in by_reason.items()),
        ]


def _column_digest(column: pd.Series) -> str:
    if column.dtype.kind in "fiub":
        return digest(pd.util.hash_pandas_object(column, index=False).to_numpy().tobytes())
    cells = pa.table({"": column.astype("str").fillna("")}).column(0).cast(pa.large_string()).combine_chunks()
    joined = pc.binary_join(pa.LargeListArray.from_arrays([0, len(cells)], cells), pa.scalar("\0", pa.large_string()))
    return digest(memoryview(joined[0].as_buffer()))


def ranks_of(truth: csr_array) -> np.ndarray:
    """(K,) each class's place by frequency and first appearance: an order that renaming cannot change."""
    first, clear = np.full(truth.shape[1], truth.shape[0]), np.flatnonzero(np.diff(truth.indptr) == 1)
    np.minimum.at(first, truth.indices[truth.indptr[clear]], clear)
    return np.lexsort((first, -truth.sum(0).round(6))).argsort()


@dataclass(frozen=True)
class Items:
    """N items with K classes; K is 0 in regression."""

    schema: Schema
    inputs: Table
    """The schema's input columns, and no others."""
    ids: np.ndarray
    classes: list[str]
    truth: Any
    """Sparse (N, K): 1 for the true class, or shared between tied ones. In regression, (N, 1) values."""
    reviews: Reviews
    is_checked: np.ndarray
    """(N,) False where the truth is only an unaudited or a lone decision. Such an item trains, and is never scored."""
    groups: np.ndarray | None = None
    """(N,) from `--data.group`."""
    repeats: np.ndarray | None = None
    """(N,) equal for items with the same input."""
    parts: np.ndarray | None = None
    """(N,) the split that the file assigns to each item."""
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    """(N,) in a log, how many of the items that came in each stands for."""
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """(N,) the items that may be held out. Of a log they are a sample in which each kind is as common as it was."""
        if self.weights is None:
            return self.is_checked
        return np.random.default_rng(0).random(len(self)) * self.weights.max() < self.weights

    @cached_property
    def class_ranks(self) -> np.ndarray:
        return ranks_of(self.truth)

    @cached_property
    def is_tied(self) -> np.ndarray:
        return np.diff(self.truth.indptr) > 1 if self.classes else np.zeros(len(self), bool)

    @cached_property
    def label(self) -> np.ndarray:
        """(N,) class index, or the true value. For what needs a single class, tied ones take turns."""
        if not self.classes:
            return self.truth[:, 0]
        counts = np.diff(self.truth.indptr)
        order = np.lexsort((self.class_ranks[self.truth.indices], np.repeat(np.arange(len(self)), counts)))
        return self.truth.indices[order][self.truth.indptr[:-1] + self.is_tied.cumsum() % counts].astype(np.int64)

    @cached_property
    def target(self) -> Any:
        """What a model learns: vote shares where the majority agrees with the truth, and else the truth alone."""
        if not self.classes:
            return csr_array(self.truth.astype(np.float32))
        votes = self.reviews.votes(len(self), len(self.classes))
        share = (votes * self.truth).sum(1)
        agrees = ((share > 0) & np.isclose(share, votes.max(1).toarray().ravel()))[:, None]
        return csr_array(votes * agrees + self.truth * ~agrees, dtype=np.float32)

    @cached_property
    def answer_errors(self) -> np.ndarray:
        """(R,) each answer's 0/1 or squared error; NaN where it cannot be scored."""
        item, answer = self.reviews.item, self.reviews.answer
        if not len(item):
            return np.zeros(0)
        errors = (
            1 - self.truth[item, answer] * (answer != ABSTAINED) if self.classes else (answer - self.label[item]) ** 2
        )
        return np.where(self.is_checked[item], errors, np.nan)

    @cached_property
    def human_error(self) -> np.ndarray:
        """(N,) expected error of one human; NaN where none can be scored."""
        return self.reviews.mean(self.answer_errors, len(self))

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        truth = self.truth[rows].toarray() if self.classes else self.truth[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Outcomes(
            truth, self.reviews.of_items(rows), self.ids[rows], groups, unrepresented=self.reading.unrepresented
        )

    def require_truth(self, purpose: str) -> None:
        if self.reading.lacks_truth:
            raise InputError(f"{purpose} needs a truth column, and the log {self.inputs.path} holds only answers.")

    def take(self, rows: np.ndarray) -> "Items":
        """The items at the given positions."""
        columns = {
            name: getattr(self, name)
            for name in ("ids", "truth", "is_checked", "groups", "repeats", "parts", "times", "weights")
        }
        taken = {name: values[rows] for name, values in columns.items() if values is not None}
        return replace(self, inputs=self.inputs.take(rows), reviews=self.reviews.of_items(rows), **taken)

    def digest(self) -> str:
        """Changes if any input cell, label, answer or anything that decides the splits does."""
        inputs = np.array([_column_digest(column) for _, column in self.inputs.frame.items()])
        parts = None if self.parts is None else self.parts.astype("U1")
        reviews = self.reviews
        arrays: list[Any] = [
            inputs,
            self.label,
            self.is_checked,
            reviews.item,
            reviews.reviewer,
            reviews.answer,
            reviews.weight,
        ]
        arrays += [self.groups, parts, self.times, *([] if self.weights is None else [self.weights])]
        return digest(*(b"" if array is None else array.tobytes() for array in arrays))

    def digest_of_format_1(self) -> str:
        inputs = pd.util.hash_pandas_object(self.inputs.frame, index=False, categorize=False).to_numpy()
        label, votes, error = self.label, np.zeros(0), self.human_error
        if self.classes:
            label, votes = (
                self.truth.toarray().argmax(1),
                self.reviews.votes(len(self), len(self.classes)).toarray().astype(np.float32),
            )
            error = np.where(np.isnan(error), np.nan, 1 - votes[np.arange(len(self)), label])
        return digest(*(values.tobytes() for values in (inputs, label, votes, error)))

    def reviewers(self) -> pd.DataFrame | None:
        """Each named reviewer's number of scored decisions, and their accuracy or mean squared error."""
        scored = (self.reviews.reviewer != ANONYMOUS) & ~np.isnan(self.answer_errors)
        if not scored.any():
            return None
        outcomes = pd.Series(1 - self.answer_errors if self.classes else self.answer_errors)[scored]
        summary = outcomes.groupby(self.reviews.reviewer[scored]).agg(["size", "mean"])
        summary = summary.set_axis(["decisions", "accuracy" if self.classes else "squared_error"], axis=1)
        return summary.rename(index=self.reviews.names.__getitem__).rename_axis("reviewer").reset_index()
