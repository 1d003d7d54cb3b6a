"""Whole training runs, beside the peers."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

import triage
from benchmarks import peers
from benchmarks.bench import DEVICE, TABLE_COLUMNS, Bench, Row, command, seconds, versus
from datamodules.files.storage import cache_folder
from datamodules.module import grown_batch
from triage.config import TrainConfig
from triage.settings import resolve

IMAGE_EPOCHS = 3


def texts(bench: Bench) -> Iterator[Row]:
    """One epoch, at the batch size that the preset takes."""
    for rows in bench.sizes(300, 3000):
        path, batch_size = bench.tweets(rows), 32
        if DEVICE.type == "cuda":
            batch_size = grown_batch(batch_size, 256, round(0.6 * rows))
        settings = {"data.path": path, "trainer.max_epochs": 1}
        yield from _beside(bench, rows, "hatespeech", settings, peers.train_texts, path, 1, batch_size)


def ngrams(bench: Bench) -> Iterator[Row]:
    for rows in bench.sizes(2000, 24_783):
        settings = {"data.path": (path := bench.tweets(rows)), "model.encoder": "ngrams"}
        yield from _beside(bench, rows, "hatespeech", settings, peers.train_ngrams, path)


def images(bench: Bench) -> Iterator[Row]:
    if (folder := bench.source("galaxy_zoo")) is None:
        return
    model, votes = resolve(TrainConfig, "galaxy_zoo").model, pd.read_csv(folder / "training_solutions_rev1.csv")
    for rows in bench.sizes(200, 1000):
        sample = votes.sample(min(rows, len(votes)), random_state=rows)
        files = [folder.absolute() / "images_training_rev1" / f"{galaxy}.jpg" for galaxy in sample["GalaxyID"]]
        path = bench.write(
            pd.DataFrame({"file": files, "early_type": sample["Class1.1"], "spiral": sample["Class1.2"]})
        )
        settings = {"data.name": "table", "data.path": path, "data.image": "file", "trainer.max_epochs": IMAGE_EPOCHS}
        settings["data.votes"] = ["early_type", "spiral"]
        job = (path, model.image_size, model.crop, IMAGE_EPOCHS)
        yield from _beside(bench, len(sample), "galaxy_zoo", settings, peers.train_images, *job)


def tables(bench: Bench) -> Iterator[Row]:
    for rows in bench.sizes(2000, 1_000_000):
        settings = TABLE_COLUMNS | {"data.path": (path := bench.table(rows))}
        yield from _beside(bench, rows, "table", settings, peers.train_table, path)


def _beside(
    bench: Bench, rows: int, preset: str, settings: dict[str, Any], peer: Callable[..., None], *job: Any
) -> Iterator[Row]:
    """A short job counts the least of three turns: the machine's speed wanders, and the first call imports."""
    run, ours = bench.train(preset, settings)
    error, repeats = json.loads((run / "metrics.json").read_text())["test"]["system_error"], 3 if ours < 20 else 1
    theirs = command("benchmarks.peers", peer.__name__, *job)

    def forget() -> None:
        shutil.rmtree(cache_folder() / "images", ignore_errors=True)

    for _ in range(repeats - 1):
        forget()
        ours, theirs = (
            min(ours, bench.train(preset, settings)[1]),
            min(theirs, command("benchmarks.peers", peer.__name__, *job)),
        )
    yield versus("Command", rows, ours, theirs) | {"System error": error}

    def train() -> None:
        forget()
        triage.train(preset, bench.new_path(), **settings)

    yield versus("Python", rows, seconds(train, repeats), seconds(partial(peer, *job), repeats))
