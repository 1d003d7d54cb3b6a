"""The `mediation` section of a training config: once exported, the model mediates the test split online."""

from typing import Any

import pandas as pd

from datamodules.module import TriageDataModule
from datamodules.stream import draw_stream
from triage.config import MediationConfig, TrainConfig
from triage.mediation.build import check_mediation
from triage.mediation.callback import OnlineMediation, refuse_several_processes
from triage.mediation.policies import Action
from triage.serving.csv_output import write_csv
from triage.serving.exporting import describe_humans
from triage.training.module import TriageModule
from triage.workflows.experiment import Experiment
from triage.workflows.output_folder import OutputFolder
from triage.workflows.trainer import build_trainer


def check(config: TrainConfig, experiment: Experiment) -> None:
    """Before training, so that a mistake here costs no GPU hours."""
    if config.mediation:
        refuse_several_processes(build_trainer(config.trainer))
        check_mediation(config.mediation, len(experiment.plan.items.classes), config.model.dropout, is_warm=True)


def run(
    config: MediationConfig,
    experiment: Experiment,
    module: TriageModule,
    data: TriageDataModule,
    folder: OutputFolder,
    loggers: list[Any],
) -> dict[str, float]:
    settings = config.model_dump(include={"human", "alpha", "late_alpha"})
    stream = draw_stream(
        data.items, config.rounds, data.seed, among=data.splits.test, examples=False, held_out=False, **settings
    )
    callback = OnlineMediation(config, data.seed, describe_humans(module, data))
    trainer = experiment.trainer(data, 1, folder.path, logger=loggers, callbacks=[callback])
    trainer.predict(module, stream.loader(data.inputs), return_predictions=False)
    trainer.save_checkpoint(folder / "checkpoints" / "mediated.ckpt", weights_only=False)
    assert callback.session
    record = callback.session.record()
    actions = [Action(action).name.lower() for action in record.action]
    write_csv(pd.DataFrame({"id": data.items.ids[stream.rows], "action": actions}), folder / "mediation.csv")
    human_alone = {} if config.human == "none" else {"cost_of_human_alone": int((record.human != record.expert).sum())}
    return {"rounds": len(actions)} | callback.totals() | human_alone
