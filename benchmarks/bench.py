"""What every benchmark needs: inputs, clocks and a table."""

import io
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import triage

Row = dict[str, Any]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Bench:
    scratch: Path
    data: Path | None
    scale: float

    def sizes(self, small: int, large: int) -> list[int]:
        return sorted({small, max(small, round(large * self.scale))})

    def source(self, name: str) -> Path | None:
        return self.data / name if self.data and (self.data / name).is_dir() else None

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"{uuid.uuid4().hex}{suffix}"

    def write(self, frame: pd.DataFrame) -> Path:
        frame.to_csv(path := self.new_path(".csv"), index=False)
        return path

    def tweets(self, rows: int) -> Path:
        """A random sample of Hatespeech, which both its preset and the peers read."""
        items = triage.load("hatespeech", path=self.source("hatespeech"))
        votes = np.zeros((len(items), len(items.classes)))
        votes[items.reviews.item, items.reviews.answer] = items.reviews.weight
        frame = pd.DataFrame(votes, columns=items.classes).assign(label=items.label)
        frame["tweet"] = items.inputs.text("tweet").to_numpy()
        return self.write(frame.sample(min(rows, len(frame)), random_state=rows))

    def table(self, rows: int) -> Path:
        """Ten numeric features with gaps, two categorical ones and three simulated reviewers."""
        rng = np.random.default_rng(rows)
        values = rng.normal(size=(rows, 10)).round(3)
        truth = values[:, 0] * values[:, 1] + values[:, 2] + rng.normal(0, 0.5, rows) > 0
        frame = pd.DataFrame(np.where(rng.random(values.shape) < 0.02, np.nan, values)).add_prefix("feature_")
        for name in ("colour", "shape"):
            frame[f"feature_{name}"] = rng.choice(list("abcdefgh"), rows)
        for column, error in {"truth": 0, "reviewer_a": 0.05, "reviewer_b": 0.1, "reviewer_c": 0.2}.items():
            frame[column] = np.where(truth ^ (rng.random(rows) < error), "yes", "no")
        return self.write(frame.reset_index(names="id"))

    def train(self, preset: str, settings: dict[str, Any]) -> tuple[Path, float]:
        """The run, and the command's time."""
        words: list[object] = []
        for name, value in settings.items():
            words += [f"--{name}", *(value if isinstance(value, list) else [value])]
        return (out := self.new_path()), command("triage", "train", "--config", preset, *words, "--out", out)


TABLE_COLUMNS = {"data.label": "truth", "data.human": "reviewer_*"}


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of `repeats` timings: processor time or, with a GPU, time on the clock."""
    clock = time.perf_counter if DEVICE.type == "cuda" else time.process_time

    def once() -> float:
        start = clock()
        with redirect_stdout(io.StringIO()):
            work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return clock() - start

    return min(once() for _ in range(repeats))


def command(module: str, *arguments: object, status: int = 0) -> float:
    """The time, as `seconds` takes it, of `python -m module arguments`, start-up included."""
    start = time.perf_counter()
    words = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        errors = process.stderr.read()
        _, outcome, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(outcome) != status:
        raise RuntimeError(f"{' '.join(words)} failed:\n{errors}")
    return time.perf_counter() - start if DEVICE.type == "cuda" else usage.ru_utime + usage.ru_stime


def versus(case: str, size: int, ours: float, peer: float) -> Row:
    return {"Case": case, "Size": size, "Ours, s": ours, "Peer, s": peer, "Speed-up": peer / ours}


def hardware() -> str:
    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "No GPU"
    return f"{card}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}"


def markdown(title: str, rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([cell(row.get(name, "")) for name in columns] for row in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
