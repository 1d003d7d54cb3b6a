"""The distribution of text lengths that `triage inspect` shows."""

from dataclasses import replace
from typing import Any

import numpy as np

from datamodules.errors import InputError, first_line
from datamodules.inputs.text import count_characters
from datamodules.items import Items
from triage.config import NGRAMS, ModelConfig
from triage.console import console, print_table

QUANTILES = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}


def measure_text_lengths(items: Items, config: ModelConfig) -> tuple[dict[str, Any], list[str]]:
    """Measure the texts in characters and, with the encoder's tokenizer, in tokens.

    Returns:
        The JSON that `print_text_lengths` takes, and the messages with which `train` would reject a text.
    """
    lengths: dict[str, Any] = {"characters": _compute_quantiles(count_characters(items.inputs, items.schema))}
    if config.encoder == NGRAMS:
        return lengths, []
    from triage.models.encoders.text_loading import load_text_preprocessor

    try:
        preprocessor = load_text_preprocessor(config)
    except Exception as error:  # the data can be inspected on a machine that has no access to the checkpoint
        return lengths | {"tokenizer_error": first_line(error)}, []
    try:
        token_counts = replace(preprocessor, truncate=False).count_tokens(items.inputs, items.schema)
    except InputError as error:
        return lengths, [] if preprocessor.truncate else [str(error)]
    return lengths | {
        "tokens": _compute_quantiles(token_counts),
        "max_tokens": preprocessor.max_tokens,
        "truncate": preprocessor.truncate,
        "long_text_count": int((token_counts > preprocessor.max_tokens).sum()),
    }, []


def print_text_lengths(lengths: dict[str, Any]) -> None:
    """Print the quantiles, and what happens to the texts that exceed the encoder's limit."""
    rows = [(unit, *lengths[unit].values()) for unit in ("characters", "tokens") if unit in lengths]
    print_table("Text lengths", ["", *QUANTILES], rows)
    if "tokenizer_error" in lengths:
        console.print(f"Tokens were not counted, because the tokenizer did not load: {lengths['tokenizer_error']}")
    if lengths.get("long_text_count"):
        treatment = "truncated" if lengths["truncate"] else "encoded in windows"
        console.print(f"Texts over max_tokens={lengths['max_tokens']} are {treatment}: {lengths['long_text_count']:,}.")


def _compute_quantiles(lengths: np.ndarray) -> dict[str, int]:
    return {name: int(np.quantile(lengths, level, method="inverted_cdf")) for name, level in QUANTILES.items()}
