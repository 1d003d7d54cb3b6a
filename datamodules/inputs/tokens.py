"""Tokenised texts, and their layout in batches with almost no padding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MIN_PACKED_WINDOWS = 3


class TokenBatch(NamedTuple):
    """n texts laid out in R rows of L tokens.

    A text consists of one window or of several windows of equal length. With packing, a row holds several windows,
    but never two of one text: each of those is longer than half of the encoder's limit.
    """

    ids: Tensor
    """(R, L)"""
    type_ids: Tensor
    """(R, L) which text of a pair the token belongs to."""
    positions: Tensor
    """(R, L) counted from the start of the token's window."""
    item: Tensor
    """(R, L) which of the n texts the token belongs to; n for padding."""
    lengths: Tensor
    """(n,) the length of each text's windows."""

    def split_rows(self, max_token_count: int, allows_padding: bool) -> Iterator["TokenBatch"]:
        """Yield sub-batches of rows of similar length, each trimmed to its longest row. This synchronises the device.

        Args:
            max_token_count: The largest R * L of a sub-batch with more than one row.
            allows_padding: If false, all rows of a sub-batch have the same length.
        """
        row_lengths = (self.item < len(self.lengths)).sum(1).cpu().numpy()
        remaining = np.argsort(-row_lengths, kind="stable")[: max(np.count_nonzero(row_lengths), 1)]
        while len(remaining):
            width = max(int(row_lengths[remaining[0]]), 1)
            rows = remaining[: max(max_token_count // width, 1)]
            if not allows_padding:
                rows = rows[row_lengths[rows] == row_lengths[rows[0]]]
            remaining, row_indices = remaining[len(rows) :], torch.from_numpy(rows).to(self.ids.device)
            ids, type_ids, positions, item = (grid[row_indices, :width] for grid in self[:4])
            yield TokenBatch(ids, type_ids, positions, item, self.lengths)

    def texts(self) -> list[tuple[Tensor, Tensor]]:
        """Return each text's ids and type ids, of shape (length,) or, with several windows, (windows, length)."""
        texts = []
        for index, length in enumerate(self.lengths.tolist()):
            ids, type_ids = self.ids[self.item == index], self.type_ids[self.item == index]
            texts.append((ids, type_ids) if len(ids) == length else (ids.view(-1, length), type_ids.view(-1, length)))
        return texts

    @staticmethod
    def of_texts(texts: list[tuple[Tensor, Tensor]]) -> "TokenBatch":
        """The inverse of `texts`, with one window to a row."""
        window_counts, lengths = np.array([torch.atleast_2d(ids).shape for ids, _ in texts]).T
        ids, type_ids = (torch.cat([part.flatten() for part in column]).numpy() for column in zip(*texts, strict=True))
        return Tokens(ids, type_ids, lengths, False, window_counts)[np.arange(len(texts))]


class Tokens:
    """The tokens of N texts, concatenated window by window.

    Args:
        ids: (total,) token ids.
        type_ids: (total,) which text of a pair each token belongs to.
        lengths: (N,) the length of each text's windows.
        pack: Whether a row of a batch may hold several windows.
        window_counts: (N,) the number of windows of each text. Default: one.
    """

    def __init__(
        self,
        ids: np.ndarray,
        type_ids: np.ndarray,
        lengths: np.ndarray,
        pack: bool,
        window_counts: np.ndarray | None = None,
    ) -> None:
        self.ids, self.type_ids, self.lengths, self.pack = ids, type_ids, lengths, pack
        self.window_counts = np.ones_like(lengths) if window_counts is None else window_counts
        self.token_counts = lengths * self.window_counts
        self.starts = _compute_starts(self.token_counts)
        self.usual_length = int(np.quantile(lengths, 0.99))
        self.max_width = max(int(lengths.max()), 1)  # a wider grid could outrun the encoder's positions

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: np.ndarray) -> TokenBatch:
        lengths, token_counts = self.lengths[rows], self.token_counts[rows]
        window_lengths = np.repeat(lengths, self.window_counts[rows])
        window_offsets, shape = self._compute_layout(window_lengths)
        item = np.repeat(np.arange(len(rows)), token_counts)
        window = np.repeat(np.arange(len(window_lengths)), window_lengths)
        position = np.arange(len(item)) - _compute_starts(window_lengths)[window]
        source = np.arange(len(item)) + (self.starts[rows] - _compute_starts(token_counts))[item]
        destination = window_offsets[window] + position

        def build_grid(values: np.ndarray, padding: int = 0) -> Tensor:
            grid = np.full(shape, padding, np.int64)
            grid.flat[destination] = values
            return torch.from_numpy(grid)

        return TokenBatch(
            build_grid(self.ids[source]),
            build_grid(self.type_ids[source]),
            build_grid(position),
            build_grid(item, padding=len(rows)),
            torch.from_numpy(lengths),
        )

    def _compute_layout(self, lengths: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """Return the offset of each window in the flattened grid, and that grid's shape.

        Shapes are rounded up to a few, because a GPU plans its kernels anew for each.
        """
        longest = max(int(lengths.max()), 1)
        if not self.pack or len(lengths) < MIN_PACKED_WINDOWS:
            width = min(_round_up(-(-longest // 8), bits=3) * 8, self.max_width)
            return np.arange(len(lengths)) * width, (len(lengths), width)
        width = min(_round_up(max(longest, self.usual_length), bits=0), self.max_width)
        offsets = _pack_windows(lengths, width)
        return offsets, (_round_up(int(offsets.max()) // width + 1, bits=4), width)


def _compute_starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def _round_up(number: int, bits: int) -> int:
    """To the next number with so many significant bits; with 0, to a power of two."""
    step = 1 << max((number - 1).bit_length() - bits, 0)
    return -(-number // step) * step


def _pack_windows(lengths: np.ndarray, width: int) -> np.ndarray:
    """Return each window's offset in a flattened grid of `width` columns, by first-fit decreasing."""
    used = np.zeros(len(lengths), np.int64)
    offsets = np.empty_like(used)
    for window in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used + lengths[window] <= width)
        offsets[window] = row * width + used[row]
        used[row] += lengths[window]
    return offsets
