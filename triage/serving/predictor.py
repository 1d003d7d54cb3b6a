"""Decide on new items with an exported model. Lightning is not imported."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from datamodules.errors import InputError, first_line
from datamodules.files.table import Table
from datamodules.inputs.features import FeaturePreprocessor
from datamodules.items import Items, Schema
from datamodules.reviews import ABSTAINED, Reviews
from datamodules.unlabelled import read_unlabelled
from triage.decision.predictions import Predictions
from triage.decision.system import System
from triage.decision.turn import Turn
from triage.serving import tables
from triage.serving.csv_output import append_csv, replacing_own_output
from triage.serving.model_folder import Bundle


@dataclass(frozen=True)
class Summary:
    items: int
    deferred: int
    above_threshold: int
    """What `deferred` would be without a cap or capacities."""
    has_drifted: bool
    usual_share: float
    """Of the held-out items, above the same threshold."""


class Scored(NamedTuple):
    ids: np.ndarray
    has_ids: bool
    predictions: Predictions


class Predictor:
    """Decisions on new items.

    Args:
        folder: A finished run, or its `model` folder.
        device: Default: a GPU if there is one.
        encoder: An instance of your own encoder, if its class cannot be imported or takes arguments.
    """

    def __init__(
        self, folder: str | Path | Bundle, device: str | None = None, encoder: nn.Module | None = None
    ) -> None:
        self.bundle = folder if isinstance(folder, Bundle) else Bundle.load(Path(folder), encoder)
        if self.bundle.system is None:
            raise InputError(f"{folder} belongs to a mediator that started untrained. Open it with LiveMediator.")
        self.system: System = self.bundle.system
        if self.bundle.exported:
            if device not in (None, "cpu"):
                raise InputError(f"An ONNX export runs on the CPU. For {device}, use the run that was exported.")
            device = "cpu"
        try:
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            self.bundle.layers.to(self.device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"The device {device} cannot be used: {first_line(error)}") from error

    def predict(self, items: Any, max_deferred: int | None = None, **options: Any) -> pd.DataFrame:
        """One row for each item: its best label so far, and whether to ask someone.

        Args:
            items: A file, a DataFrame or `Dataset` with the training columns, or a list of texts, paths or records.
            max_deferred: Defer at most so many, those with the highest scores.
            options: Those of `stream`.
        """
        return pd.concat(self.stream(items, max_deferred=max_deferred, **options), ignore_index=True)

    def stream(
        self,
        items: Any,
        decimal: str | None = None,
        max_deferred: int | None = None,
        answers: Any = None,
        available: Any = None,
        team: Any = None,
        audit: float | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Decisions a chunk at a time, in the input's order. Each table is a file or a DataFrame.

        Args:
            decimal: The decimal mark, where both the input and training leave it open.
            answers: `item`, `reviewer` and `label`: what people have said so far.
            available: `item` and `reviewer`: who may be asked about what. Default: anyone.
            team: `reviewer`, `capacity` and optionally `price`. Default: the run's.
            audit: Also send people this share of the other items, within the budget, and add `propensity`.
        """
        turns = self._turns(self._system_for(available, team, audit), items, decimal, max_deferred, answers, available)
        return (frame for frame, _ in turns)

    def predict_file(
        self,
        source: Any,
        out: str | Path,
        max_deferred: int | None = None,
        decimal: str | None = None,
        answers: Any = None,
        available: Any = None,
        team: Any = None,
        audit: float | None = None,
    ) -> Summary:
        """Write decisions as CSV. On failure `out` is left as it was. The options are those of `stream`."""
        system, items, deferred, above = self._system_for(available, team, audit), 0, 0, 0
        with replacing_own_output(Path(out), source) as file:
            for frame, turn in self._turns(system, source, decimal, max_deferred, answers, available):
                append_csv(frame, file)
                items, deferred = items + len(frame), deferred + int(turn.defer.sum())
                above += int(turn.is_above.sum())
        has_drifted = answers is None and system.has_drifted(items, above)
        return Summary(items, deferred, above, has_drifted, system.deferred / system.items)

    def predictions(self, items: Items) -> Predictions:
        schema = replace(
            self.bundle.schema,
            id=None,
            columns=items.schema.columns if items.schema.kind != "features" else self.bundle.schema.columns,
            image_pattern=items.schema.image_pattern,
        )
        return Predictions.joined([chunk.predictions for chunk in self.score(items.inputs, schema=schema)])

    def score(self, items: Any, decimal: str | None = None, schema: Schema | None = None) -> Iterator[Scored]:
        """The model's predictions, a chunk at a time."""
        unknown, rows = Counter[str](), 0
        chunks = read_unlabelled(items, schema or self.bundle.schema, self.bundle.preprocessor.chunk_rows, decimal)
        for ids, has_ids, table, schema in chunks:
            if schema.id and not has_ids and not rows and isinstance(items, str | Path | pd.DataFrame):
                warnings.warn(f"{table.path} has no column {schema.id!r}, so ids are positions from 0.", stacklevel=2)
            rows += len(table)
            yield Scored(ids, has_ids, self._score_chunk(table, schema, unknown))
        self._check_like_training(unknown, rows, table.path)

    def score_table(self, table: Table) -> Predictions:
        """For a few rows with the schema's columns."""
        predictions = self._score_chunk(table, self.bundle.schema, unknown := Counter[str]())
        self._check_like_training(unknown, len(table), table.path)
        return predictions

    def _score_chunk(self, table: Table, schema: Schema, unknown: Counter[str]) -> Predictions:
        inputs = self.bundle.preprocessor(table, schema)
        predictions = self.bundle.predictions(inputs, self.device)
        if self.bundle.linear:
            predictions = replace(predictions, linear=self.bundle.linear.output(table, schema))
        table.reject(~np.isfinite(predictions.logits).all(1), schema.columns[0], "gives no finite prediction.")
        unknown.update(getattr(inputs, "unknown", {}))
        return predictions

    def _check_like_training(self, unknown: Counter[str], rows: int, path: Path) -> None:
        features = getattr(self.bundle.preprocessor, "context", self.bundle.preprocessor)
        if isinstance(features, FeaturePreprocessor):
            features.check_like_training(unknown, rows, path)

    def _turns(
        self, system: System, items: Any, decimal: str | None, limit: int | None, answers: Any, available: Any
    ) -> Iterator[tuple[pd.DataFrame, Turn]]:
        if limit is not None and limit < 0:
            raise InputError(f"max_deferred is a number of items, not {limit}.")
        chunks = self.score(items, decimal)
        if system.policy.team or any(option is not None for option in (limit, answers, available)):
            ids, has_ids, predictions = zip(*chunks, strict=True)  # these bind the whole input together
            chunks = iter([Scored(np.concatenate(ids), has_ids[0], Predictions.joined(list(predictions)))])
        for chunk in chunks:
            given = None if answers is None else tables.read_answers(answers, chunk.ids, self.bundle.classes)
            free = None if available is None else tables.read_available(available, chunk.ids)
            turn = system.decide(chunk.predictions, chunk.ids if chunk.has_ids else None, given, free, limit)
            yield decisions_frame(chunk.ids, turn, system, self.bundle.classes, given), turn

    def _system_for(self, available: Any, team: Any, audit: float | None) -> System:
        system = self.system.auditing(audit) if audit else self.system
        if team is None and available is None:
            return system
        if not system.can_choose:
            raise InputError("--team and --available need a router that was fitted on two or more named reviewers.")
        today = system.policy.team if team is None else tables.read_team(team, may_count=True)
        return replace(system, policy=replace(system.policy, choose=True, team=today))


def decisions_frame(
    ids: np.ndarray, turn: Turn, system: System, classes: list[str], answers: Reviews | None = None
) -> pd.DataFrame:
    """The rows of `triage predict` and of a run's test predictions."""
    return pd.DataFrame({"id": ids} | decision_columns(turn, system, classes, answers))


def decision_columns(
    turn: Turn, system: System, classes: list[str], answers: Reviews | None = None
) -> dict[str, np.ndarray]:
    p, label = turn.assessment.probabilities, turn.assessment.label
    if classes:
        label = np.where(label == ABSTAINED, system.costs.cheapest(p), label)
    columns = {
        "prediction": np.array(classes, object)[label] if classes else label,
        "defer": turn.defer.astype(np.int64),
        "score": turn.assessment.score.astype(np.float32),
    }
    columns |= {f"p_{name}": column for name, column in zip(classes, p.T.astype(np.float32), strict=True)}
    if system.policy.choose:
        columns["reviewer"] = np.array([*turn.names, ""], object)[turn.reviewer]
    if answers is not None and system.policy.weighs_answers:
        differs = (answers.answer != label[answers.item]) & (answers.answer != ABSTAINED)
        columns["overruled"] = (np.bincount(answers.item, differs, len(label)) > 0).astype(np.int64)
    return columns if turn.propensity is None else columns | {"propensity": turn.propensity}
