"""The posteriors against their references, and a live mediator on a long stream."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import triage
from benchmarks.bench import DEVICE, Bench, Row, seconds, versus
from benchmarks.references import PassPerSample, RebuiltGP
from datamodules.batches import to_device
from triage.config import MediateConfig
from triage.mediation.mediator import Mediator
from triage.mediation.posteriors.gp import GPPosterior
from triage.mediation.session import Session
from triage.settings import resolve
from triage.simulation.environment import Environment


def gp(bench: Bench) -> Iterator[Row]:
    """One run of `umpire` on HighEnergy."""
    for rounds in (200, 2000):
        settings = {"data.path": bench.source("magic"), "mediation": {"policy": "umpire", "rounds": rounds}}
        config = resolve(MediateConfig, "high_energy", settings)
        environment = Environment(config, DEVICE)
        with _one_thread():
            ours = seconds(partial(_play, environment, config, rebuilds=False), 3)
            yield versus("Rounds", rounds, ours, seconds(partial(_play, environment, config, rebuilds=True), 3))


def dropout(bench: Bench) -> Iterator[Row]:
    """Decisions on one item at a time, from 32 samples each, with the encoder's time."""
    cases = [("MiniLM", "hatespeech_online", {"data.path": bench.tweets(100)}, 10), ("MLP", "gauss_sine", {}, 500)]
    for case, preset, settings, count in cases:
        config = resolve(MediateConfig, preset, settings | {"mediation": {"policy": "umpire", "posterior": "dropout"}})
        environment = Environment(config, DEVICE)
        bundle, items = environment.bundle, environment.items
        inputs = bundle.preprocessor(items.inputs, items.schema)
        singles = [to_device(inputs[np.array([row])], DEVICE) for row in range(count)]
        encoder = bundle.network.embedder(bundle.frozen_encoder).to(DEVICE).eval()
        ours, baseline = environment.mediator(config.mediation, 0), environment.mediator(config.mediation, 0)
        baseline.posterior = PassPerSample(deepcopy(nn.Sequential(encoder, bundle.network.head)).to(DEVICE))
        batched = seconds(partial(_decide, ours, encoder, singles), 5)
        yield versus(case, count, batched, seconds(partial(_decide, baseline, nn.Identity(), singles), 5))


def live(bench: Bench) -> Iterator[Row]:
    """`LiveMediator.decide` under `umpire_plus`, writes included. A tenth more is requested, to reach the caps."""
    rounds = bench.sizes(1000, 60_000)[-1]
    items = triage.load("gauss_sine", size=rounds + 10_000)
    stream, records = triage.draw_stream(items, rounds, alpha=0.2), items.inputs.frame.to_numpy()
    for posterior in ("dropout", "gp"):
        settings = {"posterior": posterior, "request_floor": 0.1}
        with triage.LiveMediator.from_scratch("gauss_sine", bench.new_path(), mediation=settings) as mediator:
            for part in np.array_split(np.arange(len(stream.rows)), 3):
                waits = []
                with _one_thread():
                    for at in part:
                        start = time.perf_counter()
                        decision = mediator.decide(tuple(records[stream.rows[at]]), stream.human[at])
                        waits.append(1e3 * (time.perf_counter() - start))
                        if decision.action == "request":
                            mediator.answer(decision.id, stream.expert[at])
                median, slow = np.percentile(waits, [50, 99])
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
                yield {
                    "Posterior": posterior,
                    "To round": decision.id,
                    "Median, ms": median,
                    "99%, ms": slow,
                    "Peak MiB": peak,
                }


def _play(environment: Environment, config: MediateConfig, rebuilds: bool) -> None:
    mediator = environment.mediator(config.mediation, 0)
    if rebuilds:
        assert isinstance(mediator.posterior, GPPosterior)
        mediator.posterior = RebuiltGP(mediator.posterior)
    session = Session(mediator)
    for rounds in environment.stream(config.mediation, 0).loader(environment.inputs):
        session.play(rounds, rounds.inputs)


@torch.no_grad()
def _decide(mediator: Mediator, encoder: nn.Module, singles: list[Any]) -> None:
    for item in singles:
        mediator.decide(encoder(item), human=0)


@contextmanager
def _one_thread() -> Iterator[None]:
    """As `triage mediate` gives each run."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
