"""Lightning's Trainer from `--trainer.*`, with this project's defaults."""

import logging
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import signature
from typing import Any

import torch
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment, LayerSync, Precision
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from datamodules.errors import InputError, suggest
from triage.models.precision import refuse_precision
from triage.own_code import look_in_working_folder
from triage.training.distributed import refuse_sharding
from triage.workflows.resuming import AtomicCheckpointIO

_OWN_ARGUMENTS = ("default_root_dir", "enable_checkpointing", "barebones")
_CLASSES: dict[str, Any] = {
    "callbacks": Callback,
    "logger": Logger,
    "plugins": CheckpointIO | ClusterEnvironment | LayerSync | Precision,
    "strategy": Strategy,
    "accelerator": Accelerator,
    "profiler": Profiler,
}
_LISTS = ("callbacks", "logger", "plugins")


def build_trainer(options: dict[str, Any], **own: Any) -> Trainer:
    """`options` are the user's `--trainer.*`. `own` are the workflow's: its lists join the user's, and the rest win."""
    known = [name for name in signature(Trainer).parameters if name not in _OWN_ARGUMENTS]
    if unknown := options.keys() - known:
        raise InputError(f"--trainer.{min(unknown)} cannot be set. {suggest(min(unknown), known)}")
    strategy = options.get("strategy", "auto")
    refuse_sharding(strategy.get("class_path", "") if isinstance(strategy, dict) else strategy)
    refuse_precision(options.get("precision"))
    arguments: dict[str, Any] = {"devices": 1, "enable_model_summary": False, "num_sanity_val_steps": 0} | options | own
    for name in _LISTS:
        arguments[name] = [*own.get(name, ()), *(_object(name, entry) for entry in _listed(options.get(name)))]
    for name in (_CLASSES.keys() & arguments.keys()).difference(_LISTS):
        arguments[name] = arguments[name] if isinstance(arguments[name], str) else _object(name, arguments[name])
    plugins = [*arguments["plugins"], getattr(arguments.get("strategy"), "_checkpoint_io", None)]
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        arguments["plugins"].append(AtomicCheckpointIO())
    arguments["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in arguments["callbacks"])
    arguments["logger"] = arguments["logger"] or False
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The --trainer options do not work here: {error}") from error


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _object(option: str, value: Any) -> Any:
    """From a `class_path` and `init_args`, by the library that LightningCLI reads them with."""
    if not isinstance(value, dict | str):
        return value if option in ("callbacks", "logger") else deepcopy(value)  # the others serve only one Trainer
    from jsonargparse import ArgumentError, ArgumentParser

    look_in_working_folder()
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{option}", type=_CLASSES[option])
    try:
        return parser.instantiate(parser.parse_object({option: deepcopy(value)}))[option]
    except (ArgumentError, MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise InputError(f"--trainer.{option}: {' '.join(str(error).split())[:400]}") from error


def start_method(trainer: Trainer) -> str | None:
    """spawn or fork, if `fit` runs in children of this process and not in this process too."""
    return getattr(trainer.strategy.launcher, "_start_method", None)


def fast_precision(trainer: Trainer) -> str:
    """bf16 where the hardware computes in it. Elsewhere it would be emulated, and slower than fp32."""
    device = trainer.strategy.root_device
    if device.type != "cuda":
        is_fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    elif start_method(trainer) == "fork":  # asking would start CUDA here, and the children could not use it
        question = f"import torch; print(torch.cuda.get_device_capability({device.index})[0])"
        is_fast = int(subprocess.check_output([sys.executable, "-c", question])) >= 8
    else:
        is_fast = torch.cuda.get_device_capability(device)[0] >= 8
    return "bf16-mixed" if is_fast else "32-true"


@contextmanager
def lightning_session() -> Iterator[None]:
    """Hides Lightning's tips, and exits with the usual status after SIGTERM, where Lightning would report success.

    The caller gets back the settings of torch that a Trainer changes for the whole process.
    """
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels, threads = [logger.level for logger in loggers], torch.get_num_threads()
    determinism = torch.get_deterministic_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*(LeafSpec|all_gather is deprecated)")  # in Lightning's own code
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        except SIGTERMException:
            raise SystemExit(128 + signal.SIGTERM) from None
        finally:
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            torch.set_deterministic_debug_mode(determinism)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
