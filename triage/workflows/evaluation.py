"""`triage evaluate` and `triage calibrate`: a finished run on new labelled data, or under new terms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import InputError
from triage.config import CalibrateConfig, EvaluateConfig
from triage.decision.held_out import check_size
from triage.decision.router import OwnScore
from triage.serving.model_folder import copy_with_system, read_description, read_system
from triage.serving.predictor import Predictor
from triage.serving.tables import read_costs, read_policy
from triage.workflows.output_folder import OutputFolder
from triage.workflows.rescoring import CalibrationData, copy_record_of_seen, unseen_items
from triage.workflows.results import Scores, conclude, facts, write_results


def evaluate(run: Path, config: EvaluateConfig, folder: OutputFolder) -> dict[str, Any]:
    predictor = Predictor(run)
    items = unseen_items(predictor.bundle, run, config.data)
    predictions = predictor.predictions(items)
    system, stored = predictor.system, Scores.load(run)
    costs = read_costs(config.costs, items.classes, system.costs) if config.costs.model_fields_set else None
    scores = Scores(
        stored.held_out if stored else None,
        predictions,
        replace(items.outcomes(np.arange(len(items))), weights=items.weights),
        facts(items, {"test": len(items)}),
    )
    with folder.claimed():
        return conclude(folder, scores, write_results(folder, system, scores, costs), items, config.examples)


def calibrate(run: Path, config: CalibrateConfig, has_file: bool, folder: OutputFolder) -> dict[str, Any]:
    before, (_, description) = read_system(run), read_description(run)
    costs = read_costs(config.costs, description["classes"], before.costs)
    policy = read_policy(config.review, before.policy.budget if config.budget is None else config.budget, before.policy)
    if config.target_error is not None and config.budget is None:
        policy = replace(policy, budget=policy.most)
    # A method that ranks the items itself may rank them by cost.
    needs_model = (
        description["schema"]["kind"] != "probabilities"
        and not np.array_equal(costs.matrix, before.costs.matrix)
        and isinstance(before.router, OwnScore)
    )
    scores = None if has_file or needs_model else Scores.load(run)
    if scores is None:
        predictor = Predictor(run)
        if needs_model:
            predictor.bundle.network.method.set_costs(costs)
        scores = CalibrationData.read(predictor.bundle, run, config.data, has_file).score(predictor)
    assert scores.held_out
    if config.target_error is not None and (scores.about["measure"] != "error" or scores.outcomes.unrepresented):
        raise InputError("--target_error needs a truth column and an audit, and this log lacks one of them.")
    scores.held_out = replace(scores.held_out, costs=costs)
    check_size(len(scores.held_out.outcomes), policy)
    system = scores.held_out.calibrate(policy, config.target_error)
    folder.inherit(run, budget=system.policy.budget)
    with folder.claimed():
        copy_with_system(run, system, folder.cleared("model"))
        copy_record_of_seen(run, folder)
        return conclude(folder, scores, write_results(folder, system, scores))
