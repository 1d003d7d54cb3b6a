"""Data sets drawn from a formula, with simulated humans. The items are fixed; a run's seed picks the splits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from datamodules.config import DataConfig
from datamodules.files.table import Table
from datamodules.items import Items
from datamodules.reviews import ANONYMOUS
from datamodules.tabular import read_source, to_items


def demo(config: DataConfig) -> Items:
    """Points that a line separates, except in a strip with the opposite rule, where the human is reliable."""
    rng = np.random.default_rng(0)
    x1, x2 = rng.uniform(-1, 1, (2, config.size or 10_000))
    in_strip = x1 > 0.5
    is_red = np.where(in_strip, x2 < 0, x2 > 0.6 * x1) ^ (rng.random(len(x1)) < 0.01)
    columns = {"x1": x1, "x2": x2, "colour": np.where(is_red, "red", "blue")}
    for reviewer in "abc":
        errs = rng.random(len(x1)) < np.where(in_strip, 0.04, 0.3)
        columns[f"simulated_{reviewer}"] = np.where(is_red ^ errs, "red", "blue")
    return _items("demo", columns, config.with_defaults(label="colour", human=["simulated_*"]))


def synthetic(config: DataConfig) -> Items:
    """The regression task of Okati et al.: two sigmoids take turns, and the human is best on the steep one."""
    x = np.random.default_rng(0).uniform(-3, 3, config.size or 10_000)
    interval = np.digitize(x, [-1.5, 0, 1.5])
    y = expit(np.where(interval % 2, 5 * x, x))
    deviation = np.array([0.08, 0.02, 0.12, 0.02])[interval]
    # Two estimates, one deviation to each side, have exactly the expected loss of the noisy human.
    columns = {"x": x, "y": y, "high": y + deviation, "low": y - deviation}
    items = _items("synthetic", columns, config.with_defaults(label="y", human=["high", "low"], task="regression"))
    return replace(items, reviews=replace(items.reviews, reviewer=np.full(len(items.reviews), ANONYMOUS), names=[]))


def gauss_sine(config: DataConfig) -> Items:
    """Three classes from rounding a sine of Gaussian inputs (Jarrett et al.; the formula is a reconstruction)."""
    x1, x2, noise = np.random.default_rng(0).standard_normal((3, config.size or 10_000))
    y = np.round(1 + np.sin(0.15 * np.pi * (x1 + x2)) + config.noise * noise).clip(0, 2).astype(int)
    return _items("gauss_sine", {"x1": x1, "x2": x2, "y": y}, config.with_defaults(label="y"))


def _items(name: str, columns: dict[str, np.ndarray], config: DataConfig) -> Items:
    """A `path` holds other items with the same columns."""
    return to_items(Table(pd.DataFrame(columns), Path(name)) if config.path is None else read_source(config), config)
