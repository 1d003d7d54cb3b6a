"""The report of `triage mediate`."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from triage.report.page import Page, draw_band, legend_beside, line_style

COUNTS = {
    "cost": "Cost",
    "regret": "Regret",
    "requests": "Requests",
    "mistakes": "Mistakes",
    "erroneous_acceptance": "Erroneous acceptance",
    "excessive_intervention": "Excessive intervention",
    "abstention_shortfall": "Abstention shortfall",
}
HELD_OUT = {"mistakes": "Share of mistakes", "cross_entropy": "Cross-entropy", "auroc": "AUROC", "auprc": "AUPRC"}


def mediation_report(folder: Path) -> str:
    page = Page(folder, f"Online mediation: {folder.resolve().name}")
    results, curves = pd.read_csv(folder / "results.csv"), pd.read_csv(folder / "curves.csv")
    swept = list(page.config["sweep"])
    page.text(
        f"{page.config['runs']} runs of {results['rounds'].max():,} rounds. Within a run every policy sees the same "
        "stream. Regret is the cost above that of the greedy rule on a model of the whole data set. Bands and ± are "
        "one standard deviation across runs."
    )
    for setting in swept:
        page.section(f"Regret against {setting}", "Averaged over the other swept settings." if swept[1:] else "")
        with page.figure(f"sweep_{setting}") as (axes,):
            _draw(axes, results, setting, "regret", "Regret", marker="o")
            legend_beside(axes)

    page.section("At the last round")
    groups = results.groupby([*swept, "policy"], sort=False)[list(COUNTS)]
    table = groups.mean().map("{:.1f}".format) + groups.std().map(
        lambda spread: f" ± {spread:.1f}" if spread >= 0 else ""
    )
    page.table(table.rename(columns=COUNTS).reset_index())

    first = {setting: curves[setting].iloc[0] for setting in swept}
    for setting, value in first.items():
        curves = curves[curves[setting] == value]
    page.section("Regret over time", ", ".join(f"{setting} = {value}" for setting, value in first.items()))
    with page.figure("regret", height=4.6) as (axes,):
        _draw(axes, curves, "round", "regret", "Cumulative regret")
        legend_beside(axes)
    page.section("The model alone, on held-out items")
    with page.figure("held_out", len(HELD_OUT), height=3) as all_axes:
        for axes, (measure, title) in zip(all_axes, HELD_OUT.items(), strict=True):
            _draw(axes, curves, "round", f"held_out_{measure}", title)
    return page.render()


def _draw(axes: Axes, frame: pd.DataFrame, x: str, y: str, title: str, **style: str) -> None:
    policies = frame["policy"].unique().tolist()
    featured = "umpire_plus" if "umpire_plus" in policies else "umpire"
    for policy, rows in frame.dropna(subset=y).groupby("policy", sort=False):
        values = rows.groupby(x)[y]
        mean = values.mean()
        draw_band(axes, mean.index, mean, values.std().fillna(0), **line_style(policies, policy, featured), **style)
    axes.set(xlabel=x.capitalize() if x == "round" else x, ylabel=title)
