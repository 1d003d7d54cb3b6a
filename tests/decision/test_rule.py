from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from triage.decision.rule import allowance, defer


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=8), st.integers(0, 100))
def test_the_rule_equals_brute_force(gains, percent):
    limit = percent * len(gains) // 100
    choices = (choice for size in range(limit + 1) for choice in combinations(range(len(gains)), size))
    best = max(choices, key=lambda choice: sum(gains[item] for item in choice))  # the smallest and earliest of equals
    deferred = defer(torch.tensor(gains).float(), limit=allowance(percent / 100, len(gains)))
    assert defer(np.array(gains, float), limit=limit).tolist() == deferred.tolist()
    assert deferred.nonzero().flatten().tolist() == list(best)


def test_without_a_limit_each_item_is_decided_alone():
    assert defer(torch.tensor([0.2, 0.5, 0.9]), threshold=0.5).tolist() == [False, False, True]


@pytest.mark.parametrize(("budget", "items", "allowed"), [(0.29, 100, 29), (0, 7, 0), (1, 7, 7), (0.2, 4, 0)])
def test_the_allowance_rounds_down_exactly(budget, items, allowed):
    assert allowance(budget, items) == allowance(budget, torch.tensor(items)) == allowed
