"""Weights & Biases. It is imported, and anything leaves the machine, only if the config names a project."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.errors import InputError
from triage.config import WandbConfig
from triage.settings import flatten
from triage.workflows.output_folder import OutputFolder, is_first_process


def run_id(folder: OutputFolder) -> str:
    """Kept in the folder, so that a resumed or requeued job continues the same W&B run."""
    if not (folder / ".wandb_id").exists():
        assigned = "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID")  # by a sweep's agent
        folder.write(".wandb_id", assigned or uuid.uuid4().hex[:12])
    return (folder / ".wandb_id").read_text()


@contextmanager
def tracked(config: WandbConfig, folder: OutputFolder, job: str, part: str = "", **settings: Any) -> Iterator[Any]:
    """A W&B run, or None. The `part`s of one folder form a group, and `settings` say how each differs."""
    if config.project is None or not is_first_process():
        yield None
        return
    import wandb

    own_id = run_id(folder)
    try:
        run = wandb.init(
            project=config.project,
            entity=config.entity,
            name=part or config.name or folder.path.name,
            group=config.group or (None if job == "train" else f"{folder.path.name}-{own_id}"),
            job_type=job,
            id=f"{own_id}-{part}" if part else own_id,
            resume="allow",
            reinit="create_new",  # the caller may have a run of their own open
            dir=folder.path.absolute(),  # W&B's service may have another working folder
            config=folder.settings | settings,
            mode="offline" if config.offline else None,
            # An error message on the console may quote an input.
            settings=wandb.Settings(console="off", save_code=False, quiet=True),
        )
    except wandb.Error as error:
        raise InputError(f"W&B could not start: {error} Run `wandb login`, or pass --wandb.offline.") from error
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code)


def loggers(run: Any) -> list[Any]:
    from lightning.pytorch.loggers import WandbLogger

    return [] if run is None else [WandbLogger(experiment=run)]


def publish(run: Any, folder: OutputFolder, summary: dict[str, Any], **tables: pd.DataFrame) -> None:
    """Send the summary, the figures, the tables and, if the folder has one, the model."""
    if run is None:
        return
    import wandb

    figures = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted((folder / "figures").glob("*.png"))}
    run.summary.update({key.replace(".", "/", 1): value for key, value in flatten(summary).items()})
    with _staging_in(folder / "wandb"):
        run.log(figures | {name: wandb.Table(dataframe=table) for name, table in tables.items()})
    if (folder / "model").is_dir():
        model = wandb.Artifact(f"model-{run.id}", "model")
        model.add_dir(str((folder / "model").absolute()), policy="immutable")
        run.log_artifact(model)
        if run.offline:  # an artifact is recorded by its absolute path, but a run's own files move with the run
            for file in shutil.copytree(folder / "model", Path(run.dir, "model")).iterdir():
                run.save(file, base_path=run.dir)


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """W&B would keep a table that waits for `wandb sync` in the home folder."""
    before = os.environ.get("WANDB_DATA_DIR")
    os.environ["WANDB_DATA_DIR"] = str(folder.absolute())
    try:
        yield
    finally:
        del os.environ["WANDB_DATA_DIR"]
        os.environ.update({"WANDB_DATA_DIR": before} if before else {})


def examples(data: Any, folder: OutputFolder, count: int) -> pd.DataFrame:
    """The first test predictions beside their inputs."""
    import wandb

    rows, schema = data.splits.test[:count], data.items.schema
    table = data.items.inputs.take(rows)
    inputs: dict[str, Any] = {f"input/{name}": table.text(name).tolist() for name in schema.inputs}
    if schema.kind == "image":
        inputs["input/image"] = [
            wandb.Image(pixels) for pixels in getattr(data.preprocessor, "main", data.preprocessor)(table, schema).array
        ]
    return pd.read_csv(folder / "test_predictions.csv", nrows=count, dtype={"id": "str"}).assign(**inputs)
