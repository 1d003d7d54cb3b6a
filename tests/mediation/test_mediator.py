from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.errors import InputError, NumericalError
from triage.config import MediationConfig
from triage.mediation.build import build_mediator
from triage.mediation.policies import POLICIES, Action
from triage.mediation.session import Session
from triage.models.head import Head, HeadShape
from triage.simulation.runs import simulate


def play(environment, config, stream):
    session = Session(environment.mediator(config, seed=0, matched_rates=[0.2]))
    for rounds in stream.loader(environment.inputs):
        session.play(rounds, rounds.inputs)
    return session


def run(environment, seed=0, **settings):
    config = MediationConfig(**{"posterior": "gp", "rounds": 300} | settings)
    return play(environment, config, environment.stream(config, seed))


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
@pytest.mark.parametrize("policy", POLICIES)
def test_labels_that_were_not_requested_change_no_decision(gauss_sine, policy, posterior):
    config = MediationConfig(policy=policy, posterior=posterior, rounds=80)
    stream = gauss_sine.stream(config, seed=0)
    first = play(gauss_sine, config, stream).record()
    scrambled = np.where(first.action == Action.REQUEST, stream.expert, (stream.expert + 1) % 3)
    second = play(gauss_sine, config, replace(stream, expert=scrambled)).record()
    np.testing.assert_array_equal(first[:2], second[:2])


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
def test_umpire_without_kappa_is_the_greedy_policy(gauss_sine, posterior):
    greedy = run(gauss_sine, posterior=posterior, policy="cost_sensitive").history
    assert run(gauss_sine, posterior=posterior, policy="umpire", kappa=0).history == greedy
    assert run(gauss_sine, posterior=posterior, policy="umpire").history != greedy


def test_measuring_the_model_changes_no_decision(gauss_sine):
    config = MediationConfig(rounds=100)
    measured, unmeasured = (simulate(gauss_sine, config, 0, evaluate=evaluate) for evaluate in (True, False))
    np.testing.assert_array_equal(measured.record, unmeasured.record)
    assert list(measured.held_out) == list(range(10, 101, 10))


def test_the_cap_on_requests_holds_at_every_round(gauss_sine):
    requests = np.cumsum(run(gauss_sine, policy="umpire", request_cap=0.05).record().action == Action.REQUEST)
    assert (requests <= 0.05 * np.arange(1, 301)).all()
    assert requests[-1] >= 10


@pytest.mark.parametrize("policy", ["umpire", "umpire_plus"])
def test_without_a_human_it_predicts_or_requests(gauss_sine, policy):
    session = run(gauss_sine, policy=policy, human="none")
    totals = session.totals()
    assert set(session.record().action) == {Action.INTERVENE, Action.REQUEST}
    assert totals["cost"] == pytest.approx(totals["mistakes"] + 0.6 * totals["requests"])


def test_a_posterior_without_randomness_is_an_error():
    with pytest.raises(InputError, match="needs a head with dropout"):
        build_mediator(MediationConfig(), Head(HeadShape(2, 2)), 1.0)
    mediator = build_mediator(MediationConfig(posterior="dropout_network"), Head(HeadShape(2, 2)), 1.0)
    with pytest.raises(InputError, match="all the same"):
        mediator.decide(torch.ones(1, 2), 0)


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
def test_a_nan_is_an_error_and_never_a_decision(gauss_sine, posterior):
    mediator = run(gauss_sine, posterior=posterior, rounds=10).mediator
    with pytest.raises(NumericalError, match="NaN"):
        mediator.decide(torch.tensor([[1.0, torch.nan]]), 0)
    assert mediator.rounds == 10


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
def test_umpire_plus_spares_a_good_human(gauss_sine, posterior):
    paper, plus = (
        sum(run(gauss_sine, seed, posterior=posterior, policy=policy, alpha=0.05).totals()["cost"] for seed in (0, 1))
        for policy in ("umpire", "umpire_plus")
    )
    assert plus < 0.7 * paper


def test_umpire_plus_stops_trusting_a_human_who_gets_worse(gauss_sine):
    record = run(gauss_sine, rounds=800, alpha=0.02, late_alpha=0.6).record()
    human_errs = (record.human != record.expert)[500:]
    assert (record.action[500:][human_errs] == Action.ACCEPT).mean() < 0.1


def test_umpire_plus_tells_reviewers_apart(gauss_sine):
    config = MediationConfig(posterior="gp", rounds=600, alpha=0)
    stream = gauss_sine.stream(config, seed=0)
    is_careless, guesses = np.arange(600) % 2 == 1, np.random.default_rng(0).integers(0, 3, 600)
    stream = replace(
        stream,
        human=np.where(is_careless, guesses, stream.human),
        reviewer=np.where(is_careless, "careless", "careful"),
    )
    mediator = play(gauss_sine, config, stream).mediator
    close_calls = gauss_sine.inputs[np.argsort(mediator.predict(gauss_sine.inputs).max(1))[:10]].split(1)

    def risk_of_accepting(reviewer):
        runners_up = [int(mediator.predict(item)[0].argsort()[1]) for item in close_calls]
        decisions = (mediator.decide(item, said, reviewer) for item, said in zip(close_calls, runners_up, strict=True))
        return np.mean([decision.costs.accept for decision in decisions])

    assert risk_of_accepting("careless") > risk_of_accepting("careful") + 0.2
