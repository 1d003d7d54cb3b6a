"""Split a token sequence that exceeds an encoder's limit into windows."""

import math
from collections.abc import Sequence

import numpy as np

from datamodules.errors import InputError


def compute_window_indices(sequence_ids: Sequence[int | None], max_tokens: int, prompt_length: int = 0) -> np.ndarray:
    """Cover a sequence with the fewest windows of equal length, which overlap by at most one token.

    Every window repeats the special tokens and the prompt. Of a pair, it also repeats the shorter text if that takes
    at most half of the remaining capacity. Otherwise it holds the same fraction of both texts.

    Args:
        sequence_ids: For each token, 0 or 1 for the text of the pair that it belongs to, or None for a special token.
        max_tokens: The largest length of a window.
        prompt_length: The number of leading tokens of the first text that are the prompt.

    Returns:
        (windows, window length) indices into the sequence, ascending within each window.

    Raises:
        InputError: If the special tokens and the prompt take more than half of `max_tokens`.
    """
    text_indices = np.array(sequence_ids, float)  # None becomes NaN
    first, second = np.flatnonzero(text_indices == 0)[prompt_length:], np.flatnonzero(text_indices == 1)
    capacity = max_tokens - (len(text_indices) - len(first) - len(second))
    if 2 * capacity < max_tokens:
        raise InputError(
            f"The prompt and the special tokens take {max_tokens - capacity} of max_tokens={max_tokens}, and a text "
            "can be split into windows only if they take at most half. Shorten --model.prompt, or pass "
            "--model.truncate."
        )
    split_texts = sorted([first, second], key=len)
    if len(split_texts[0]) <= capacity // 2:
        capacity -= len(split_texts.pop(0))
    relative_positions = np.concatenate([(np.arange(len(text)) + 0.5) / len(text) for text in split_texts])
    split_tokens = np.concatenate(split_texts)[np.argsort(relative_positions, kind="stable")]
    repeated_tokens = np.delete(np.arange(len(text_indices)), split_tokens)

    window_count = math.ceil(len(split_tokens) / capacity)
    slice_length = math.ceil(len(split_tokens) / window_count)
    starts = np.arange(window_count) * len(split_tokens) // window_count
    slices = split_tokens[starts[:, None] + np.arange(slice_length)]
    return np.sort(np.c_[np.tile(repeated_tokens, (window_count, 1)), slices])
