"""Checkpoints that survive a kill or a full disk, and SLURM's requeue signal."""

import os
import signal
import subprocess
import threading
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import SLURMEnvironment

from datamodules.errors import InputError
from datamodules.files.storage import atomic


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the old checkpoint and then renames, so that one of the two is always whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # how torch reports a write that fell short
                raise OSError(f"Could not write {path}. Is the disk full? The last checkpoint is intact.") from error


def resumable(path: Path) -> Path | None:
    """The checkpoint to continue from, if there is one. torch itself reads past a failed checksum."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
    except (zipfile.BadZipFile, ValueError, OSError):
        is_whole = False
    if not is_whole:
        raise InputError(f"The checkpoint {path} is damaged. Put back a copy, or delete it to train from the start.")
    return path


class KeepResumable(Checkpoint):
    """Rewrites one checkpoint after each epoch, every `steps` steps, and when a signal arrives.

    It also answers SLURM's requeue signal. Lightning's own handler saves in the middle of a step, which cannot be
    resumed exactly and which the other processes of DDP are not waiting for.
    """

    def __init__(self, path: Path, steps: int) -> None:
        self.path, self.steps = path, steps
        self._is_asked = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        cluster = trainer._accelerator_connector.cluster_environment
        if not (isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue and cluster.requeue_signal):
            return

        def requeue(*_: Any) -> None:
            self._is_asked = True
            if trainer.is_global_zero:  # each task of an array has a job id of its own too
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=False)

        if threading.current_thread() is threading.main_thread():
            signal.signal(cluster.requeue_signal, requeue)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A signal reaches processes at different steps, and saving needs them all.
        is_signalled = (self._is_asked or trainer.received_sigterm) and trainer.world_size == 1
        has_stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        is_due = is_signalled or trainer.global_step % self.steps == 0
        if is_due and has_stepped and batch_idx + 1 < trainer.num_training_batches:
            self._is_asked = False
            trainer.save_checkpoint(self.path, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
