"""The part of `triage train` that needs Lightning."""

from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from datamodules.module import TriageDataModule
from datamodules.seen import input_hashes, record_seen
from triage.config import TrainConfig
from triage.methods import find_method
from triage.serving.exporting import export
from triage.training.finishing import held_out_rows
from triage.training.module import TriageModule
from triage.workflows import attached_mediation, tracking
from triage.workflows.experiment import Experiment
from triage.workflows.output_folder import OutputFolder
from triage.workflows.plan import Plan
from triage.workflows.results import Scores, conclude, write_results
from triage.workflows.resuming import KeepResumable, resumable
from triage.workflows.trainer import lightning_session


@lightning_session()
def run(config: TrainConfig, plan: Plan, folder: OutputFolder) -> dict[str, Any]:
    experiment, items = Experiment(config, plan, folder.format_version), plan.items
    attached_mediation.check(config, experiment)
    data = experiment.data(config.seed)
    policy = replace(plan.policy, choose=plan.policy.choose or find_method(config.method).routing == "reviewers")
    module = experiment.module(data, config.method, policy, **config.method_options)

    with folder.claimed(items), tracking.tracked(config.wandb, folder, "train") as wandb_run:
        trainer = _fit_and_test(experiment, module, data, folder, wandb_run)
        assert module.system and module.tested
        if not trainer.is_global_zero:
            return {"test": module.tested.figures}
        export(
            module, data, folder.cleared("model"), experiment.encoder(config.seed)[0] if experiment.is_frozen else None
        )
        if items.schema.kind != "tensor":
            prepared = (
                data.preprocessor(items.inputs, items.schema)
                if experiment.is_frozen and items.schema.kind == "features"
                else data.inputs
            )
            record_seen(
                folder.path,
                input_hashes(items.inputs, items.schema, prepared),
                data.splits.test,
                items.weights is not None,
            )
        scores = Scores.of(items, data.splits, module.held_out(data), held_out_rows(data), module.tested.predictions)
        metrics = write_results(folder, module.system, scores, known=module.tested.performances) | {
            "precision": trainer.precision
        }
        if module.unfiltered or (module.filters and not module.is_filtered):
            metrics["kept_filter"] = module.is_filtered
        if config.mediation:
            metrics["mediation"] = attached_mediation.run(
                config.mediation, experiment, module, data, folder, trainer.loggers
            )
        shown = config.wandb.examples if wandb_run else 0
        tables = {"examples": tracking.examples(data, folder, shown)} if shown else {}
        return conclude(folder, scores, metrics, items, config.examples, wandb_run, tables)


def _fit_and_test(
    experiment: Experiment, module: TriageModule, data: TriageDataModule, folder: OutputFolder, wandb_run: Any
) -> Trainer:
    checkpoints = folder / "checkpoints"
    trainer = experiment.trainer(
        data,
        module.stages,
        folder.path,
        logger=[CSVLogger(folder.path, "logs"), *tracking.loggers(wandb_run)],
        callbacks=[KeepResumable(checkpoints / "last.ckpt", experiment.config.checkpoint_every)],
    )
    trainer.fit(module, datamodule=data, ckpt_path=resumable(checkpoints / "last.ckpt"), weights_only=True)
    if experiment.start_method:  # new children would hand back no scores, and would write over the logs
        trainer = experiment.trainer(
            data, module.stages, folder.path, strategy="auto", devices=1, num_nodes=1, sync_batchnorm=False
        )
    trainer.test(module, datamodule=data, verbose=False)
    trainer.save_checkpoint(checkpoints / "final.ckpt", weights_only=True)
    return trainer
