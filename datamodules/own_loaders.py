"""Batches from users' own DataLoaders."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from datamodules.batches import Batch
from datamodules.reviews import Outcomes, Reviews
from datamodules.sources.datasets import fields_of


def as_batch(batch: Any, classes: int) -> Batch:
    """From what a user's own loader yields. Its rows have no positions, so all are 0."""
    if isinstance(batch, Batch):
        return batch
    inputs, label, human = fields_of(batch)
    answers = (torch.stack(human, 1) if isinstance(human, list | tuple) else human).reshape(len(label), -1).float()
    if classes:
        label, answers = label.long(), answers.masked_fill(answers < 0, torch.nan)
        target, errors = (
            F.one_hot(label, classes).float(),
            (answers != label[:, None]).float().where(~answers.isnan(), torch.nan),
        )
    else:
        target = (label := label.float().flatten())[:, None]
        errors = (answers - target).square()
    return Batch(inputs, target, label, errors.nanmean(1), torch.zeros_like(label).long(), answers)


def outcomes_of(label: np.ndarray, answers: np.ndarray, classes: int) -> Outcomes:
    """From the joined `label` and `answers` of such batches. A reviewer's name is their column's number."""
    item, reviewer = np.nonzero(~np.isnan(answers))
    given = answers[item, reviewer].astype(np.int64 if classes else float)
    return Outcomes(
        np.eye(classes)[label] if classes else label[:, None], Reviews.of(item, given, reviewer.astype(str))
    )
