"""The LightningDataModule for learning under triage."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from datamodules.batches import Batch, Loader
from datamodules.catalog import load
from datamodules.inputs import Inputs, Preprocessor, cheapest_order
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.others import complete, read_as_format_1
from datamodules.items import Items
from datamodules.splits import trainable_split

MIN_STEPS_PER_EPOCH = 50
MAX_DENSE_TARGETS = 2**22


def grown_batch(size: int, most: int, items: int) -> int:
    """Doubled up to `most`, while an epoch of so many items keeps enough steps."""
    while 2 * size <= min(most, items / MIN_STEPS_PER_EPOCH):
        size *= 2
    return size


class TriageDataModule(LightningDataModule):
    """Splits `items`, fits the preprocessor on the training rows, and serves `Batch`es.

    Args:
        items: From `triage.load`, or a torch `Dataset` of (input, label, human).
        preprocessor: The encoder's own for text and images. Default: standardised features.
        batch_size: Over all processes together. Default: 32 to 1,024, for at least 50 steps an epoch.
        seed: Decides the splits and the order of batches.
        linear: A model to fit on the same rows, whose output the decision layer blends with the network's.
    """

    def __init__(
        self,
        items: Items | Any,
        preprocessor: Preprocessor | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        linear: LinearModel | None = None,
    ) -> None:
        super().__init__()
        self.items, self.seed = items if isinstance(items, Items) else load(items), seed
        self.preprocessor, self.linear = complete(preprocessor, self.items.schema), linear
        self._split()
        self.batch_size = batch_size or grown_batch(32, 1024, len(self.splits.train))
        self.serves_answers = False
        target = self.items.target
        self._target = target.toarray() if np.prod(target.shape) <= MAX_DENSE_TARGETS else target
        self._label = self.items.label if self.items.classes else self.items.label.astype(np.float32)
        self._human_error = self.items.human_error.astype(np.float32)

    def follow_format_1(self) -> None:
        """Split and prepare the items as a checkpoint of that format did, or it would be tested on what it saw."""
        if self.items.reading.rules > 1:
            self.items = replace(self.items, reading=replace(self.items.reading, rules=1))
            self.linear = None
            self._split()
            vars(self).pop("inputs", None)

    def refit_preprocessing(self) -> None:
        """Fit the preprocessor and the linear model again, after their settings have changed."""
        self._split()
        inputs, preprocessor = (getattr(part, "main", part) for part in (vars(self).get("inputs"), self.preprocessor))
        has_assigned_embeddings = isinstance(inputs, torch.Tensor) and not isinstance(preprocessor, LinearModel)
        if not has_assigned_embeddings:
            vars(self).pop("inputs", None)

    @cached_property
    def inputs(self) -> Inputs:
        """Every item, tokenised or decoded once. Assign embeddings here to train on those instead."""
        return self.preprocessor(self.items.inputs, self.items.schema, reuse=True)

    def linear_output(self, rows: np.ndarray) -> np.ndarray | None:
        return self.linear.output(self.items.inputs.take(rows), self.items.schema) if self.linear else None

    def batch(self, rows: np.ndarray) -> Batch:
        stand_ins = np.where(rows < 0, self.splits.train[0], rows)
        target = (
            self._target.take(stand_ins, 0)
            if isinstance(self._target, np.ndarray)
            else self._target[stand_ins].toarray()
        )
        columns = (target, self._label[stand_ins], self._human_error[stand_ins], rows)
        return Batch(self.inputs[stand_ins], *map(torch.from_numpy, columns), self._answers(stand_ins))  # type: ignore[call-arg]

    def train_dataloader(self) -> Loader:
        return Loader(self.batch, self.splits.train, self.batch_size, *self._process(), self.seed, self._position)

    def val_dataloader(self) -> Loader:
        return self.loader(self.splits.validation)

    def test_dataloader(self) -> Loader:
        return self.loader(self.splits.test)

    def loader(self, rows: np.ndarray) -> Loader:
        """For scoring."""
        is_light = self.items.schema.kind == "features" or isinstance(
            getattr(self.inputs, "main", self.inputs), torch.Tensor
        )
        batch_size = 4096 if is_light else 2 * self.batch_size
        return Loader(self.batch, cheapest_order(self.inputs, rows), batch_size, *self._process())

    def _split(self) -> None:
        self.splits = trainable_split(self.items, self.seed)
        if self.items.reading.rules == 1:
            read_as_format_1(self.preprocessor)
        self.preprocessor.fit(self.items.inputs.take(self.splits.train), self.items.schema)
        for model in (getattr(self.preprocessor, "main", self.preprocessor), self.linear):
            if isinstance(model, LinearModel):
                model.learn(self.items, self.splits.train, self.splits.held_out)

    def _answers(self, rows: np.ndarray) -> torch.Tensor | None:
        if not self.serves_answers:
            return None
        reviews = self.items.reviews.of_items(rows)
        answers = np.full((len(rows), len(reviews.names) + 1), np.nan, np.float32)
        answers[reviews.item, reviews.reviewer] = reviews.answer
        return torch.from_numpy(answers[:, :-1])

    def _process(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _position(self) -> tuple[int, int]:
        if self.trainer is None:
            return 0, 0
        return self.trainer.current_epoch, self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
