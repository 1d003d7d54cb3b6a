"""Labelled items for a finished run to score: a new file's, or its own."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from datamodules import catalog, seen
from datamodules.config import DataConfig, validate
from datamodules.errors import InputError
from datamodules.items import Items
from datamodules.splits import Splits, check_trainable, split
from triage.console import console
from triage.decision.held_out import MAX_HELD_OUT, HeldOut, some_rows
from triage.serving.model_folder import Bundle
from triage.serving.predictor import Predictor
from triage.workflows.inspection import short_form
from triage.workflows.on_run import own_data
from triage.workflows.output_folder import OutputFolder, stored_settings
from triage.workflows.results import Scores


def unseen_items(bundle: Bundle, run: Path, data: DataConfig) -> Items:
    """Those of a file that can be scored, and that the run has not learnt from."""
    items = catalog.read(data)
    if items.classes != bundle.classes:
        raise InputError(f"{items.inputs.path} has the classes {items.classes}, and the model has {bundle.classes}.")
    is_seen = seen.find_seen(run, items.inputs, items.schema, bundle.preprocessor)
    is_seen = np.zeros(len(items), bool) if is_seen is None else is_seen
    is_kept = ~is_seen & (items.is_checked if items.weights is None else items.weights > 0)
    if not is_kept.any():
        raise InputError(f"The run in {run} has learnt from every item of {items.inputs.path} that can be scored.")
    notes = [f"{is_seen.sum():,} items that the run has learnt from were left out."] * bool(is_seen.any())
    items = items.take(np.flatnonzero(is_kept))
    items = replace(items, reading=replace(items.reading, notes=[*items.reading.notes, *notes]))
    console.print(short_form(items))
    return items


@dataclass
class CalibrationData:
    """A new file is split anew, and all but its test items are held out. The run's own data keeps its splits."""

    items: Items
    splits: Splits
    seed: int
    file: DataConfig | None
    stored: Scores | None
    filters: bool
    """Whether the network's method does."""

    @classmethod
    def read(cls, bundle: Bundle, run: Path, data: DataConfig, has_file: bool) -> "CalibrationData":
        """Without a file, what the run was last calibrated on."""
        stored, seed = Scores.load(run), stored_settings(run).get("seed", 0) if (run / "config.yaml").is_file() else 0
        if not has_file and stored and "file" in stored.about:
            data, has_file = (
                validate(DataConfig, stored.about["file"] | data.model_dump(exclude_unset=True), "data"),
                True,
            )
        items = unseen_items(bundle, run, data) if has_file else _own_items(run, data)
        check_trainable(items, splits := split(items, seed))
        return cls(
            items, splits, seed, data if has_file else None, stored, bool(bundle.model and bundle.model.method.filters)
        )

    def score(self, predictor: Predictor) -> Scores:
        items, earlier = self.items, self.stored.held_out if self.stored else None
        rows = self.splits.held_out
        if self.file or items.schema.kind == "probabilities":
            rows = np.union1d(self.splits.train[items.is_scored[self.splits.train]], rows)
        else:
            rows = rows[some_rows(len(rows), MAX_HELD_OUT)]
        held_out = HeldOut(
            predictor.predictions(items.take(rows)),
            items.outcomes(rows),
            predictor.system.costs,
            earlier.moves_labels if earlier else not self.filters,
            earlier.unscored if earlier and not self.file else None,
            self.seed,
        )
        scores = Scores.of(items, self.splits, held_out, rows, predictor.predictions(items.take(self.splits.test)))
        scores.about |= {"file": self.file.model_dump(mode="json")} if self.file else {}
        return scores


def copy_record_of_seen(run: Path, folder: OutputFolder) -> None:
    for name in (seen.FILE_NAME, seen.FORMAT_1_FILE_NAME, ".data"):
        if (run / name).is_file():
            shutil.copyfile(run / name, folder / name)


def _own_items(run: Path, changes: DataConfig) -> Items:
    items = catalog.read(own_data(run, changes))
    recorded = (run / ".data").read_text() if (run / ".data").is_file() else ""
    if recorded not in ("", items.digest(), items.reading.rules == 1 and items.digest_of_format_1()):
        raise InputError(f"{items.inputs.path} has changed since the run in {run} read it. Pass it as a new file.")
    return items
