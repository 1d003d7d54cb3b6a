"""Which items train the model, which fit the router and its threshold, and which test the result."""

from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from datamodules import limits
from datamodules.errors import InputError
from datamodules.files.table import Table, fold
from datamodules.items import Items
from datamodules.labels import label_key

_PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "calibration": "calibration",
}
SHARES = {"train": 0.6, "validation": 0.1, "calibration": 0.1, "test": 0.2}
FEW_GROUPS, SHARES_OF_FEW_GROUPS = 200, {"train": 0.48, "validation": 0.16, "calibration": 0.16, "test": 0.2}
"""The budget's bound counts groups, so with few of them more are held out."""
MOST_HELD_OUT, MOST_OF_A_LOG = 0.8, 0.4
"""Of the items that can be scored, where there are others to train on. Only a log's audit shows sure mistakes."""


class Splits(NamedTuple):
    """Sorted positions."""

    train: np.ndarray
    validation: np.ndarray
    calibration: np.ndarray
    test: np.ndarray

    @property
    def held_out(self) -> np.ndarray:
        return np.sort(np.r_[self.validation, self.calibration])


def read_parts(table: Table, column: str, other_names: list[str]) -> np.ndarray:
    names = dict(_PART_NAMES)
    for entry in other_names:
        name, _, part = entry.rpartition("=")
        if not name or fold(part) not in _PART_NAMES:
            raise InputError(f"--data.split_names takes pairs such as PublicTest=validation, not {entry!r}.")
        names[label_key(name)] = _PART_NAMES[fold(part)]
    parts = table.text(column).map(label_key).map(names)
    problem = "is not one of train, validation, calibration and test. Say which it is: --data.split_names NAME=test."
    table.reject(parts.isna(), column, problem)
    return parts.to_numpy(object)


def split(items: Items, seed: int) -> Splits:
    """By time, or else by seed and evenly in each class. Parts that the file assigns are kept, and the rest drawn."""
    if len(items) < limits.MIN_ITEMS:
        raise InputError(
            f"{items.inputs.path} has {len(items)} labelled items; at least {limits.MIN_ITEMS} are needed."
        )
    rng, unit = np.random.default_rng(seed), _inseparable(items)
    given = np.full(len(items), "train", object) if items.parts is None else items.parts
    if items.groups is not None and (pd.Series(given).groupby(items.groups).nunique() > 1).any():
        raise InputError("--data.split puts items of one --data.group into different splits.")
    parts = {name: np.flatnonzero(given == name) for name in SHARES}
    draw = _draw if items.reading.rules > 1 else _draw_unstratified
    if len(parts["validation"]) and not len(parts["calibration"]):
        parts |= draw(items, parts["validation"], unit, ["validation", "calibration"], rng)
    missing = [name for name, rows in parts.items() if name != "train" and not len(rows)]
    if missing and len(parts["train"]):
        parts |= draw(items, parts["train"], unit, ["train", *missing], rng)
    if items.reading.rules > 1:
        parts = _without_what_flatters(items, parts)
    if empty := [name for name, rows in parts.items() if not len(rows)]:
        raise InputError(f"The {empty[0]} split is empty: there are too few items, groups or times for it.")
    return Splits(**parts)


def _inseparable(items: Items) -> np.ndarray:
    """(N,) equal for items that share a group or an input, even by way of others."""
    links = [codes for codes in (items.groups, items.repeats) if codes is not None]
    if len(links) < 2 or items.reading.rules == 1:
        return links[0] if links and (items.groups is not None or items.reading.rules > 1) else np.arange(len(items))
    from scipy.sparse.csgraph import connected_components

    groups, repeats = links[0], links[1] + links[0].max() + 1
    graph = coo_array((np.ones(len(items)), (groups, repeats)), (repeats.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][groups]


def _draw(
    items: Items, rows: np.ndarray, unit: np.ndarray, names: list[str], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Line the units up, and cut the line into the named parts. Only items that can be scored take up room."""
    unit = pd.factorize(unit[rows])[0]
    if items.times is not None:  # a group counts from its latest item, so that training never sees the future
        unit = pd.factorize(pd.Series(items.times[rows]).groupby(unit).transform("max"), sort=True)[0]
        place = np.arange(unit.max() + 1)
    else:
        place = _even_in_each_class(items, rows, unit, rng)
    sizes = np.bincount(unit, items.is_scored[rows])
    if items.times is None:
        place = np.where(sizes > 0, place, -np.inf)
    order = np.argsort(place, kind="stable")
    has_few_groups = items.groups is not None and len(np.unique(items.groups)) < FEW_GROUPS
    shares = np.array([(SHARES_OF_FEW_GROUPS if has_few_groups else SHARES)[name] for name in names])
    wanted = shares[1:] / shares.sum() * len(rows)
    most = MOST_HELD_OUT if items.weights is None else MOST_OF_A_LOG
    wanted *= min(1, max(most, 1 - shares[0] / shares.sum()) * sizes.sum() / wanted.sum())
    cuts = np.searchsorted(sizes[order].cumsum() - sizes[order] / 2, sizes.sum() - wanted[::-1].cumsum()[::-1])
    steps = np.arange(1, len(names))
    cuts = np.maximum.accumulate((cuts - steps).clip(0, max(len(sizes) - len(names), 0))) + steps  # a unit for each
    part = np.searchsorted(cuts, order.argsort(), "right")[unit]
    return {name: rows[part == index] for index, name in enumerate(names)}


def _even_in_each_class(items: Items, rows: np.ndarray, unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A place from 0 to 1 for each unit, in the class of its rarest item. Each class has two at the very front."""
    rarity = items.class_ranks[items.label[rows]] if items.classes else np.zeros(len(rows), np.int64)
    stratum = np.zeros(unit.max() + 1, np.int64)
    np.maximum.at(stratum, unit, rarity)
    order = rng.permutation(len(stratum))
    rank = np.empty_like(stratum)
    rank[order] = pd.Series(stratum[order]).groupby(stratum[order]).cumcount()
    counts = np.bincount(stratum)
    place = (rank + rng.random(len(counts))[stratum]) / counts[stratum]
    return np.where(rank < 2, rank - 2 + place, place)


def _draw_unstratified(
    items: Items, rows: np.ndarray, unit: np.ndarray, names: list[str], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The split that checkpoints of format 1 were trained on."""
    _, group, sizes = np.unique(unit[rows], return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    middle = np.empty(len(sizes))
    middle[order] = np.cumsum(sizes[order]) - sizes[order] / 2
    shares = np.cumsum([round(10 * SHARES[name]) for name in names])
    part = np.searchsorted(shares * len(rows) / shares[-1], middle[group])
    return {name: rows[part == index] for index, name in enumerate(names)}


def _without_what_flatters(items: Items, parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Unchecked items are scored nowhere. Where the file's own split parts two repeats, the later split keeps it."""
    parts = {name: rows if name == "train" else rows[items.is_scored[rows]] for name, rows in parts.items()}
    if items.parts is not None and items.repeats is not None:
        later = np.zeros(0, np.int64)
        for name in reversed(SHARES):
            parts[name] = parts[name][~np.isin(items.repeats[parts[name]], later)]
            later = np.r_[later, items.repeats[parts[name]]]
    return parts


def trainable_split(items: Items, seed: int) -> Splits:
    if items.reading.problems:
        raise InputError(items.reading.problems[0])
    check_trainable(items, splits := split(items, seed))
    return splits


def check_trainable(items: Items, splits: Splits) -> None:
    """Refuse labels that are evidently no classes, and data that says nothing of the human."""
    if items.classes:
        _check_lone_classes(items)
    for name, rows in {"held-out": splits.held_out, "test": splits.test}.items():
        if np.isnan(items.human_error[rows]).all():
            raise InputError(
                f"No item of the {name} split has a human decision to score. "
                "Pass --data.human, --data.votes or --data.annotations, with decisions in every split."
            )


def _check_lone_classes(items: Items) -> None:
    counts = np.bincount(items.label, minlength=len(items.classes))
    if (counts == 1).sum() > len(items) / 4:
        raise InputError(
            f"{items.inputs.path}: most labels occur once. If they are quantities, pass --data.task regression."
        )
    common = [name for name, count in zip(items.classes, counts, strict=True) if count >= 20]
    for k in np.flatnonzero(counts == 1):
        name = items.classes[k]
        if not any(map(str.isdigit, name)) and (near := get_close_matches(name, common, 1, cutoff=0.75)):
            row = items.inputs.frame.index[items.label == k][0]
            raise InputError(
                f"{items.inputs.path}, row {row}: class {name!r} has a single item. Did you mean {near[0]!r}? "
                "Mend its spelling, or add an item."
            )
