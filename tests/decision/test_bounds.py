"""Every stated rate, in simulation. Each test allows for its own sampling error at the 99.5% level."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta, binom

from tests.decision.worlds import held_out, world
from triage import InputError, Policy
from triage.decision.bounds import interval, keeps_budget, upper_bound
from triage.decision.held_out import check_size


def assert_rare(failures):
    assert np.sum(failures) <= binom.ppf(0.995, len(failures), 0.05)


@pytest.mark.parametrize(("ones", "items"), [(0, 30), (3, 30), (180, 1000)])
def test_on_zeros_and_ones_the_bound_is_clopper_and_pearsons(ones, items):
    assert upper_bound((np.arange(items) < ones) * 1.0, 1) == pytest.approx(beta.ppf(0.95, ones + 1, items - ones))


@pytest.mark.parametrize("values", [[0, 1, 3], [0, 0.1, 3], [0.5, 1, 2]])
def test_the_bound_holds_for_bounded_counts(values):
    chances, rng = [0.8, 0.15, 0.05], np.random.default_rng(0)
    assert_rare([upper_bound(rng.choice(values, 60, p=chances), 3) < np.dot(values, chances) for _ in range(1000)])


def test_a_rare_kind_of_group_that_was_not_seen_cannot_break_the_budget():
    """One group in twelve is deferred whole, and the others at 0.14: more than 0.2 in all."""
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    draws = (rng.random(600) < np.where(rng.random(30) < 1 / 12, 1, 0.14)[groups] for _ in range(1000))
    assert_rare([keeps_budget(deferred * 1.0, groups, 0.2, 1) for deferred in draws])


@pytest.mark.parametrize(
    ("items", "groups", "spread", "least_used"),
    [(300, None, 0, 0.14), (640, 32, 0.7, 0.05), (640, 32, 0.1, 0.1), (400, 10, 0.7, 0)],
)
def test_the_budget_holds_and_is_used(items, groups, spread, least_used):
    new, rates = world(20_000, 999)[0], []
    for seed in range(60):
        system = held_out(items, seed, (0.02,), groups, spread).calibrate(Policy(0.2))
        rates.append(system.decide(new).defer.mean())
    assert_rare(np.array(rates) > 0.2)
    assert np.mean(rates) >= least_used


def test_with_few_groups_it_says_so():
    assert "Only 10 groups are held out, so nothing is deferred" in held_out(400, 0, groups=10).shortfall(Policy(0.2))


def test_the_budget_holds_with_second_opinions():
    errors = (0.1, 0.2, 0.2, 0.3)
    new = world(5000, 999, errors)
    used = [
        held_out(400, seed, errors).calibrate(Policy(0.6, True, most=3)).evaluate(*new)["reviews_per_item"]
        for seed in range(25)
    ]
    assert_rare(np.array(used) > 0.6)
    assert np.mean(used) > 0.45


def test_a_target_error_holds_and_takes_little_review():
    new = world(40_000, 999, (0.02,))
    figures = [
        held_out(1500, seed, (0.02,)).calibrate(Policy(1), target_error=0.12).evaluate(*new) for seed in range(30)
    ]
    assert_rare([each["system_error"] > 0.12 for each in figures])
    assert np.mean([each["system_error"] for each in figures]) > 0.1
    with pytest.raises(InputError, match="No amount of review keeps the error under 0.01"):
        held_out(1500, 0, (0.02,)).calibrate(Policy(1), target_error=0.01)


@pytest.mark.parametrize("groups", [None, 40])
def test_an_interval_covers_and_is_little_wider_than_a_bootstraps(groups):
    rng, misses, ratios = np.random.default_rng(0), [], []
    group = np.arange(400) % (groups or 400)
    for _ in range(300):
        errors = (rng.random(400) < rng.beta(1, 9, group.max() + 1)[group]) * 1.0
        low, high = interval(errors, errors, 1, group if groups else None)
        means = np.bincount(group, errors) / np.bincount(group)
        ratios.append((high - low) / np.ptp(np.quantile(rng.choice(means, (200, len(means))).mean(1), [0.025, 0.975])))
        misses.append(not low <= 0.1 <= high)
    assert_rare(misses)
    assert np.quantile(ratios, 0.95) < 1.5


def test_a_log_of_only_what_was_deferred_gives_an_interval_and_no_figure():
    system, misses = held_out(2000, 0, (0.2,)).calibrate(Policy(0.4)), []
    truth = system.evaluate(*world(100_000, 999, (0.2,)))["system_error"]
    for seed in range(100):
        predictions, outcomes = world(500, seed, (0.2,))
        was_seen = np.abs(predictions.logits[:, 1]) < 0.5
        figures = system.evaluate(predictions, replace(outcomes, reviews=outcomes.reviews.where(was_seen)))
        unseen = (system.decide(predictions, outcomes.ids).defer & ~was_seen).sum()
        assert (
            np.isnan([figures["system_error"], figures["human_error"]]).all() and figures["deferred_unseen"] == unseen
        )
        assert figures["system_error_high"] - figures["system_error_low"] < unseen / 500 + 0.08
        misses.append(not figures["system_error_low"] <= truth <= figures["system_error_high"])
    assert_rare(misses)


def test_too_few_items_for_the_budget_are_refused():
    check_size(29, Policy(0.1))  # 0.9^29 = 0.047
    with pytest.raises(InputError, match=r"28 items .* from 29"):
        check_size(28, Policy(0.1))
