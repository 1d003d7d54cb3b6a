import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, linear_sum_assignment

from datamodules.reviews import Reviews
from tests.decision.worlds import held_out, world
from triage import Costs, Policy
from triage.decision.assignment import assign
from triage.decision.held_out import HeldOut
from triage.decision.policy import Team
from triage.decision.predictions import Predictions
from triage.decision.recalibration import Recalibration
from triage.decision.router import ClassRouter
from triage.decision.storage import from_plain, to_plain
from triage.estimation import SoftmaxRegression, Term, fit_log_mean
from triage.reviewers.model import Evidence, ReviewerModel

ERRORS = Costs.of_errors(2)
TEAM = (0.05, 0.15, 0.15, 0.4, 0.4)


def on_paper(p, said=(), costs=ERRORS, **policy):
    """A model that gives class 1 the probability `p`, and people who are right 80% of the time."""
    router = ClassRouter(Recalibration(), ReviewerModel.of_accuracy(2, 0.8))
    answers = Reviews.of([0] * len(said), np.array(said, int))
    found = router.assess(Predictions.from_probabilities(np.array([[1 - p, p]])), answers, costs, Policy(**policy))
    return found.label[0], pytest.approx(found.probabilities[0, 1]), pytest.approx(found.score[0], abs=1e-9)


def test_savings_worked_on_paper():
    assert on_paper(0.7) == (1, 0.7, 0.3 - 0.2)
    assert on_paper(0.9) == (1, 0.9, 0.1 - 0.2)
    assert on_paper(0.9, combine=True) == (1, 0.9, 0)  # no single answer can turn odds of 9 to 1
    # Deciding 0 costs 0.7, against 0.3 · 5. A person costs 0.2 · (0.3 · 5 + 0.7), and the review 0.1.
    assert on_paper(0.7, costs=Costs(np.array([[0, 5], [1, 0]]), 0.1)) == (0, 0.7, 0.7 - 0.44 - 0.1)


def test_answers_worked_on_paper():
    assert on_paper(0.9, [0])[:2] == (0, 0.9)
    assert on_paper(0.9, [0], combine=True)[:2] == (1, 9 / 13)
    assert on_paper(0.9, [0, 0], combine=True, most=3)[:2] == (0, 9 / 25)
    assert on_paper(0.9, [0], most=2)[:2] == (0, 9 / 13)  # the best of the labels given
    assert on_paper(0.9, [0, 1], most=2)[:2] == (1, 0.9)
    # After one answer against, the label costs 4/13. A second settles it, at 9/13 · 0.2 + 4/13 · 0.2.
    assert on_paper(0.9, [0], combine=True, most=2)[2] == 4 / 13 - 0.2
    assert on_paper(0.9, combine=True, most=2)[2].expected > 0, (
        "two answers could turn it, so the first is worth asking"
    )


@given(st.integers(0, 10**6))
def test_the_assignment_is_the_brute_force_optimum(seed):
    rng = np.random.default_rng(seed)
    savings, places = (
        np.where(rng.random((5, 3)) < 0.2, -np.inf, rng.normal(size=(5, 3)).round(1)),
        rng.integers(0, 3, 3),
    )

    def total(chosen):
        fits = (np.bincount(np.array(chosen) + 1, minlength=4)[1:] <= places).all()
        return np.c_[savings, np.zeros(5)][range(5), chosen].sum() if fits else -np.inf

    assert total(assign(savings, places)) == pytest.approx(max(map(total, product(range(-1, 3), repeat=5))))


@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_a_large_assignment_equals_the_hungarian_methods(noise):
    rng = np.random.default_rng(0)
    savings, places = (
        rng.normal(size=(1200, 1)) + noise * rng.normal(size=(1200, 6)),
        np.array([0, 7, 50, 90, 200, 150]),
    )
    chosen, by_place = assign(savings, places), np.repeat(savings, places, 1).clip(0)
    assert savings[range(1200), chosen][chosen >= 0].sum() == pytest.approx(
        by_place[linear_sum_assignment(-by_place)].sum()
    )
    assert (np.bincount(chosen[chosen >= 0], minlength=6) <= places).all()


def test_a_regressions_gradient_is_its_losss():
    rng = np.random.default_rng(0)
    regression = SoftmaxRegression(rng.dirichlet([1] * 3, 20), rng.random(20), rng.normal(size=(20, 3)), slip=0.1)
    regression.add(
        {"a": Term(rng.normal(size=(20, 2)), rng.normal(size=(20, 3))), "b": Term(np.ones((20, 1)), per_class=True)},
        {"a": 1, "b": 2},
    )
    at = rng.normal(size=5)

    def loss(flat):
        return regression.loss({"a": flat[:2, None], "b": flat[None, 2:]})

    assert np.concatenate([g.ravel() for g in loss(at)[1].values()]) == pytest.approx(
        approx_fprime(at, lambda x: loss(x)[0]), abs=1e-5
    )


def test_a_poisson_regression_finds_each_groups_mean():
    weights = fit_log_mean(
        np.eye(2)[[0, 0, 1, 1, 1]], np.array([0.1, 0.3, 1, 0.5, np.nan]), np.zeros(2), precision=1e-9
    )
    assert np.exp(weights) == pytest.approx([0.2, 0.75], abs=1e-4)


def test_each_step_of_the_ladder_lowers_the_error():
    fitted, new = held_out(3000, 0, TEAM), world(8000, 1, TEAM)
    policies = [Policy(1), Policy(1, True), Policy(1, True, True), Policy(1, True, True, 3)]
    figures = [fitted.calibrate(policy).evaluate(*new) for policy in policies]
    errors = [each["system_error"] for each in figures]
    assert errors[0] <= figures[0]["threshold_error"] + 0.003 and errors[0] >= errors[1] > errors[2] >= errors[3]
    assert errors[3] < 0.5 * figures[3]["threshold_error"]


@pytest.mark.parametrize(("items", "errors"), [(150, TEAM), (2000, (0.15,) * 5)])
def test_with_few_items_or_like_reviewers_more_is_no_worse(items, errors):
    new, ratios = world(4000, 99, errors), []
    for seed in range(5):
        figures = held_out(items, seed, errors).calibrate(Policy(0.4, True, True, 3)).evaluate(*new)
        ratios.append(figures["system_error"] / figures["threshold_error"])
    assert np.mean(ratios) < 1.02


def test_reviewers_who_do_not_differ_are_one_and_a_newcomer_is_near_the_team():
    assert not held_out(2000, 0, (0.15,) * 5).router.reviewers.named
    fitted = held_out(2000, 0, TEAM)
    predictions, outcomes = world(300, 1)
    evidence = Evidence.of(fitted.router.recalibration(predictions)[1], predictions.context)
    assert 1 - fitted.router.reviewers.accuracies(evidence, outcomes.truth) == pytest.approx([*TEAM, 0.19], abs=0.035)


@pytest.mark.parametrize("opinions", [1, 2, 3])
def test_probabilities_are_calibrated_although_people_err_together(opinions):
    router = held_out(4000, 0, (0.08,) * 5, shared=0.15).router
    predictions, outcomes = world(20_000, 1, (0.08,) * opinions, shared=0.15)
    found = router.assess(predictions, outcomes.reviews, ERRORS, Policy(1, True, most=3))
    assert 1 - found.probabilities.max(1).mean() == pytest.approx(
        ERRORS.incurred(outcomes.truth, found.label).mean(), abs=0.012
    )


@pytest.mark.parametrize("team", [None, Team(list("01234"), np.full(5, 0.1), np.full(5, np.nan))])
def test_no_decision_reads_an_answer_that_it_did_not_ask_for(team):
    system = held_out(1000, 0, TEAM).calibrate(Policy(0.6, True, True, 3, team))
    predictions, outcomes = world(500, 1, TEAM)
    played, reviews = system.replay(predictions, outcomes), outcomes.reviews
    was_asked = ((played.reviewer[reviews.item] == reviews.reviewer[:, None]) & played.is_made[reviews.item]).any(1)
    assert 100 < was_asked.sum() == played.is_made.sum(), "an answer was used twice"
    scrambled = replace(reviews, answer=np.where(was_asked, reviews.answer, 1 - reviews.answer))
    again = system.replay(predictions, replace(outcomes, reviews=scrambled, truth=1 - outcomes.truth))
    assert np.array_equal(played.label, again.label) and np.array_equal(played.reviewer, again.reviewer)
    assert team is None or np.bincount(reviews.reviewer[was_asked]).max() == 50


def test_a_tied_group_is_shared_by_id_whatever_the_batch():
    def tied(seed):
        predictions, outcomes = world(3000, seed, (0.01,))
        return replace(
            predictions, logits=np.where(np.abs(predictions.logits) < 1.3, 0, 3 * np.sign(predictions.logits))
        ), outcomes

    system, (predictions, outcomes) = HeldOut(*tied(0), ERRORS).calibrate(Policy(0.2)), tied(1)
    rounded = replace(predictions, logits=predictions.logits + np.random.default_rng(0).normal(0, 1e-6, (3000, 2)))
    together = system.decide(predictions, outcomes.ids).defer
    assert 0.16 < together.mean() < 0.21 and 0.15 < system.decide(predictions).defer.mean() < 0.22
    assert [system.decide(rounded.take([row]), outcomes.ids[[row]]).defer[0] for row in range(300)] == together[
        :300
    ].tolist()


def test_one_wild_row_does_not_turn_the_router_round():
    (predictions, outcomes), new = world(300, 0, (0.03,)), world(10_000, 1, (0.03,))
    errors = []
    for logit in (1, 1e4):
        predictions.logits[outcomes.truth[:, 0].argmax(), 1] = logit
        errors.append(HeldOut(predictions, outcomes, ERRORS).calibrate(Policy(0.2)).evaluate(*new)["system_error"])
    assert errors[1] == pytest.approx(errors[0], abs=0.003)


@pytest.mark.parametrize("price", [0, 0.2, 0.5])
def test_reviews_are_asked_for_as_far_as_they_are_worth_their_price(price):
    predictions, outcomes = world(20_000, 1)
    figures = held_out(4000, 0, costs=Costs.of_errors(2, price)).calibrate(Policy(1)).evaluate(predictions, outcomes)
    doubt = 1 / (1 + np.exp(np.abs(predictions.logits[:, 1])))
    assert figures["system_cost"] == pytest.approx(np.minimum(doubt, 0.1 + price).mean(), abs=0.006)


def test_a_stored_system_decides_alike():
    system, new = held_out(1000, 0, TEAM).calibrate(Policy(0.6, True, True, 3)), world(300, 1, TEAM)
    assert from_plain(json.loads(json.dumps(to_plain(system), allow_nan=False))).evaluate(*new) == system.evaluate(*new)


def test_drift_is_a_rate_that_chance_cannot_explain():
    system = replace(held_out(100, 0).calibrate(Policy()), items=1000, deferred=180)
    assert [system.has_drifted(*seen) for seen in ((1000, 200), (5, 2), (1000, 300))] == [False, False, True]
