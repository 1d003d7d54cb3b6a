"""Refund claims with simulated reviewers, for the other examples."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

ERRORS = {"reviewer_a": 0.03, "reviewer_b": 0.08, "reviewer_c": 0.25}
FEATURES = ["amount", "age", "channel"]
COLUMNS = {"label": "truth", "human": "reviewer_*"}


def claims(count: int, seed: int = 0) -> pd.DataFrame:
    """With what was known of each, an earlier model's probabilities, the truth and each reviewer's answer."""
    rng = np.random.default_rng(seed)
    amount, age = rng.gamma(2, 40, count).round(2), rng.integers(0, 90, count)
    doubt = amount / 40 + age / 30 - 3.5
    is_valid = doubt + rng.normal(0, 0.6, count) < 0
    frame = pd.DataFrame({"id": [f"{seed}-{row}" for row in range(count)], "amount": amount, "age": age})
    frame["channel"] = rng.choice(["web", "shop", "phone"], count)
    frame["p_pay"] = 1 / (1 + np.exp(5 * doubt))
    frame["p_refuse"] = 1 - frame["p_pay"]
    for column, error in {"truth": 0, **ERRORS}.items():
        frame[column] = np.where(is_valid ^ (rng.random(count) < error), "pay", "refuse")
    return frame


def new_folder(name: str) -> Path:
    """A finished run is never overwritten, so each try gets its own."""
    Path("runs").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir="runs"))
