import pandas as pd
import pytest

import triage
from tests import samples
from triage.report.comparison import recommendation
from triage.workflows import comparison

SMALL = {"data.size": 1000, "trainer.max_epochs": 4, "warmup": 0.5}
GRID = {"methods": ["selective", "triage", "triage_paper", "realizable"], "budgets": [0, 0.2, 0.5], "seeds": [3]}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return triage.compare("demo", tmp_path_factory.mktemp("compare"), **SMALL, **GRID)


@pytest.mark.parametrize("method", GRID["methods"])
def test_shared_work_gives_what_a_run_of_its_own_does(results, method, tmp_path):
    row = results.query("method == @method and budget == 0.5").iloc[0].dropna()
    test = triage.train("demo", tmp_path, method=method, budget=0.5, seed=3, alpha=row.get("alpha"), **SMALL)["test"]
    assert test == pytest.approx(row[list(test)].to_dict())


def test_every_cell_is_there_and_above_its_oracle(results):
    assert len(results) == 12
    assert (results["oracle_error"] <= results["system_error"] + 1e-9).all()
    assert (results.query("budget == 0")["deferral_rate"] == 0).all()


def test_without_a_budget_triage_is_ordinary_training(results):
    errors = results.query("budget == 0").set_index("method")["system_error"]
    assert errors["triage"] == errors["selective"]


def test_an_interrupted_comparison_does_only_what_is_left(results, tmp_path, monkeypatch):
    train, started = comparison._train, []

    def interrupted_once(*arguments):
        started.append(arguments[2])
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(comparison, "_train", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        triage.compare("demo", tmp_path, **SMALL, **GRID)
    pd.testing.assert_frame_equal(triage.compare("demo", tmp_path, **SMALL, **GRID), results)
    assert started == ["selective", *["triage"] * 4, *["triage_paper"] * 3, *["realizable"] * 3]


def test_the_recommendation_reads_validation_data_and_names_ties():
    errors = {"a": [0.10, 0.20, 0.15], "b": [0.12, 0.19, 0.15], "c": [0.13, 0.23, 0.19]}
    rows = [
        {"method": method, "seed": seed, "calibration_cost": error, "system_error": 1 - error}
        for method in errors
        for seed, error in enumerate(errors[method])
    ]
    advice = recommendation(pd.DataFrame(rows))
    assert advice.startswith("Use a:")
    assert "ties with b (" in advice


def test_the_filter_pays_on_the_demo(tmp_path):
    errors = triage.compare("demo", tmp_path, methods=["triage", "full_automation"], budgets=0.3, seeds=0)
    assert errors["system_error"][0] < 0.75 * errors["system_error"][1]


def test_the_filter_pays_on_the_synthetic_regression(tmp_path):
    errors = triage.compare("synthetic", tmp_path, methods="triage", budgets=[0, 1], seeds=0)["system_error"]
    assert errors[1] < 0.17 * errors[0]


def test_teams_on_a_files_own_probabilities(tmp_path):
    team = pd.DataFrame({"reviewer": ["rater_a", "rater_c"], "capacity": 0.1})
    data = {"path": samples.scored_tickets(1500), "label": "truth", "human": "rater_*", "probabilities": "p_*"}
    methods = ["triage", "selective", "team_one_vs_all", "deccaf"]
    results = triage.compare(
        "table",
        tmp_path,
        data=data,
        review={"team": team},
        methods=methods,
        budgets=0.4,
        seeds=0,
        trainer={"max_epochs": 3},
    )
    assert (results["reviews_per_item"] <= 0.2).tolist() == [True, False, True, True]
    assert r"team\_one\_vs\_all &" in (tmp_path / "results.tex").read_text()
    assert (tmp_path / "figures/error_against_budget.pdf").read_bytes().startswith(b"%PDF")
