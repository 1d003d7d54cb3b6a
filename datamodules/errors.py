"""Whose fault a failure is, and how to say so in one line."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""


class NumericalError(RuntimeError):
    """A computation gave no usable number, although its input passed every check."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    if near := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Choose from: {some_of(list(by_folded.values()))}."


def some_of(names: list[str], most: int = 30) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """Of a library's message, which may run to a page."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
