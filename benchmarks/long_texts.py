"""Training and prediction on texts that exceed the encoder's limit, beside a peer that also reads every token."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import triage
from benchmarks import peers
from benchmarks.bench import Bench, Row, command, seconds, versus
from benchmarks.prediction import measure_latencies, start_service

MEDIAN_TWEETS_PER_DOCUMENT = 25


def time_long_texts(bench: Bench) -> Iterator[Row]:
    """Both sides fine-tune every block of MiniLM with dropout for one epoch, and predict in float32."""
    path = write_documents(bench, 200)
    settings = {"data.path": path, "trainer.max_epochs": 1, "model.frozen_layers": 0, "model.encoder_dropout": True}
    trained_run, training_time = bench.train("hatespeech", settings)
    yield versus("Training, command", 200, training_time, command("benchmarks.peers", "train_documents", path))

    predictor, model = triage.Predictor(trained_run), peers.document_classifier()
    for row_count in bench.sizes(20, 200):
        path, out = write_documents(bench, row_count), partial(bench.new_path, ".csv")
        ours = command("triage", "predict", trained_run, path, "--out", out())
        yield versus(
            "Prediction, command", row_count, ours, command("benchmarks.peers", "predict_documents", path, out())
        )
        peer = seconds(partial(peers.predict_documents, path, out(), model))
        yield versus("Prediction, Python", row_count, seconds(partial(predictor.predict_file, path, out())), peer)
        items = json.loads(pd.read_csv(path).reset_index(names="id").to_json(orient="records"))
        with start_service(trained_run, bench.new_path()) as port:
            yield versus("Prediction, HTTP", row_count, measure_latencies(port, [items])[0], peer)


def write_documents(bench: Bench, row_count: int) -> Path:
    """Write documents that each join a log-normal number of tweets, and have the votes of their first tweet."""
    tweets, rng = pd.read_csv(bench.tweets(20_000)), np.random.default_rng(row_count)
    tweet_counts = np.ceil(rng.lognormal(np.log(MEDIAN_TWEETS_PER_DOCUMENT), 1, row_count)).astype(int)
    documents = tweets.sample(row_count, random_state=row_count)
    documents["tweet"] = [
        " ".join([first, *rng.choice(tweets["tweet"], count - 1)])
        for first, count in zip(documents["tweet"], tweet_counts, strict=True)
    ]
    return bench.write(documents)
