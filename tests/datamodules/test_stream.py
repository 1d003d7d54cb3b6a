from dataclasses import replace

import numpy as np
import pytest

from datamodules import catalog
from datamodules.stream import draw_stream

ITEMS = catalog.load("gauss_sine")


def test_rounds_examples_and_held_out_items_are_apart():
    stream = draw_stream(ITEMS, 500)
    assert len({*stream.rows, *stream.examples, *stream.held_out}) == 500 + 3 + len(stream.held_out)
    assert ITEMS.label[stream.examples].tolist() == [0, 1, 2]


def test_no_patient_is_both_in_the_stream_and_held_out():
    groups = np.arange(len(ITEMS)) // 5
    stream = draw_stream(replace(ITEMS, groups=groups), 5000)
    assert not set(groups[stream.rows]) & set(groups[stream.held_out])


def test_a_simulated_human_errs_evenly_among_the_other_classes():
    stream = draw_stream(ITEMS, 8000, alpha=0.2, late_alpha=0.6)
    early, late = np.split((stream.human - stream.expert) % 3, 2)
    assert np.bincount(early) / 4000 == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert np.bincount(late) / 4000 == pytest.approx([0.4, 0.3, 0.3], abs=0.02)


@pytest.mark.parametrize("knows_reviewers", [True, False])
def test_a_recorded_human_is_one_vote_at_random(knows_reviewers):
    items = catalog.load("demo")
    stream = draw_stream(
        items
        if knows_reviewers
        else replace(items, reviews=replace(items.reviews, reviewer=items.reviews.item * 0 - 1, names=[])),
        8000,
    )
    assert (items.reviews.votes(len(items), 2)[stream.rows, stream.human] > 0).all()
    assert (stream.human != stream.expert).mean() == pytest.approx(items.human_error.mean(), abs=0.015)
