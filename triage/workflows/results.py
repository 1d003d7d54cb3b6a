"""From a system and its scores to the files of a run: figures, tables, and the report's sources."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from datamodules.files.formulas import defuse
from datamodules.items import Items
from datamodules.reviews import Outcomes
from datamodules.splits import Splits
from triage.console import console, print_table
from triage.decision import overview
from triage.decision.costs import Costs
from triage.decision.figures import Performance, summary
from triage.decision.held_out import HeldOut
from triage.decision.predictions import Predictions
from triage.decision.storage import load_arrays, save_arrays
from triage.decision.system import System
from triage.report.training import training_report
from triage.report.words import DISAGREEMENT_NOTE, estimate, measures_of, unseen_note
from triage.serving.csv_output import write_csv
from triage.serving.predictor import decisions_frame
from triage.workflows import tracking
from triage.workflows.output_folder import OutputFolder

SCORES = "scores.npz"
MAX_CONFUSION_CLASSES = 100
EXAMPLE_COLUMNS, EXAMPLE_CHARACTERS = 12, 400


@dataclass
class Scores:
    """All that `triage calibrate` needs of a run, besides its model."""

    held_out: HeldOut | None
    predictions: Predictions
    outcomes: Outcomes
    """With `predictions`, of the test items."""
    about: dict[str, Any]
    """Plain facts about the data."""
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    """Each split's positions among the held-out items."""

    @classmethod
    def of(cls, items: Items, splits: Splits, held_out: HeldOut, rows: np.ndarray, test: Predictions) -> "Scores":
        """`rows` are the held-out items' positions."""
        about = facts(items, {name: len(part) for name, part in splits._asdict().items()})
        parts = {name: np.flatnonzero(np.isin(rows, getattr(splits, name))) for name in ("validation", "calibration")}
        return cls(held_out, test, items.outcomes(splits.test), about, parts)

    def save(self, folder: Path) -> None:
        save_arrays(vars(self), folder / SCORES)

    @classmethod
    def load(cls, folder: Path) -> "Scores | None":
        return cls(**load_arrays(folder / SCORES)) if (folder / SCORES).is_file() else None


def facts(items: Items, sizes: dict[str, int]) -> dict[str, Any]:
    reviewers, reading = items.reviewers(), items.reading
    counts = {"without_human": int(np.isnan(items.human_error).sum()), "without_label": reading.unlabelled}
    return {
        "classes": items.classes,
        "features": items.schema.features,
        "has_own_truth": "truth" in reading.roles.values(),
        "measure": "disagreement" if reading.lacks_truth else "error",
        "items": sizes | counts | {"ties": int(items.is_tied.sum())},
        "notes": reading.remarks,
        "reviewers": None if reviewers is None or reading.lacks_truth else reviewers.to_dict("list"),
    }


def write_results(
    folder: OutputFolder,
    system: System,
    scores: Scores,
    costs: Costs | None = None,
    known: dict[str, Performance] | None = None,
) -> dict[str, Any]:
    """Write the tables, and return the metrics. Under other `costs` than the system's, there is no overview.

    `known` are the system's performances on the test items, if those have been replayed already.
    """
    about, held_out, test = scores.about, scores.held_out, (scores.predictions, scores.outcomes)
    performances = known or system.performances(*test, costs)
    metrics: dict[str, Any] = {"test": summary(performances, scores.outcomes)}
    notes = [*about["notes"], unseen_note(metrics["test"], scores.outcomes.unrepresented)]
    if held_out:
        metrics |= _held_out_figures(held_out, system, scores.parts)
        notes.append(held_out.shortfall(system.policy))
    if about["measure"] == "disagreement":
        metrics = {name: _as_disagreement(figures) for name, figures in metrics.items()}
        notes.append(DISAGREEMENT_NOTE)
    elif held_out and costs is None:
        sampled, part = held_out.sample(2 * overview.MAX_ITEMS), overview.sample(*test)
        write_csv(overview.budget_curve(sampled, system, *part), folder / "budget_curve.csv")
        write_csv(overview.ladder(sampled, system, *part, about["has_own_truth"]), folder / "ladder.csv")
    _write_items(folder, system, scores, performances)
    return metrics | {
        "budget": system.policy.budget,
        "threshold": system.threshold.low,
        "task": "classification" if about["classes"] else "regression",
        "measure": about["measure"],
        "has_own_truth": about["has_own_truth"],
        "features": about["features"],
        "items": about["items"],
        "notes": list(filter(None, notes)),
    }


def conclude(
    folder: OutputFolder,
    scores: Scores,
    metrics: dict[str, Any],
    items: Items | None = None,
    examples: int = 0,
    wandb_run: Any = None,
    tables: dict[str, pd.DataFrame] | None = None,
) -> dict[str, Any]:
    """Write the rest. The report comes last, since it marks the folder as finished."""
    if (folder / "model").is_dir():
        scores.save(folder.path)
    folder.write_json("metrics.json", metrics)
    if examples and items is not None:
        _write_examples(folder, items, examples, metrics["measure"])
    report = training_report(folder.path)
    tracking.publish(
        wandb_run, folder, {key: value for key, value in metrics.items() if key != "notes"}, **tables or {}
    )
    folder.write("report.html", report)
    _print_summary(metrics, folder, [] if items is None else items.reading.remarks)
    return metrics


def _write_examples(folder: OutputFolder, items: Items, count: int, measure: str) -> None:
    """The system's worst errors, with their inputs."""
    errors, decided = (
        pd.read_csv(folder / f"test_{name}.csv", dtype={"id": "str"}, keep_default_na=False, na_values=[""])
        for name in ("errors", "predictions")
    )
    worst = errors[errors[f"system_{measure}"] > 0].nlargest(count, [f"system_{measure}", "model_loss"])
    inputs = items.inputs.take(pd.Index(defuse(pd.Series(items.ids))).get_indexer(worst["id"]))
    shown = worst[["id", "label", "defer"]].assign(prediction=decided["prediction"])
    cells = {
        f"input: {name}": inputs.text(name).str.slice(0, EXAMPLE_CHARACTERS).to_numpy()
        for name in items.schema.inputs[:EXAMPLE_COLUMNS]
    }
    write_csv(shown.assign(**cells), folder / "examples.csv")


def _print_summary(metrics: dict[str, Any], folder: OutputFolder, already_said: list[str]) -> None:
    test = metrics["test"]
    names = {"human": "Human alone", "model": "Model alone", "threshold": "Confidence threshold", "system": "System"}
    reviews = {"human": 1, "model": 0, "threshold": test.get("threshold_reviews"), "system": test["reviews_per_item"]}
    measures = measures_of(metrics)
    rows = [
        (title, *(estimate(test, f"{name}_{measure}") for measure in measures), f"{reviews[name]:.1%}")
        for name, title in names.items()
        if f"{name}_{measures[0]}" in test
    ]
    print_table(
        f"Test items, budget {metrics['budget']:g}", ["", *(f"{m.title()} (95%)" for m in measures), "Reviews"], rows
    )
    for note in (note for note in metrics["notes"] if note not in already_said):
        console.print(note)
    console.print(f"Report: {folder / 'report.html'}")


def _held_out_figures(held_out: HeldOut, system: System, parts: dict[str, np.ndarray]) -> dict[str, Any]:
    if not parts:
        return {}
    performances = {
        "system": held_out.performance(system.policy),
        "model": held_out.performance(replace(system.policy, budget=0)),
        "human": Performance.of_human(held_out.outcomes, held_out.costs),
    }
    return {
        name: summary({key: each.take(rows) for key, each in performances.items()}, held_out.outcomes.take(rows))
        for name, rows in parts.items()
    }


def _as_disagreement(figures: dict[str, float]) -> dict[str, float]:
    """Errors and costs are not known. Reviewers agree with themselves, so there is no figure for them."""
    renamed = {
        key.replace("_error", "_disagreement"): value for key, value in figures.items() if not key.startswith("human")
    }
    return renamed | {key: np.nan for key in figures if "_error" in key or "_cost" in key}


def _write_items(folder: OutputFolder, system: System, scores: Scores, performances: dict[str, Performance]) -> None:
    outcomes, classes = scores.outcomes, scores.about["classes"]
    assert outcomes.ids is not None
    turn, played = system.decide(scores.predictions, outcomes.ids), system.replay(scores.predictions, outcomes)
    write_csv(decisions_frame(outcomes.ids, turn, system, classes), folder / "test_predictions.csv")
    errors = {f"{name}_error": performances[name].error.values for name in ("model", "human", "system")}
    table = pd.DataFrame(
        {
            "id": outcomes.ids,
            "label": _truth_names(outcomes.truth, classes),
            "defer": (performances["system"].deferred > 0).astype(np.int64),
            # 0/1 errors would put every item on one of two lines.
            "model_loss": 1 - (turn.assessment.probabilities * outcomes.truth).sum(1)
            if classes
            else errors["model_error"],
        }
        | errors
    )
    write_csv(
        table.rename(columns=lambda name: name.replace("error", scores.about["measure"])), folder / "test_errors.csv"
    )
    if 0 < len(classes) <= MAX_CONFUSION_CLASSES:
        names = pd.MultiIndex.from_product([classes, [*classes, ""]], names=["truth", "decided"])
        counts = {who: matrix.ravel() for who, matrix in overview.confusions(played, outcomes).items()}
        write_csv(pd.DataFrame(counts, names).reset_index(), folder / "confusion.csv")
    if scores.about["reviewers"]:
        reviewers = pd.DataFrame(scores.about["reviewers"])
        if classes:
            right, count = reviewers["accuracy"] * reviewers["decisions"], reviewers["decisions"]
            for side, level in {"low": 0.025, "high": 0.975}.items():  # Jeffreys' interval
                reviewers[f"accuracy_{side}"] = betaincinv(right + 0.5, count - right + 0.5, level)
        figures = overview.reviewer_figures(system, played, scores.predictions, outcomes)
        write_csv(reviewers.join(figures, "reviewer"), folder / "reviewers.csv")


def _truth_names(truth: np.ndarray, classes: list[str]) -> np.ndarray:
    if not classes:
        return truth[:, 0]
    names = np.array(classes, object)[truth.argmax(1)]
    for row in np.flatnonzero(truth.max(1) < 1):
        names[row] = " or ".join(classes[k] for k in np.flatnonzero(truth[row]))
    return names
