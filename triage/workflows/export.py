"""`triage export`: a run whose network is ONNX."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from datamodules.inputs.text import TextPreprocessor
from triage.config import ExportConfig
from triage.decision.held_out import check_size, some_rows
from triage.decision.predictions import Predictions
from triage.decision.system import System
from triage.serving.onnx_conversion import convert
from triage.serving.predictor import Predictor
from triage.workflows.output_folder import OutputFolder
from triage.workflows.rescoring import CalibrationData, copy_record_of_seen
from triage.workflows.results import Scores, conclude, write_results

RANGE_ITEMS = 256


def run(source: Path, config: ExportConfig, has_file: bool, folder: OutputFolder) -> dict[str, Any]:
    original = Predictor(source, "cpu")
    bundle, system = original.bundle, original.system
    data = CalibrationData.read(bundle, source, config.data, has_file)
    if data.stored and not has_file and np.array_equal(data.stored.outcomes.ids, data.items.ids[data.splits.test]):  # type: ignore[arg-type]
        before = data.stored.predictions
    else:
        before = original.predictions(data.items.take(data.splits.test))
    with TemporaryDirectory() as scratch:
        layers = 0
        if bundle.schema.kind != "probabilities":
            if isinstance(texts := getattr(bundle.preprocessor, "main", bundle.preprocessor), TextPreprocessor):
                texts.pack = False
            sample = data.items.take(data.splits.train[some_rows(len(data.splits.train), RANGE_ITEMS)])
            network, layers = convert(
                bundle, bundle.preprocessor(sample.inputs, sample.schema), Path(scratch), config.int8
            )
            bundle = replace(bundle, model=None, frozen_encoder=None, humans=None, exported=network)
        scores = data.score(Predictor(bundle))
        assert scores.held_out
        if has_file:
            check_size(len(scores.held_out.outcomes), system.policy)
            bundle.system = scores.held_out.calibrate(system.policy)
        elif layers:
            bundle.system = scores.held_out.tightened(system)
        assert bundle.system
        changes = _changes(system, before, bundle.system, scores) | {"int8_layers": layers}
        folder.inherit(source)
        with folder.claimed():
            bundle.save(folder.cleared("model"))
            copy_record_of_seen(source, folder)
            metrics = write_results(folder, bundle.system, scores)
            metrics["notes"].append(_in_words(changes, config.int8))
            return conclude(folder, scores, metrics | {"export": changes})


def _changes(system: System, predictions: Predictions, exported: System, scores: Scores) -> dict[str, int]:
    before = system.decide(predictions, scores.outcomes.ids)
    after = exported.decide(scores.predictions, scores.outcomes.ids)
    labels = before.assessment.label, after.assessment.label
    relabelled = labels[0] != labels[1] if system.costs.classes else abs(labels[0] - labels[1]) > 1e-3 * labels[0].std()
    rerouted = (before.defer != after.defer) | (before.reviewer != after.reviewer)
    return {
        "items": len(relabelled),
        "changed_labels": int(relabelled.sum()),
        "changed_deferrals": int(rerouted.sum()),
        "changed_decisions": int((relabelled | rerouted).sum()),
    }


def _in_words(changes: dict[str, int], int8: bool) -> str:
    words = (
        "The export changed {changed_decisions:,} of {items:,} test decisions: {changed_labels:,} labels, and "
        "{changed_deferrals:,} choices of whether or whom to ask."
    ).format_map(changes)
    return (
        f"{words} There is no encoder to quantise, so --int8 did nothing."
        if int8 and not changes["int8_layers"]
        else words
    )
