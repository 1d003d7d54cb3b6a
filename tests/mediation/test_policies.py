import math
from dataclasses import replace

import pytest

from triage.config import MediationConfig
from triage.mediation.policies import POLICIES, Action, Prices, Situation

ACCEPT, INTERVENE, REQUEST = Action

# Accepting costs 0.7, intervening 0.5 and requesting 0.6. Under the sample they cost 0.2, 0.3 and 0.6.
SITUATION = Situation(
    mean=[0.6, 0.3, 0.1],
    sample=[0.1, 0.8, 0.1],
    information=0.0,
    human=1,
    coins=[0.5, 0.2],
    matched_rate=0.0,
    prices=Prices(0.1, 0.6),
    config=MediationConfig(),
)
LOW_COIN = {"coins": [0.05, 0.2]}


@pytest.mark.parametrize(("classes", "k_req"), [(2, 0.4), (3, 0.6), (4, 0.7), (5, 0.7), (10, 0.8)])
def test_a_request_costs_the_largest_tenth_below_chance(classes, k_req):
    assert Prices.of(MediationConfig(), classes) == (0.1, k_req)


def test_expected_costs():
    assert SITUATION.costs == pytest.approx((0.7, 0.5, 0.6))
    assert Prices.of(MediationConfig(human="none"), 2).costs([0.7, 0.3], None) == pytest.approx((math.inf, 0.3, 0.4))


@pytest.mark.parametrize(
    ("policy", "changes", "action"),
    [
        ("human", {}, ACCEPT),
        ("random", {}, ACCEPT),
        ("random", {"coins": [0.5, 0.7]}, INTERVENE),
        ("random", LOW_COIN, REQUEST),
        ("supervised", {}, INTERVENE),
        ("supervised", {"human": 0}, ACCEPT),
        ("supervised", LOW_COIN, REQUEST),
        ("cost_sensitive", LOW_COIN, INTERVENE),
        ("cost_sensitive", {"mean": [0.45, 0.3, 0.25]}, REQUEST),
        ("thompson", {}, ACCEPT),
        ("full_thompson", {"human": 2}, INTERVENE),
        ("epsilon_greedy", {}, INTERVENE),
        ("epsilon_greedy", LOW_COIN, ACCEPT),
        ("epsilon_request", {}, INTERVENE),
        ("epsilon_request", LOW_COIN, REQUEST),
        ("pessimistic", {}, REQUEST),
        ("bayesian_active", {"information": 0.49 * math.log(3)}, INTERVENE),
        ("bayesian_active", {"information": 0.51 * math.log(3)}, REQUEST),
        ("matched_decay", {"matched_rate": 0.4}, INTERVENE),
        ("matched_decay", {"matched_rate": 0.6}, REQUEST),
        # g(log 3) = 1.815, so the discount passes 1/6 at g = 0.3025, where I = 1.3025 ln 1.3025 − 0.3025 = 0.0417.
        ("umpire", {"information": 0.041}, INTERVENE),
        ("umpire", {"information": 0.043}, REQUEST),
        ("umpire", {"config": MediationConfig(request_floor=0.6)}, REQUEST),
        ("no_request", {"mean": [0.34, 0.33, 0.33]}, INTERVENE),
        ("dynamic_request", {"information": 0.043}, INTERVENE),
        ("dynamic_request", {"information": 0.043, **LOW_COIN}, REQUEST),
    ],
)
def test_each_policy_on_a_case_worked_by_hand(policy, changes, action):
    assert POLICIES[policy].choose(replace(SITUATION, **changes)) == action
