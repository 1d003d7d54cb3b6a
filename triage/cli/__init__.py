"""The `triage` command. Nothing heavy is imported until the options and paths have been checked."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from datamodules.errors import InputError, NumericalError
from triage.cli.parser import COMMANDS, parse


def run_process(argv: Sequence[str] | None = None) -> NoReturn:
    """Run `main` as the entry point of this process, and exit with its status."""
    atexit.register(_skip_final_collection)
    sys.exit(main(argv))


def main(argv: Sequence[str] | None = None) -> int:
    try:
        command, arguments = parse(sys.argv[1:] if argv is None else list(argv))
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        with warnings.catch_warnings(), _seldom_collecting():
            warnings.showwarning = _show_warning
            COMMANDS[command].function(**arguments)
    except (InputError, NumericalError, OSError) as error:
        print(f"triage: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Importing torch and Lightning makes a million objects, which every full collection would walk again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 100, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _skip_final_collection() -> None:
    """Exempt all objects from garbage collection at interpreter shutdown, which takes over a second.

    Triton's nanobind bindings would then report their objects as leaks, so standard error is discarded from here on.
    """
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"triage: note: {message}", file=sys.stderr)
