"""`triage compare`: methods by budgets by seeds, doing no work twice."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from rich.progress import track

from datamodules.errors import InputError
from datamodules.module import TriageDataModule
from triage.config import CompareConfig
from triage.console import console, print_table
from triage.decision.figures import summary
from triage.decision.policy import Policy
from triage.decision.rule import allowance, defer
from triage.methods import METHODS, find_method
from triage.report.comparison import comparison_report, measure_of, recommendation
from triage.report.words import number
from triage.serving.csv_output import write_csv
from triage.training.finishing import held_out_rows
from triage.training.module import TriageModule
from triage.training.progress import BestWeights
from triage.workflows import own_model, tracking
from triage.workflows.experiment import Experiment
from triage.workflows.output_folder import OutputFolder
from triage.workflows.plan import Plan
from triage.workflows.results import Scores
from triage.workflows.resuming import resumable
from triage.workflows.trainer import lightning_session

Row = dict[str, Any]


@lightning_session()
def run(config: CompareConfig, folder: OutputFolder) -> pd.DataFrame:
    for name in config.methods:
        find_method(name)
    plan = Plan.of(config)
    plan.items.require_truth("A comparison")
    experiment = Experiment(config, plan, folder.format_version)
    if experiment.processes > 1:
        raise InputError("`triage compare` runs on one device. To use several, give each its own --seeds and --out.")
    suitable = [
        name
        for name, method in METHODS.items()
        if (plan.items.classes or method.handles_regression) and (plan.policy.choose or method.routing != "reviewers")
    ]
    methods, budgets = list(dict.fromkeys(config.methods or suitable)), sorted(set(config.budgets))
    seeds = list(dict.fromkeys(config.seeds))
    plan.check("triage", replace(plan.policy, budget=budgets[-1]), seeds[0])
    for method, seed in product(methods, seeds):
        plan.check(method, plan.policy_for(method, min(filter(None, budgets), default=0)), seed)

    folder.name_features(plan.items)
    with folder.claimed(plan.items):
        rows = []
        for seed in seeds:
            data = experiment.data(seed)
            for method in track(methods, f"Seed {seed}", console=console, transient=True):
                rows += _method_rows(experiment, data, method, budgets, folder)
        results = pd.DataFrame(rows)
        write_csv(results, folder / "results.csv")
        report = comparison_report(folder.path)
        with tracking.tracked(config.wandb, folder, "compare", "summary") as wandb_run:
            tracking.publish(wandb_run, folder, {}, results=results)
        folder.write("report.html", report)
    measure, words = measure_of(results)
    means = results.pivot_table(measure, "method", "budget", sort=False)
    print_table(f"Test {words} by budget", ["", *(f"{b:g}" for b in means.columns)], means.map(number).itertuples())
    console.print(f"{recommendation(results)}\nReport: {folder / 'report.html'}")
    return results


def _method_rows(
    experiment: Experiment, data: TriageDataModule, name: str, budgets: list[float], folder: OutputFolder
) -> list[Row]:
    """One row per budget, under the options that do best on the validation split there."""
    method, job = find_method(name), f"{name}-seed{data.seed}"
    warm_up = folder / "checkpoints" / f"{job}-warm-up.ckpt"
    is_given = data.items.schema.kind == "probabilities" and name in own_model.METHODS
    candidates = []
    for values in product(*method.candidates.values()):
        options = dict(zip(method.candidates, values, strict=True))
        # Only a filter makes training depend on the budget.
        for served in ([budget] for budget in budgets) if method.filters and not is_given else [budgets]:
            part = "-".join([job, *map(str, values), *(map(str, served) if method.filters else ())])
            record = f"parts/{part}.json"
            if not (folder / record).exists():
                settings = {"method": name, "seed": data.seed, "budgets": served} | options
                with tracking.tracked(experiment.config.wandb, folder, "compare", part, **settings) as wandb_run:
                    if is_given:
                        found = _from_probabilities(experiment.plan, data.seed, name, served)
                    else:
                        found = _train(experiment, data, name, options, served, warm_up, wandb_run)
                    rows = [
                        {"method": name, "budget": b, "seed": data.seed} | row | options
                        for b, row in zip(served, found, strict=True)
                    ]
                    if wandb_run:
                        wandb_run.summary.update(
                            {f"test/system_error@{r['budget']:g}": r["system_error"] for r in rows}
                        )
                folder.write_json(record, rows)
            candidates += _read_part(folder / record)
        warm_up.unlink(missing_ok=True)
    return [
        min((row for row in candidates if row["budget"] == b), key=lambda row: row["validation_cost"]) for b in budgets
    ]


def _read_part(path: Path) -> list[Row]:
    try:
        rows = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged. Delete it, and that part is run again.") from error
    # Format 1 had no costs but errors, and no intervals.
    twins = {f"{name}_cost": f"{name}_error" for name in ("system", "human", "oracle", "validation", "calibration")}
    rows = [{cost: row[error] for cost, error in twins.items()} | row for row in rows]
    return [{key: np.nan if value is None else value for key, value in row.items()} for row in rows]


def _from_probabilities(plan: Plan, seed: int, method: str, budgets: list[float]) -> Iterator[Row]:
    scores = own_model.score(plan, seed)[1]
    return (_measure(scores, own_model.policy_of(method, plan.policy_for(method, budget))) for budget in budgets)


def _train(
    experiment: Experiment,
    data: TriageDataModule,
    method: str,
    options: dict[str, float],
    budgets: list[float],
    warm_up: Path,
    wandb_run: Any,
) -> Iterator[Row]:
    module = experiment.module(data, method, experiment.plan.policy_for(method, budgets[0]), **options)
    best = _BestPerBudget(budgets[1:])
    callbacks = [best, _KeepWarmUp(warm_up)] if module.filters else [best]
    trainer = experiment.trainer(
        data,
        module.stages,
        warm_up.parent.parent,
        callbacks=callbacks,
        logger=tracking.loggers(wandb_run),
        enable_progress_bar=False,
    )
    trainer.fit(module, datamodule=data, ckpt_path=resumable(warm_up) if module.filters else None, weights_only=True)
    module.to(experiment.device)
    loaded, scores = module.best.step, None
    for budget, weights in {budgets[0]: module.best, **best.weights}.items():
        policy = experiment.plan.policy_for(method, budget)
        if weights.step != loaded or module.system is None:
            module.finish(weights, policy, data)
            loaded, scores = weights.step, None
        if scores is None:
            scorer = module.scorer(data)
            test = scorer.predictions(scorer.score(data.test_dataloader()))
            scores = Scores.of(data.items, data.splits, module.held_out(data), held_out_rows(data), test)
        yield _measure(scores, policy)


def _measure(scores: Scores, policy: Policy) -> Row:
    assert scores.held_out
    system = scores.held_out.calibrate(policy)
    tested = system.performances(scores.predictions, scores.outcomes)
    row: Row = summary(tested, scores.outcomes)
    for measure in ("error", "cost"):
        model, human = (getattr(tested[who], measure).values for who in ("model", "human"))
        gains = np.nan_to_num(model - human)
        row[f"oracle_{measure}"] = float(
            (model - gains * defer(gains, limit=allowance(min(policy.budget, 1), len(gains)))).mean()
        )
        losses = scores.held_out.expected_losses(system.policy, measure)
        row |= {f"{name}_{measure}": float(losses[rows].mean()) for name, rows in scores.parts.items()}
    return row


class _BestPerBudget(Callback):
    """Picks for each further budget the checkpoint that a run of its own would pick."""

    def __init__(self, budgets: list[float]) -> None:
        self.weights = {budget: BestWeights() for budget in budgets}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TriageModule)
        if not trainer.sanity_checking:
            pl_module.offer_weights(self.weights)


class _KeepWarmUp(Checkpoint):
    """Saves the last whole epoch before the filter starts, which every budget shares."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TriageModule)
        steps_per_epoch = trainer.global_step // (trainer.current_epoch + 1)
        if 0 <= pl_module.warmup_steps - trainer.global_step < steps_per_epoch:
            trainer.save_checkpoint(self.path, weights_only=False)
