from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import catalog
from datamodules.batches import Loader
from datamodules.errors import InputError
from datamodules.splits import check_trainable, split

ITEMS = catalog.load("demo", size=200)


@given(st.integers(0, 10**6))
def test_a_seed_deals_every_item_once(seed):
    splits = split(ITEMS, seed)
    assert list(map(len, splits)) == [120, 20, 20, 40]
    assert sorted(np.concatenate(splits)) == list(range(200))


@given(st.integers(0, 10**6))
def test_a_group_stays_in_one_split(seed):
    groups = np.random.default_rng(seed).integers(0, 50, 200)
    assert sum(len(set(groups[rows])) for rows in split(replace(ITEMS, groups=groups), seed)) == len(set(groups))


def test_a_split_column_is_kept():
    splits = split(replace(ITEMS, parts=np.repeat(["train", "validation", "test"], [100, 60, 40])), seed=0)
    assert splits.train.tolist() == list(range(100))
    assert sorted([*splits.validation, *splits.calibration]) == list(range(100, 160))
    assert splits.test.tolist() == list(range(160, 200))


def with_labels(labels, **columns):
    return catalog.load(
        pd.DataFrame({"x": np.arange(len(labels)) / 7, "y": labels, "said": labels} | columns),
        label="y",
        human="said",
        **{name: name for name in columns},
    )


def test_a_lone_misspelling_is_named():
    items = with_labels(["spam", "ham"] * 50 + ["spma"])
    with pytest.raises(InputError, match="class 'spma' has a single item. Did you mean 'spam'"):
        check_trainable(items, split(items, 0))


def test_no_seed_loses_a_rare_class_and_each_is_split_evenly():
    items = with_labels(["common"] * 800 + ["fifth"] * 200 + [f"rare {k}" for k in range(30)] * 3)
    for seed in range(30):
        splits = split(items, seed)
        assert np.bincount(items.label[splits.train]).min() >= 2
        assert (items.label[splits.test] == 1).sum() == pytest.approx(42, abs=3)


def test_time_parts_past_from_future():
    days = pd.Series(pd.date_range("2024-01-01", periods=50).repeat(4)).sample(frac=1, random_state=0).to_numpy()
    splits = split(with_labels(["a", "b"] * 100, time=pd.DatetimeIndex(days).strftime("%d.%m.%Y")), 0)
    assert all(days[earlier].max() < days[later].min() for earlier, later in pairwise(splits))
    assert len(splits.test) == 40


@pytest.mark.parametrize("groups", [4, 5, 10])
def test_few_groups_leave_no_split_empty(groups):
    assert all(map(len, split(replace(ITEMS, groups=np.arange(200) % groups), 0)))
    with pytest.raises(InputError, match="split is empty"):
        split(replace(ITEMS, groups=np.arange(200) % 3), 0)


def test_other_names_for_splits():
    frame = pd.DataFrame(
        {"x": np.arange(90) / 7, "y": ["a", "b"] * 45, "use": np.repeat(["Training", "Public", "Private"], 30)}
    )
    with pytest.raises(InputError, match="--data.split_names"):
        catalog.load(frame, label="y", split="use")
    items = catalog.load(frame, label="y", split="use", split_names=["public=validation", "Private=test"])
    assert split(items, 0).test.tolist() == list(range(60, 90))


def test_no_batch_holds_a_single_item():
    assert min(map(len, Loader(list, np.arange(129), 2))) == 2


@given(st.integers(2, 60), st.integers(2, 16), st.integers(1, 4))
def test_processes_share_the_batches_that_one_would_get(rows, batch_size, world_size):
    def batches(*process):
        return list(Loader(np.ndarray.tolist, np.arange(rows), batch_size, *process, shuffle_seed=1))

    shares = zip(*(batches(rank, world_size) for rank in range(world_size)), strict=True)
    assert [[row for share in batch for row in share if row >= 0] for batch in shares] == batches(0, 1)
