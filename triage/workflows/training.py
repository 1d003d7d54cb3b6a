"""`triage train`: fit, calibrate, test, export and report."""

from typing import Any

from datamodules.errors import InputError
from datamodules.seen import record_seen
from datamodules.splits import split
from triage.config import TrainConfig
from triage.console import console
from triage.methods import find_method
from triage.workflows import own_model, tracking
from triage.workflows.inspection import short_form
from triage.workflows.output_folder import OutputFolder, is_first_process
from triage.workflows.plan import Plan
from triage.workflows.results import conclude, write_results


def run(config: TrainConfig, folder: OutputFolder) -> dict[str, Any]:
    find_method(config.method)
    plan = Plan.of(config)
    if is_first_process():
        console.print(short_form(plan.items))
    plan.check(config.method, plan.policy, config.seed, **config.method_options)
    folder.name_features(plan.items)
    if plan.items.schema.kind != "probabilities":
        from triage.workflows import fitting  # it imports Lightning

        return fitting.run(config, plan, folder)
    policy = own_model.policy_of(config.method, plan.policy)
    if config.mediation:
        raise InputError("Mediation trains a network, and --data.probabilities takes its place.")
    bundle, scores, hashes = own_model.score(plan, config.seed)
    assert scores.held_out
    bundle.system = scores.held_out.calibrate(policy)
    with folder.claimed(plan.items), tracking.tracked(config.wandb, folder, "train") as wandb_run:
        bundle.save(folder.cleared("model"))
        record_seen(folder.path, hashes, split(plan.items, config.seed).test, plan.items.weights is not None)
        metrics = write_results(folder, bundle.system, scores)
        return conclude(folder, scores, metrics, plan.items, config.examples, wandb_run)
