"""Commands that have no peer: how they grow with a table, and how soon they answer."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import triage
from benchmarks.bench import Bench, Row, command, seconds
from triage.decision.assignment import assign


def commands(bench: Bench) -> Iterator[Row]:
    """On a file's own probabilities, with three decisions an item by 700 simulated reviewers."""
    for rows in bench.sizes(2000, 50_000):
        yield from _commands(bench, rows)


def _commands(bench: Bench, rows: int) -> Iterator[Row]:
    old, new = (_scored(bench, rows, seed) for seed in (0, 1))
    data = {"data.probabilities": "p_*", "data.label": "truth", "data.human": "answer", "data.reviewer": "who"}
    review: dict[str, Any] = {"review.combine": True, "review.choose": True, "review.most": 3}
    run, trained = bench.train("table", data | review | {"data.path": old})
    options = [word for name, value in data.items() for word in (f"--{name}", value)]
    out = bench.new_path
    jobs = {
        "inspect": (
            ["--config", "table", "--data.path", old, *options],
            lambda: triage.inspect(**data, **{"data.path": old}),
        ),
        "evaluate": ([run, new, "--out", out()], lambda: triage.evaluate(run, new, out())),
        "calibrate": ([run, "--budget", 0.5, "--out", out()], lambda: triage.calibrate(run, out=out(), budget=0.5)),
        "predict": (
            [run, new, "--audit", 0.05, "--out", out(".csv")],
            lambda: triage.predict(run, new, out(".csv"), audit=0.05),
        ),
    }
    in_python = seconds(partial(triage.train, "table", out(), **data | review | {"data.path": old}))
    yield {"Case": "train", "Items": rows, "Command, s": trained, "Python, s": in_python}
    for name, (words, call) in jobs.items():
        yield {
            "Case": name,
            "Items": rows,
            "Command, s": command("triage", name, *words),
            "Python, s": seconds(call),
        }


def assignment(bench: Bench) -> Iterator[Row]:
    """To 50 reviewers, who can take a fifth of the items between them."""
    for items in bench.sizes(10_000, 1_000_000):
        rng = np.random.default_rng(items)
        savings = rng.normal(size=(items, 1)) + rng.normal(0, 0.3, 50) + rng.normal(0, 0.1, (items, 50))
        yield {"Items": items, "Seconds": seconds(partial(assign, savings, np.full(50, items // 250)))}


def startup(bench: Bench) -> Iterator[Row]:
    mistyped = ["train", "--config", "hatespeech", "--data.path", bench.new_path(), "--out", bench.new_path()]
    yield {"Case": "--help", "Seconds": min(command("triage", "--help") for _ in range(5))}
    yield {"Case": "A mistyped path", "Seconds": min(command("triage", *mistyped, status=2) for _ in range(5))}
    yield {"Case": "The demo", "Seconds": bench.train("demo", {})[1]}


def _scored(bench: Bench, items: int, seed: int) -> Any:
    """A row for each decision."""
    rng, item = np.random.default_rng([items, seed]), np.repeat(np.arange(items), 3)
    p = expit(rng.normal(0, 2.5, items))
    truth, who = (rng.random(items) < p)[item], (rng.integers(0, 233, (items, 3)) * 3 + np.arange(3)).ravel()
    answer = truth ^ (rng.random(len(item)) < np.linspace(0.03, 0.35, 700)[who])
    columns = {"id": item, "p_no": 1 - p[item], "p_yes": p[item], "who": who}
    return bench.write(
        pd.DataFrame(columns).assign(truth=np.where(truth, "yes", "no"), answer=np.where(answer, "yes", "no"))
    )
