"""The report of `triage train`, `evaluate` and `calibrate`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules.errors import some_of
from triage.report.page import BLUE, GREY, ORANGE, Page
from triage.report.words import estimate, is_known, measures_of, number, span

MAX_POINTS = 3000
MAX_NAMED_REVIEWERS, MAX_DRAWN_CLASSES = 20, 20
WHO = {"human": "Human", "model": "Model", "system": "System"}


def training_report(folder: Path) -> str:
    page = Page(folder, f"Learning under triage: {folder.resolve().name}")
    metrics = json.loads((folder / "metrics.json").read_text())
    measure = measures_of(metrics)[-1]
    _headline(page, metrics, measure)
    if (steps := _table(folder, "ladder")) is not None:
        _ladder(page, steps, measure, metrics["has_own_truth"])
    if (curve := _table(folder, "budget_curve")) is not None:
        _budget_curve(page, curve, metrics, measure)
    if measure != "disagreement":
        _losses(
            page,
            pd.read_csv(folder / "test_errors.csv", usecols=["defer", "model_loss", "human_error"]),
            metrics["task"],
        )
    if (confusion := _table(folder, "confusion")) is not None:
        _per_class(page, confusion, measure != "disagreement")
    if (examples := _table(folder, "examples")) is not None:
        page.section(f"Examples of {metrics['measure']}s", "Those of the system's on which the model was most sure.")
        page.table(examples.fillna(""))
    if (reviewers := _table(folder, "reviewers")) is not None:
        _reviewers(page, reviewers)
    _training_curves(page, metrics)
    if "mediation" in metrics:
        page.section("Online mediation", "The trained model then mediated the test items, one by one.")
        page.table(pd.DataFrame([metrics["mediation"]]))
    return page.render()


def _table(folder: Path, name: str) -> pd.DataFrame | None:
    path = folder / f"{name}.csv"
    texts: Any = "str" if name == "examples" else dict.fromkeys(["reviewer", "truth", "decided"], "str")
    return pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=["", "nan"]) if path.exists() else None


def _headline(page: Page, metrics: dict[str, Any], measure: str) -> None:
    test, items = metrics["test"], metrics["items"]
    titles = {
        "system": f"System {measure}",
        "threshold": "Confidence threshold",
        "model": "Model alone",
        "human": "Human alone",
    }
    cards = {
        title: (number(test[key]) if is_known(test[key]) else "not known", span(test, key))
        for who, title in titles.items()
        if (key := f"{who}_{measure}") in test
    }
    page.cards(cards | {"Reviews per item": (number(test["reviews_per_item"]), f"budget {metrics['budget']:g}")})
    text = f"Measured on {items['test']:,} test items, with 95% intervals."
    if measure == "cost":
        text += f" The system's error is {estimate(test, 'system_error')}."
    if "threshold_error" in test:
        text += " The confidence threshold defers what the same model is least sure of, under the same budget."
    page.text(text)
    if metrics["features"]:
        page.text(f"Features: {some_of(metrics['features'], 200)}.")
    if items["without_human"]:
        page.text(f"{items['without_human']:,} items have no human decision to score.")
    for note in metrics["notes"]:
        page.note(note)


def _ladder(page: Page, steps: pd.DataFrame, measure: str, has_own_truth: bool) -> None:
    text = "Each step keeps the budget, adds to those above it, and is measured by replaying recorded answers."
    if not has_own_truth:
        text += " Truth is the reviewers' own majority here, which flatters every step that asks one of them."
    page.section("What is worth adopting", text)
    name, rows = f"system_{measure}", np.arange(len(steps))
    with page.figure("ladder", height=0.9 + 0.36 * len(steps)) as (axes,):
        axes.hlines(rows, steps[f"{name}_low"], steps[f"{name}_high"], color=BLUE, alpha=0.35, linewidth=7)
        axes.plot(steps[name], rows, "o", color=BLUE)
        axes.set(
            xlabel=f"Test {measure}", xlim=0, ylim=(len(steps) - 0.5, -0.5), yticks=rows, yticklabels=steps["step"]
        )
    figures = [estimate(row, name) for row in steps.to_dict("records")]
    page.table(
        pd.DataFrame(
            {"": steps["step"], measure.title(): figures, "Reviews per item": steps["reviews_per_item"].astype(float)}
        )
    )


def _budget_curve(page: Page, curve: pd.DataFrame, metrics: dict[str, Any], measure: str) -> None:
    page.section(
        "How much human time helps",
        "This model, with the threshold that each budget would give it. The line goes flat where held-out items showed "
        "no gain from more. `triage calibrate` moves a run to another budget.",
    )
    test, name = metrics["test"], f"system_{measure}"
    with page.figure("error_against_budget") as (axes,):
        axes.plot(curve["budget"], curve[name].astype(float), color=BLUE, label="System")
        axes.fill_between(
            curve["budget"], curve[f"{name}_low"], curve[f"{name}_high"], color=BLUE, alpha=0.12, linewidth=0
        )
        for who, colour, dashes in (("human", ORANGE, "--"), ("model", GREY, ":")):
            if is_known(test[f"{who}_{measure}"]):
                axes.axhline(test[f"{who}_{measure}"], color=colour, linestyle=dashes, label=f"{WHO[who]} alone")
        if is_known(test[name]):
            axes.plot(metrics["budget"], test[name], "o", color=BLUE, label="This run", clip_on=False)
        axes.set(xlabel="Budget: reviews per item", ylabel=f"Test {measure}", xlim=(0, curve["budget"].max()))
        axes.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))


def _losses(page: Page, errors: pd.DataFrame, task: str) -> None:
    meaning = "1 minus the share given to the truth" if task == "classification" else "squared error"
    page.section(
        "Who got which items",
        f"Each point is a test item, and loss is {meaning}. A good router defers items above the diagonal.",
    )
    seen = errors.dropna(subset="human_error")
    seen = seen.sample(min(len(seen), MAX_POINTS), random_state=0)
    spread = np.random.default_rng(0).uniform(-0.02, 0.02, len(seen)) * seen["human_error"].max()  # few distinct values
    with page.figure("model_against_human") as (axes,):
        for deferred, colour, name in ((0, BLUE, "Model decides"), (1, ORANGE, "Deferred")):
            chosen = seen["defer"] == deferred
            axes.scatter(
                (seen["human_error"] + spread)[chosen],
                seen["model_loss"][chosen],
                9,
                colour,
                alpha=0.5,
                linewidths=0,
                label=name,
            )
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        axes.set(xlabel="Human loss (jittered)", ylabel="Model loss")
        axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), markerscale=2)


def _per_class(page: Page, confusion: pd.DataFrame, has_truth: bool) -> None:
    text = "Recall is the share of a class's items that end with that label, among recorded answers."
    page.section("By true class" if has_truth else "By the reviewers' answer, which stands in for the truth", text)
    totals = confusion.groupby("truth", sort=False, dropna=False)[list(WHO)].sum()
    shares = confusion[list(WHO)] / totals.loc[confusion["truth"]].to_numpy().clip(1e-12)
    recalls = shares[confusion["truth"] == confusion["decided"]].set_axis(totals.index).where(totals > 0)
    table = recalls.rename(columns=lambda who: f"{WHO[who]} recall")
    table.insert(0, "Items", totals["model"].round().astype(int))
    page.table(table.rename_axis("Class").reset_index())
    if (classes := len(totals)) > MAX_DRAWN_CLASSES:
        return
    names = [name[:20] for name in totals.index]
    with page.figure("confusion", len(WHO), columns=3, height=3.4) as all_axes:
        for axes, who in zip(all_axes, WHO, strict=True):
            matrix = shares[who].to_numpy().reshape(classes, -1)[:, :classes]
            axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
            for (row, column), share in np.ndenumerate(matrix) if classes <= 6 else ():
                axes.text(column, row, f"{share:.2f}", ha="center", va="center", color="w" if share > 0.6 else "k")
            axes.set_xticks(range(classes), names, rotation=90 if classes > 2 else 0, fontsize=8)
            axes.set_yticks(range(classes) if who == "human" else [], names if who == "human" else [], fontsize=8)
            axes.set(title=WHO[who], xlabel="Decided", ylabel="Truth" if who == "human" else "")
            axes.grid(False)


def _reviewers(page: Page, reviewers: pd.DataFrame) -> None:
    page.section(
        "Reviewers",
        "Over all splits, with 95% intervals. Load is the reviews that the system gives a reviewer, per test item. "
        "Pooled accuracy is what the reviewer model expects on the same items for all, near the team's for rare "
        "reviewers.",
    )
    if "accuracy" in reviewers and len(reviewers) > MAX_NAMED_REVIEWERS:
        ranked, places = reviewers.sort_values("accuracy"), np.arange(len(reviewers))
        with page.figure("reviewers", 2, columns=1, height=2.1) as (above, below):
            above.vlines(places, ranked["accuracy_low"], ranked["accuracy_high"], color=BLUE, alpha=0.3)
            above.plot(places, ranked["accuracy"], ".", color=BLUE, markersize=3)
            above.set(ylabel="Accuracy", xticklabels=[])
            below.vlines(places, 0, ranked["load"], color=ORANGE)
            below.set(ylabel="Load", xlabel="Reviewers, by accuracy")
    busiest = reviewers.sort_values(["load", "decisions"], ascending=False)
    if "accuracy" in busiest:
        busiest["accuracy"] = [estimate(row, "accuracy") for row in busiest.to_dict("records")]
    table = busiest.drop(columns=["accuracy_low", "accuracy_high"], errors="ignore").astype({"load": float})
    page.table(table.rename(columns=lambda name: name.replace("_", " ").capitalize()))


def _training_curves(page: Page, metrics: dict[str, Any]) -> None:
    logs = []
    for path in sorted(page.folder.glob("logs/version_*/metrics.csv"), key=lambda path: int(path.parent.name[8:])):
        try:
            logs.append(pd.read_csv(path, on_bad_lines="skip").apply(pd.to_numeric, errors="coerce").set_index("step"))
        except (ValueError, KeyError):
            page.note(
                f"The log {path.relative_to(page.folder)} is damaged, so its part of the curves is missing. "
                "It may be deleted."
            )
    if not logs:
        return
    log = pd.concat(logs).groupby("step").last()
    panels = {
        "train/loss": "Training loss",
        "train/dropped": "Share filtered out",
        "val/system_error": "Validation system error",
    }
    verdicts = {
        True: "Held-out items supported the filter.",
        False: "Held-out items did not support the filter, so the weights from before it were kept.",
    }
    page.section("Training", verdicts[metrics["kept_filter"]] if "kept_filter" in metrics else "")
    with page.figure("training", len(panels), columns=3, height=2.8) as all_axes:
        for axes, (column, title) in zip(all_axes, panels.items(), strict=True):
            if column in log:
                axes.plot(log[column].dropna(), color=BLUE, marker="." if column.startswith("val") else "")
            axes.set(title=title, xlabel="Step")
