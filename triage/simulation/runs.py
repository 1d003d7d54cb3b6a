"""One policy on one stream, without a Trainer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triage.config import MediationConfig
from triage.mediation.measures import Record, held_out_measures
from triage.mediation.policies import Action
from triage.mediation.session import Session
from triage.simulation.environment import Environment

EVALUATIONS = 10


class Trace(NamedTuple):
    record: Record
    held_out: dict[int, dict[str, float]]
    """The model's measures after some rounds."""


def simulate(
    environment: Environment,
    config: MediationConfig,
    seed: int,
    matched_rates: Sequence[float] = (),
    evaluate: bool = True,
) -> Trace:
    """The stream depends on `seed` and not on the policy."""
    stream, session = environment.stream(config, seed), Session(environment.mediator(config, seed, matched_rates))
    inputs = environment.inputs
    due = set(np.linspace(0, len(stream.rows), EVALUATIONS + 1).round().astype(int)[1:].tolist()) if evaluate else set()
    held_out = {}

    def measure_if_due() -> None:
        if (done := session.mediator.rounds) in due:
            held_out[done] = held_out_measures(
                session.predict(inputs, stream.held_out), environment.items.label[stream.held_out]
            )

    for rounds in stream.loader(inputs, batch_size=256):
        session.play(rounds, rounds.inputs, measure_if_due)
    return Trace(session.record(), held_out)


def matching_rates(umpire_runs: Sequence[Record], degree: int = 6) -> list[float]:
    """A polynomial fitted to how often UMPIRE requested in each round, for `matched_decay`."""
    rounds = min(len(record.action) for record in umpire_runs)
    requested = np.mean([record.action[:rounds] == Action.REQUEST for record in umpire_runs], 0)
    polynomial = np.polynomial.Polynomial.fit(np.arange(rounds), requested, min(degree, rounds - 1), domain=[0, rounds])
    return polynomial(np.arange(rounds)).clip(0, 1).tolist()
