import numpy as np
import pandas as pd
import pytest

import triage
from datamodules.splits import split

ROLES = {"label": "truth", "human": "verdict"}


def claims(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).round(3)
    pays = x.sum(1) + rng.normal(size=rows) > 0
    said = pays ^ (rng.random(rows) < 0.1)
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(truth=np.where(pays, "pay", "refuse"), verdict=np.where(said, "pay", "refuse"))
    )


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.arange(600) + 1000, "serial id"),
        (np.random.default_rng(0).permutation(600), "serial id"),
        ([f"T-{number:04d}" for number in range(600)], "an id"),
        (pd.date_range("2024-01-01", periods=60).repeat(10), "dates"),
        (["13/02/2024", "01/03/2024"] * 300, "dates"),
    ],
)
def test_ids_and_dates_are_no_default_features(values, reason):
    frame = claims().sort_values("truth").assign(ticket=values)
    items = triage.load(frame, **ROLES)
    assert items.schema.columns == ["x0", "x1", "x2"]
    assert reason in items.reading.left_out["ticket"]


LEAKS = {
    "gaps": lambda frame, noise: np.where(frame["truth"] == "pay", 50 + noise, np.nan),
    "most gaps": lambda frame, noise: np.where((frame["truth"] == "pay") & (noise > -0.8), 50 + noise, np.nan),
    "a copy": lambda frame, noise: frame["truth"].map({"pay": "closed", "refuse": "open"}),
    "codes": lambda frame, noise: frame["truth"] + (noise * 3).round().astype(int).astype(str),
    "an amount": lambda frame, noise: (frame["truth"] == "pay") * np.exp(noise),
    "the decision": lambda frame, noise: frame["verdict"].str.upper(),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_default_feature_that_tells_stops_training_until_it_is_listed(leak):
    frame = claims()
    frame["outcome"] = LEAKS[leak](frame, np.random.default_rng(1).normal(size=600))
    with pytest.raises(triage.InputError, match=r"column 'outcome': its .* give away .*--data.ignore"):
        triage.TriageDataModule(triage.load(frame, **ROLES))
    assert triage.TriageDataModule(triage.load(frame, **ROLES, ignore="outcome")).inputs.width == 3
    assert not triage.load(frame, **ROLES, features=["x0", "outcome"]).reading.problems


@pytest.mark.parametrize("seed", range(5))
def test_a_strong_feature_and_random_gaps_are_no_leak(seed):
    frame, rng = claims(seed=seed), np.random.default_rng(seed)
    frame["strong"] = np.where(rng.random(600) < 0.3, np.nan, (frame["truth"] == "pay") + rng.normal(0, 0.35, 600))
    assert not triage.load(frame, **ROLES).reading.problems


def test_rows_with_the_same_input_are_one_item():
    items = triage.load(pd.concat([claims(200)] * 3), **ROLES)
    assert (len(items), len(items.reviews)) == (200, 600)


@pytest.mark.parametrize("differs", [{"id": np.arange(400)}, {"truth": np.repeat(["pay", "refuse"], 200)}])
def test_with_other_ids_or_truths_they_stay_in_one_split(differs):
    items = triage.load(pd.concat([claims(200)] * 2).assign(**differs), **ROLES)
    assert len(items) == 400
    assert all(set(rows[rows >= 200] - 200) == set(rows[rows < 200]) for rows in split(items, 0))


def test_rows_that_are_equal_by_chance_are_no_repeats():
    frame = claims(3000)
    coarse = frame.assign(
        x0=frame["x0"].round(), x1=frame["x1"].round(), x2=frame["x2"].round(), twin=frame["x0"].round()
    )
    assert len(triage.load(coarse, **ROLES)) == len(triage.load(frame.drop(columns=["x1", "x2"]), **ROLES)) == 3000
