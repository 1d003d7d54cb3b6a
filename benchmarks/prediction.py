"""From new items to decisions: in files beside a sorted `transformers` loop, and over HTTP."""

import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import triage
from benchmarks import peers
from benchmarks.bench import DEVICE, TABLE_COLUMNS, Bench, Row, command, seconds, versus


def texts(bench: Bench) -> Iterator[Row]:
    runs = {"torch": bench.train("hatespeech", {"data.path": bench.tweets(500), "trainer.max_epochs": 1})[0]}
    if DEVICE.type == "cpu":
        command("triage", "export", runs["torch"], "--int8", "--out", runs.setdefault("int8", bench.new_path()))
    predictors, model = {name: triage.Predictor(run) for name, run in runs.items()}, peers.text_classifier()
    for rows in bench.sizes(200, 8000):
        path, out, repeats = bench.tweets(rows), partial(bench.new_path, ".csv"), 3 if rows == 200 else 1
        peer = command("benchmarks.peers", "predict_texts", path, out())
        for name, run in runs.items():
            yield versus(f"Command, {name}", rows, command("triage", "predict", run, path, "--out", out()), peer)
        peer = seconds(partial(peers.predict_texts, path, out(), model), repeats)
        for name, predictor in predictors.items():
            yield versus(f"Python, {name}", rows, seconds(partial(predictor.predict_file, path, out()), repeats), peer)


def service(bench: Bench) -> Iterator[Row]:
    """A table model under an audit, on loopback. A wait is the client's, so it holds HTTP and the write to disk."""
    run = bench.train("table", TABLE_COLUMNS | {"data.path": bench.table(5000)})[0]
    items = iter(json.loads(pd.read_csv(bench.table(30_000)).to_json(orient="records")))
    with start_service(run, bench.new_path(), "--audit", 0.05) as port:
        for clients, size, requests in [(1, 1, 1000), (8, 1, 200), (1, 100, 200)]:
            work = [[[next(items) for _ in range(size)] for _ in range(requests)] for _ in range(clients)]
            start = time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                waits = np.concatenate(list(pool.map(partial(measure_latencies, port), work)))
            rate = round(len(waits) * size / (time.perf_counter() - start))
            median, slow = 1e3 * np.percentile(waits, [50, 99])
            yield {
                "Clients": clients,
                "Items a request": size,
                "Median, ms": median,
                "99%, ms": slow,
                "Items a second": rate,
            }


@contextmanager
def start_service(run: Path, state: Path, *options: object) -> Iterator[int]:
    """Run `triage serve` in a subprocess on loopback, and yield its port."""
    words = ["triage", "serve", run, "--state", state, "--port", 0, *options]
    with subprocess.Popen([sys.executable, "-m", *map(str, words)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            (port,) = re.findall(r":(\d+)\. ", server.stdout.readline())
            yield int(port)
        finally:
            server.kill()


def measure_latencies(port: int, requests: list[list[Any]]) -> list[float]:
    """Post each list of items to `/decisions` in turn, and return each request's wall time in seconds."""
    waits = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for items in requests:
            body, start = json.dumps({"items": items}).encode(), time.perf_counter()
            connection.request("POST", "/decisions", body, {"Content-Type": "application/json"})
            if "decisions" not in (reply := json.load(connection.getresponse())):
                raise RuntimeError(reply)
            waits.append(time.perf_counter() - start)
    return waits
