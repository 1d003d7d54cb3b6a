"""A stream for online mediation: items in random order, each with one human's decision and an expert's label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.batches import Loader, to_device
from datamodules.errors import InputError
from datamodules.inputs import Inputs
from datamodules.items import Items
from datamodules.reviews import ABSTAINED

NO_HUMAN = -1
MAX_HELD_OUT = 1000


class Rounds:
    """Consecutive rounds. A mediator may see an expert's label only by requesting it.

    Args:
        number: Position in the stream. Negative for the labelled examples that a fresh model starts from.
    """

    def __init__(
        self, inputs: Any, number: list[int], human: list[int | None], reviewer: list[str | None], expert: list[int]
    ) -> None:
        self.inputs, self.number, self.human, self.reviewer, self.expert = inputs, number, human, reviewer, expert

    def to(self, device: torch.device) -> "Rounds":
        return Rounds(**vars(self) | {"inputs": to_device(self.inputs, device)})


@dataclass(frozen=True)
class Stream:
    """`rows`, `examples` and `held_out` are positions among the items, and share none."""

    rows: np.ndarray
    human: np.ndarray
    reviewer: np.ndarray
    expert: np.ndarray
    examples: np.ndarray
    """One item of each class, in the classes' order; empty for a model that is trained already."""
    held_out: np.ndarray

    def loader(self, inputs: Inputs, batch_size: int = 64) -> Loader:
        """The examples, then the rounds."""
        lead = len(self.examples)
        rows, expert = np.r_[self.examples, self.rows], np.r_[np.arange(lead), self.expert]
        human = np.array([None] * lead + [None if said == NO_HUMAN else said for said in self.human.tolist()], object)
        reviewer = np.r_[[None] * lead, self.reviewer]

        def collate(at: np.ndarray) -> Rounds:
            return Rounds(
                inputs[rows[at]], *(column.tolist() for column in (at - lead, human[at], reviewer[at], expert[at]))
            )

        return Loader(collate, np.arange(len(rows)), batch_size)


def draw_stream(
    items: Items,
    rounds: int = 2000,
    seed: int = 0,
    *,
    human: str = "auto",
    alpha: float = 0.5,
    late_alpha: float | None = None,
    among: np.ndarray | None = None,
    examples: bool = True,
    held_out: bool = True,
) -> Stream:
    """Up to `rounds` items, none twice.

    Args:
        human: "real" draws one of each item's recorded decisions, "simulated" errs with probability `alpha` (in the
            second half, `late_alpha`), and "none" gives no decisions. "auto" is real if the data has any.
        among: The positions to draw from. Default: all.
        held_out: Set aside a fifth of the items, or 1,000, to measure the model on.
        examples: Set aside one item of each class, which a fresh model starts from.
    """
    rng, classes = np.random.default_rng(seed), len(items.classes)
    items.require_truth("Mediation")
    has_human = ~np.isnan(items.human_error)
    if human == "auto":
        human = "real" if has_human.any() else "simulated"
    pool = rng.permutation(len(items) if among is None else among)
    pool = pool[items.is_scored[pool]]
    is_held_out = np.arange(len(pool)) < min(MAX_HELD_OUT, len(pool) // 5) * held_out
    if items.groups is not None:
        shuffled = rng.permutation(items.groups.max() + 1)[items.groups[pool]]
        is_held_out = shuffled < np.sort(shuffled)[is_held_out.sum()]
    first = one_per_class(items, pool) if examples else pool[:0]
    is_free = ~np.isin(pool, first)
    rows = pool[is_free & ~is_held_out & (has_human[pool] | (human != "real"))][:rounds]
    if len(rows) < min(rounds, 10) or (held_out and not (is_free & is_held_out).any()):
        lacking = "items with a human decision" if human == "real" else "items"
        raise InputError(f"{items.inputs.path} has too few {lacking} for a stream.")

    expert, reviewer = items.label[rows], np.full(len(rows), None, object)
    if human == "none":
        decision = np.full(len(rows), NO_HUMAN)
    elif human == "simulated":
        error_rate = np.where(np.arange(len(rows)) < len(rows) / 2, alpha, alpha if late_alpha is None else late_alpha)
        decision = (expert + (rng.random(len(rows)) < error_rate) * rng.integers(1, classes, len(rows))) % classes
    else:
        reviews = items.reviews.of_items(rows)
        reviews = reviews.where(reviews.answer != ABSTAINED)
        ends, totals = reviews.weight.cumsum(), reviews.totals(len(rows))
        drawn = np.searchsorted(ends, totals.cumsum() - totals * rng.uniform(1e-6, 1 - 1e-6, len(rows))).clip(
            max=len(ends) - 1
        )
        decision = np.where(totals > 0, reviews.answer[drawn], NO_HUMAN)
        reviewer = np.where(totals > 0, np.array([*reviews.names, None], object)[reviews.reviewer[drawn]], reviewer)
    return Stream(rows, decision, reviewer, expert, first, pool[is_free & is_held_out])


def one_per_class(items: Items, pool: np.ndarray) -> np.ndarray:
    """The first item of each class in `pool`."""
    present, first = np.unique(items.label[pool], return_index=True)
    if len(present) < len(items.classes):
        missing = items.classes[np.setdiff1d(np.arange(len(items.classes)), present)[0]]
        raise InputError(
            f"A fresh mediator starts from one item of each class, and no item is {missing!r}. "
            "If that answer names no class, list it in --data.abstain."
        )
    return pool[first]
