"""A command's `--out` folder: new, or interrupted under the same settings, and never finished."""

import json
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel

from datamodules.errors import InputError
from datamodules.files.storage import atomic
from triage.settings import flatten, merge

if TYPE_CHECKING:
    from datamodules.items import Items

# They change where and how visibly the work runs, not what comes of it.
FREE_TO_CHANGE = ("workers", "checkpoint_every", "trainer.enable_progress_bar", "wandb.offline")
RUN_FORMAT = 3


def is_first_process() -> bool:
    """Whether this process writes. Known before Lightning starts, from what torchrun, Lightning and SLURM set."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    names = ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in names)


def has_progress(directory: Path) -> bool:
    """Return whether `directory` holds a checkpoint or a finished part of a comparison."""
    return any(directory.glob("checkpoints/*.ckpt")) or any(directory.glob("parts/*.json"))


def read_run_format(directory: Path) -> int:
    """Return the format that the run in `directory` began in: RUN_FORMAT for a new run, and 2 for formats 1 and 2."""
    if not has_progress(directory):
        return RUN_FORMAT
    return int(path.read_text()) if (path := directory / ".format").exists() else 2


def add_earlier_defaults(overrides: dict[str, Any], directory: Path) -> dict[str, Any]:
    """If a run of format 1 or 2 was interrupted in `directory`, add what were then the defaults to `overrides`."""
    if read_run_format(directory) > 2:
        return overrides
    stored = stored_settings(directory)
    if stored["model"]["max_tokens"] == 128:
        overrides = {"model.max_tokens": 128} | overrides
    if stored["data"].get("rules", 1) > 1:
        return overrides
    since = {"gpu_batch_size": None, "max_visits": None, "model.linear": False, "model.frozen_layers": 0}
    texts = {"model.pooling": "mean", "model.prompt": "", "model.encoder_dropout": True}
    return overrides | since | texts | {"data.rules": 1, "model.crop": stored["model"]["crop"]}


def stored_settings(folder: Path) -> dict[str, Any]:
    try:
        stored = yaml.safe_load((folder / "config.yaml").read_bytes())
        stored["data"]["name"]
    except (OSError, yaml.YAMLError, TypeError, KeyError) as error:
        raise InputError(
            f"{folder / 'config.yaml'} is missing or damaged. Put back a copy, or choose a new --out."
        ) from error
    return stored


def _has_digest(folder: Path, items: "Items | None", digest: str) -> bool:
    stored = (folder / ".data").read_text()
    return stored == digest or (
        items is not None and len(items) * len(items.classes) < 10**8 and stored == items.digest_of_format_1()
    )


class OutputFolder:
    """`report.html` is written last, and marks the work as finished."""

    def __init__(self, path: Path, config: BaseModel, source: str | Path | None = None) -> None:
        """`source` is the config's file, if that may lie in an earlier run."""
        self.path, self._source, self.format_version = path, source, read_run_format(path)
        self.settings = config.model_dump(mode="json", fallback=lambda value: f"<{type(value).__name__}>")
        self._given = config.model_dump(mode="json", exclude_unset=True, include={"costs", "review"})
        if is_first_process():
            self._check()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @contextmanager
    def claimed(self, items: "Items | None" = None) -> Iterator[None]:
        """Hold the folder against other writers, and record what is being run on what."""
        if not is_first_process():
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is writing to {self.path}.") from None
        with lock:
            self._check()
            data_digest = "" if items is None else items.digest()
            if has_progress(self.path) and not _has_digest(self.path, items, data_digest):
                raise InputError(f"The data has changed since {self.path} was interrupted. Choose a new --out.")
            earlier = Path(self._source or "").parent
            if (
                Path(self._source or "").name == "config.yaml"
                and (earlier / ".data").is_file()
                and not _has_digest(earlier, items, data_digest)
            ):
                warnings.warn(
                    f"The data is not what the run in {earlier} read, so its figures will differ.", stacklevel=1
                )
            self.write("config.yaml", yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))
            self.write(".data", data_digest)
            self.write(".format", str(self.format_version))
            yield

    def name_features(self, items: "Items") -> None:
        """So that `config.yaml` holds those that were chosen by default."""
        self.settings["data"]["features"] = items.schema.features

    def inherit(self, run: Path, **changes: Any) -> None:
        """Record the settings of the run that this one is made from, under this command's own."""
        earlier = stored_settings(run) if (run / "config.yaml").is_file() else {"data": self.settings["data"]}
        self.settings = merge(earlier, self._given | changes)
        self.settings["data"].setdefault("rules", 1)

    def cleared(self, name: str) -> Path:
        """A subfolder's path, without what an attempt left that stopped before its report."""
        shutil.rmtree(self / name, ignore_errors=True)
        return self / name

    def write(self, name: str, text: str) -> None:
        with atomic(self / name) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def write_json(self, name: str, values: Any) -> None:
        """JSON has no NaN or infinity, so a figure that is not known is null."""
        self.write(name, json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2) + "\n")

    def _check(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; --out takes a folder.")
        if not (self / ".lock").exists() and not (self / ".data").exists() and any(self.path.glob("*")):
            raise InputError(f"{self.path} holds other files. Choose a new or empty --out.")
        if (self / "report.html").exists() or ((self / "metrics.json").exists() and not has_progress(self.path)):
            raise InputError(f"{self.path} holds a finished run, which is never overwritten. Choose a new --out.")
        if has_progress(self.path):
            before, now = flatten(stored_settings(self.path)), flatten(self.settings)
            now["data.features"] = now["data.features"] or before["data.features"]  # the data's digest covers defaults
            keys = before.keys() | now.keys() if "review.most" in before else before.keys() - {"data.features"}
            changed = [
                key
                for key in before | now
                if key in keys and before.get(key) != now.get(key) and key not in FREE_TO_CHANGE
            ]
            if changed:
                changes = "; ".join(f"{key} was {before.get(key)!r} and is {now.get(key)!r}" for key in changed)
                raise InputError(
                    f"{self.path} was interrupted under other settings: {changes}. Undo that, or choose a new --out."
                )
