"""`triage mediate`: policies by runs, for each value of a sweep."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from rich.progress import track

from datamodules.batches import CPU
from datamodules.config import validate
from datamodules.errors import InputError
from triage.config import MediateConfig
from triage.console import console, print_table
from triage.mediation.measures import Record
from triage.mediation.policies import Prices, find_policy
from triage.report.mediation import mediation_report
from triage.serving.csv_output import write_csv
from triage.settings import merge, nest
from triage.simulation.environment import Environment
from triage.simulation.runs import Trace, matching_rates, simulate
from triage.workflows import tracking
from triage.workflows.output_folder import OutputFolder
from triage.workflows.workers import can_fork, forked_pool

CURVE_POINTS = 100
MEASURES = ["cost", "regret", "requests", "erroneous_acceptance", "excessive_intervention", "abstention_shortfall"]


class Job(NamedTuple):
    policy: str
    run: int
    matched_rates: list[float]


def run(config: MediateConfig, folder: OutputFolder) -> pd.DataFrame:
    policies = list(dict.fromkeys(config.policies))
    for policy in policies:
        find_policy(policy)
    variants, device = _variants(config), _device(config)
    prepared: dict[str, tuple[Environment, np.ndarray]] = {}
    for _, variant in variants:
        if (key := _environment_key(variant)) not in prepared:
            environment = _environment(variant, device)
            environment.stream(variant.mediation, variant.seed)  # raises if there is too little data
            prepared[key] = environment, environment.oracle_probabilities()

    with folder.claimed(), tracking.tracked(config.wandb, folder, "mediate") as wandb_run:
        results, curves = [], []
        for setting, variant in variants:
            environment, oracle = prepared[_environment_key(variant)]
            prices = Prices.of(variant.mediation, len(environment.items.classes))
            streams = [environment.stream(variant.mediation, variant.seed + run) for run in range(variant.runs)]
            oracles = [Record.of_greedy(oracle[stream.rows], stream.human, stream.expert, prices) for stream in streams]
            for (policy, run), trace in _simulate_all(environment, variant, policies).items():
                names = {"policy": policy, "run": run} | setting
                totals = trace.record.totals(prices, oracles[run])
                last_held_out = list(trace.held_out.values())[-1]
                results.append(
                    names | dict.fromkeys(MEASURES) | totals | last_held_out | {"rounds": len(trace.record.action)}
                )
                curves.append(_curves(trace, prices, oracles[run]).assign(**names))
        frame = pd.DataFrame(results)
        write_csv(frame, folder / "results.csv")
        write_csv(pd.concat(curves), folder / "curves.csv")
        report = mediation_report(folder.path)
        means = frame.groupby([*config.sweep, "policy"], sort=False)[MEASURES].mean().reset_index()
        summary = {} if config.sweep else means.set_index("policy").to_dict("index")
        tracking.publish(wandb_run, folder, summary, results=frame)
        folder.write("report.html", report)
    headings = [name.replace("_", " ") for name in means.columns]
    print_table(
        f"Means of {config.runs} runs", headings, means.round(dict.fromkeys(MEASURES, 1)).itertuples(index=False)
    )
    console.print(f"Report: {folder / 'report.html'}")
    return frame


def _variants(config: MediateConfig) -> list[tuple[dict[str, Any], MediateConfig]]:
    """Each combination of the swept values, and the config that it gives."""
    if unknown := [key for key in config.sweep if not key.startswith(("mediation.", "data.", "model."))]:
        raise InputError(f"--sweep.{unknown[0]}: name a setting with its section, such as --sweep.mediation.k_req.")
    settings = [dict(zip(config.sweep, values, strict=True)) for values in product(*config.sweep.values())]
    return [(setting, validate(MediateConfig, merge(config.model_dump(), nest(setting)))) for setting in settings]


def _environment_key(config: MediateConfig) -> str:
    needs_inputs = config.mediation.trains_encoder
    return json.dumps([config.model_dump(mode="json", include={"data", "model"}), needs_inputs])


def _environment(config: MediateConfig, device: torch.device) -> Environment:
    """A GPU serves only encoders. A child fills the cache of embeddings, so that this process can still fork."""
    if config.mediation.trains_encoder and config.data.kind != "features":
        return Environment(config, device)
    if device == CPU or config.data.kind == "features":
        return Environment(config, CPU)
    if can_fork():
        with forked_pool(1) as pool:
            pool.submit(_fill_cache, config, device).result()
    return Environment(config, device)


def _fill_cache(config: MediateConfig, device: torch.device) -> None:
    Environment(config, device)


def _device(config: MediateConfig) -> torch.device:
    """Lightning takes seconds to import, and is needed only to interpret its options."""
    if config.trainer.keys() <= {"max_epochs"}:
        return torch.device("cuda" if torch.cuda.device_count() else "cpu")  # is_available would spoil forking
    from triage.mediation.callback import refuse_several_processes
    from triage.workflows.trainer import build_trainer, lightning_session

    with lightning_session():
        trainer = build_trainer(config.trainer)
    refuse_several_processes(trainer)
    return trainer.strategy.root_device


def _simulate_all(environment: Environment, config: MediateConfig, policies: list[str]) -> dict[tuple[str, int], Trace]:
    """`matched_decay` goes last, because it copies UMPIRE's request rate."""
    runs, is_matching = range(config.runs), "matched_decay" in policies
    first = dict.fromkeys("umpire" if policy == "matched_decay" else policy for policy in policies)
    with _workers(environment, config) as work:

        def do(jobs: list[Job], description: str) -> dict[tuple[str, int], Trace]:
            done = track(work(_do, jobs), description, len(jobs), console=console, transient=True, auto_refresh=False)
            return {job[:2]: trace for job, trace in zip(jobs, done, strict=True)}

        traces = do([Job(policy, run, []) for policy, run in product(first, runs)], "Mediating")
        if is_matching:
            rates = matching_rates([traces["umpire", run].record for run in runs])
            traces |= do([Job("matched_decay", run, rates) for run in runs], "Matching")
    return {key: traces[key] for key in product(policies, runs)}


_shared: dict[str, Any] = {}


def _do(job: Job) -> Trace:
    config = _shared["config"]
    mediation = config.mediation.model_copy(update={"policy": job.policy})
    return simulate(_shared["environment"], mediation, config.seed + job.run, job.matched_rates)


@contextmanager
def _workers(environment: Environment, config: MediateConfig) -> Iterator[Any]:
    """A `map` over forked processes of one thread each: a round is too small to share between threads."""
    threads = torch.get_num_threads()
    is_on_gpu = environment.trains_encoder and environment.device != CPU
    jobs = config.runs * len(config.policies)
    count = min(config.workers or len(os.sched_getaffinity(0)), jobs) if can_fork() and not is_on_gpu else 1
    _shared.update(environment=environment, config=config)
    try:
        if count > 1 or not environment.trains_encoder:
            torch.set_num_threads(1)
        if count == 1:
            yield map
            return
        with forked_pool(count, hide_gpus=True) as pool:
            yield pool.map
    finally:
        torch.set_num_threads(threads)
        _shared.clear()


def _curves(trace: Trace, prices: Prices, oracle: Record) -> pd.DataFrame:
    """Cumulative measures at up to CURVE_POINTS rounds, and the held-out measures where they were taken."""
    cumulative = pd.DataFrame(trace.record.per_round(prices, oracle))[
        ["cost", "regret", "mistakes", "requests"]
    ].cumsum()
    rounds = np.union1d(np.linspace(1, len(cumulative), CURVE_POINTS).round().astype(int), list(trace.held_out))
    points = cumulative.iloc[rounds - 1].set_axis(rounds).join(pd.DataFrame.from_dict(trace.held_out, "index"))
    return points.rename_axis("round").reset_index()
