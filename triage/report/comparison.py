"""The report of `triage compare`."""

import math
from pathlib import Path

import pandas as pd

from triage.report.page import GREY, Page, draw_band, legend_beside, line_style
from triage.report.words import number

REFERENCE = "selective"


def comparison_report(folder: Path) -> str:
    page = Page(folder, f"Methods across budgets: {folder.resolve().name}")
    results = pd.read_csv(folder / "results.csv")
    measure, words = measure_of(results)
    results["measure"] = results[measure]
    best = _ranking(results).columns[0]
    page.section("Which method", recommendation(results))
    _error_against_budget(page, results, best, words)
    if REFERENCE in set(results["method"]) and results["method"].nunique() > 1:
        _paired_differences(page, results, best, words)
    _budgets_needed(page, results)
    page.section("Share deferred", "The budget is a ceiling. What would not help goes unused.")
    page.table(_by_budget(results, "deferral_rate").map("{:.1%}".format).reset_index())
    return page.render()


def measure_of(results: pd.DataFrame) -> tuple[str, str]:
    """The column to show, and its name. Where some deferred items have no recorded answer, that is an upper bound."""
    words = "error" if results["calibration_cost"].equals(results["calibration_error"]) else "cost"
    if results[f"system_{words}"].isna().any():
        return f"system_{words}_high", f"{words} at most"
    return f"system_{words}", words


def recommendation(results: pd.DataFrame) -> str:
    """Chosen on the calibration split, where each item met a router and a break-even fitted without it."""
    errors = _ranking(results)
    best, *others = errors.columns
    choice = (
        f"Use {best}: it has the lowest cost on the calibration split, {number(errors[best].mean())}, averaged over "
        "the budgets."
    )
    if not others:
        return f"Only {best} was run."
    if len(errors) < 2:
        return f"{choice} One seed cannot tell a win from a tie; pass more --seeds."
    behind = errors[others].sub(errors[best], axis=0)
    tied = behind.columns[behind.mean() <= 2 * behind.sem()].tolist()
    if tied:
        return f"{choice} It ties with {', '.join(tied)} (within two standard errors of the paired difference)."
    return f"{choice} It beats every other by more than two standard errors of the paired difference."


def _ranking(results: pd.DataFrame) -> pd.DataFrame:
    """Seeds by methods, the best method first."""
    errors = results.pivot_table("calibration_cost", "seed", "method", sort=False)
    return errors[errors.mean().sort_values(kind="stable").index]


def _by_budget(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    return results.pivot_table(measure, "method", "budget", sort=False).rename(columns="b = {:g}".format)


def _error_against_budget(page: Page, results: pd.DataFrame, best: str, words: str) -> None:
    several_seeds, kind = results["seed"].nunique() > 1, words.split()[0]
    page.section(
        f"Test {words} against budget",
        f"Bands are two standard errors across {'seeds' if several_seeds else 'test items'}. The oracle rule sees each "
        f"item's label and votes, so no router on the model of {best} can go below it.",
    )
    methods = results["method"].unique().tolist()
    with page.figure("error_against_budget", height=4.8, as_pdf=True) as (axes,):
        for method, rows in results.groupby("method", sort=False):
            by_budget = rows.groupby("budget")
            mean = by_budget["measure"].mean()
            margin = 2 * by_budget["measure"].sem() if several_seeds else by_budget[f"system_{kind}_high"].mean() - mean
            draw_band(axes, mean.index, mean, margin, marker=".", **line_style(methods, method, best))
        oracle = results[results["method"] == best].groupby("budget")[f"oracle_{kind}"].mean()
        axes.plot(oracle, color=GREY, linestyle=":", label="oracle rule")
        axes.axhline(results[f"human_{kind}"].mean(), color=GREY, linestyle="--", label="human alone")
        axes.set(xlabel="Budget", ylabel=f"System {words}")
        legend_beside(axes)
    page.table((table := _by_budget(results, "measure")).reset_index())
    latex = table.rename_axis(index=None, columns=None).style.format(number).format_index(escape="latex")
    (page.folder / "results.tex").write_text(latex.to_latex(hrules=True).replace("–", "--"), encoding="utf-8")


def _paired_differences(page: Page, results: pd.DataFrame, best: str, words: str) -> None:
    page.section(
        f"Difference from {REFERENCE}",
        "On the same splits, against a plain confidence threshold. Below zero is better; ± is one standard error.",
    )
    errors = results.pivot_table("measure", ["budget", "seed"], "method", sort=False)
    differences = errors.sub(errors[REFERENCE], axis=0).drop(columns=REFERENCE).groupby("budget")
    mean, error = differences.mean(), differences.sem()
    with page.figure("paired_differences") as (axes,):
        for method in mean:
            style = line_style(list(errors), method, best)
            draw_band(axes, mean.index, mean[method], error[method].fillna(0), marker=".", **style)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set(xlabel="Budget", ylabel=f"System {words} minus {REFERENCE}'s")
        legend_beside(axes)
    decimals = max(0, 2 - math.floor(math.log10(errors.mean(axis=None) or 1)))  # as many as the errors have
    table = mean.map(f"{{:+z.{decimals}f}}".format)
    table += error.map(lambda value: f"\n± {value:.{decimals}f}" if value >= 0 else "")
    page.table(table.T.rename(columns="b = {:g}".format).reset_index())


def _budgets_needed(page: Page, results: pd.DataFrame) -> None:
    human, target = results["human_error"].mean(), page.config["target_error"]
    goals = {f"To match the human alone ({number(human)})": human} if human >= 0 else {}
    if target is not None:
        goals[f"To reach {target:g}"] = target
    if not goals:
        return
    errors = (
        results.assign(error=results["system_error"].fillna(math.inf))
        .pivot_table("error", "budget", "method", sort=False)
        .sort_index()
    )
    needed = {
        heading: (errors <= goal + 1e-9).apply(lambda met: f"{met.idxmax():g}" if met.any() else "not reached")
        for heading, goal in goals.items()
    }
    page.section(
        "How much human time",
        "The smallest of the budgets tried at which the mean test error is low enough. It is a point estimate: "
        "`triage calibrate --target_error` gives a budget with 95% confidence.",
    )
    page.table(pd.DataFrame(needed).reset_index())
