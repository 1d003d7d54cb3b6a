"""A file's own probabilities, costs, reviewers, `evaluate` and `calibrate`, as users meet them."""

import json

import numpy as np
import pandas as pd
import pytest

import triage
from tests import samples
from triage import InputError, Predictor
from triage.cli import main

FRAME, NEW = samples.scored_tickets(3000), samples.scored_tickets(400, seed=1)
DATA = {"label": "truth", "human": "rater_*", "probabilities": "p_*", "features": ["size"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("own") / "scored.csv", index=False)
    triage.train("table", path.parent / "run", data=DATA | {"path": path}, budget=0.3)
    return path.parent / "run"


@pytest.fixture(scope="module")
def team_run(run):
    triage.calibrate(run, out=run.parent / "team", budget=0.8, review={"combine": True, "choose": True, "most": 3})
    return run.parent / "team"


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_probabilities_are_recalibrated(run):
    """The truth's noise has a deviation of 0.7, so at links = 0.7 spam has the probability Φ(1)."""
    sure = Predictor(run).predict({"p_spam": 1 / (1 + np.exp(-3.5)), "p_ham": 1 / (1 + np.exp(3.5)), "size": 50})
    assert sure["p_spam"].item() == pytest.approx(0.841, abs=0.03)
    assert pd.read_csv(run / "ladder.csv")["step"].str.removeprefix("With ").tolist()[2:] == [
        "Confidence threshold",
        "Router",
        "combining",
        "choosing who",
        "second opinions",
    ]


@pytest.mark.parametrize("name", ["run", "team_run", "feature_run", "text_run"])
def test_evaluate_on_the_test_rows_repeats_the_metrics(name, request, tmp_path):
    folder, frame = request.getfixturevalue(name), FRAME if name in ("run", "team_run") else samples.tickets()
    frame[frame["id"].isin(samples.read_decisions(folder / "test_predictions.csv")["id"])].to_csv(
        tmp_path / "a.csv", index=False
    )
    assert (
        main(["evaluate", str(folder), str(tmp_path / "a.csv"), "--examples", "3", "--out", str(tmp_path / "out")]) == 0
    )
    assert metrics(tmp_path / "out")["test"] == pytest.approx(metrics(folder)["test"])
    assert len(pd.read_csv(tmp_path / "out/examples.csv")) == 3


def test_evaluate_leaves_out_what_the_run_has_learnt_from(feature_run, tickets, tmp_path):
    found = triage.evaluate(feature_run, tickets, tmp_path)
    assert 110 < found["items"]["test"] <= 120 and "has learnt from were left out" in found["notes"][0]


def test_calibrate_gives_what_a_run_under_those_terms_does(run, tmp_path):
    terms = {"budget": 0.1, "costs.miss.spam": 5, "costs.review": 0.01}
    calibrated = triage.calibrate(run, out=tmp_path / "a", **terms)["test"]
    assert calibrated == pytest.approx(triage.train(run / "config.yaml", tmp_path / "b", **terms)["test"])
    assert Predictor(tmp_path / "a").predict(NEW).equals(Predictor(tmp_path / "b").predict(NEW))
    unaware = triage.calibrate(run, out=tmp_path / "c", budget=0.1)
    rows = FRAME[FRAME["id"].isin(samples.read_decisions(run / "test_predictions.csv")["id"])]
    blind = triage.evaluate(tmp_path / "c", rows, tmp_path / "d", costs={"miss": {"spam": 5}, "review": 0.01})["test"]
    assert (
        blind["system_error"] == unaware["test"]["system_error"]
        and calibrated["system_cost"] < 0.85 * blind["system_cost"]
    )


def test_calibrate_on_a_new_file_and_for_a_target(feature_run, tmp_path):
    found = triage.calibrate(feature_run, samples.tickets(3000, seed=5), tmp_path / "a", target_error=0.16)
    assert 0 < found["test"]["deferral_rate"] < found["budget"] + 0.05 < 0.6
    assert found["calibration"]["system_error"] < 0.19
    with pytest.raises(InputError, match="No amount of review"):
        triage.calibrate(feature_run, out=tmp_path / "b", target_error=0.01)
    assert not (tmp_path / "b").exists()


def test_a_matrix_of_costs_in_any_order(run, tmp_path):
    (tmp_path / "costs.csv").write_text("truth;Spam;ham\nspam;;7,5\nham;1;0\n")
    triage.calibrate(run, out=tmp_path / "a", costs={"matrix": tmp_path / "costs.csv"})
    assert Predictor(tmp_path / "a").system.costs.matrix.tolist() == [[0, 1], [7.5, 0]]


def test_the_loop_of_answers_ends_where_the_replay_does(team_run, tmp_path):
    predictor, answers = Predictor(team_run), pd.DataFrame(columns=["item", "reviewer", "label"])
    said = NEW.melt("id", ["rater_a", "rater_b", "rater_c"], "reviewer", "label").rename(columns={"id": "item"})
    while (decisions := predictor.predict(NEW, answers=answers))["defer"].any():
        asked = decisions.query("defer == 1")[["id", "reviewer"]].rename(columns={"id": "item"})
        answers = pd.concat([answers, asked.merge(said)])
    replayed = triage.evaluate(team_run, NEW, tmp_path / "out")
    assert not answers.duplicated(["item", "reviewer"]).any() and 1 < answers["item"].value_counts().max() <= 3
    assert replayed["items"]["test"] == 400
    assert [(decisions["prediction"] != NEW["truth"]).mean(), len(answers) / 400] == pytest.approx(
        [replayed["test"][key] for key in ("system_error", "reviews_per_item")]
    )
    assert answers["reviewer"].mode()[0] == "rater_a"


def test_an_answer_is_final_unless_combined_and_overruling_shows(run, team_run):
    item, answer = (
        NEW[:1].assign(p_spam=1 - 1e-9, p_ham=1e-9),
        pd.DataFrame({"item": ["00000"], "reviewer": "newcomer", "label": "HAM"}),
    )
    final, weighed = (Predictor(folder).predict(item, answers=answer).iloc[0] for folder in (run, team_run))
    assert (final["prediction"], final["defer"], weighed["prediction"], weighed["overruled"]) == ("ham", 0, "spam", 1)


def test_capacities_prices_and_availability_are_kept(run):
    team = pd.DataFrame(
        {"reviewer": ["rater_a", "rater_b", "rater_c", "newcomer"], "capacity": [10, 25, 90, 5], "price": [0, 0, 9, 0]}
    )
    decisions = Predictor(run).predict(NEW, team=team)
    assert decisions["reviewer"].value_counts().to_dict() == {"": 360, "rater_b": 25, "rater_a": 10, "newcomer": 5}
    assert decisions["defer"].sum() == 40
    available = pd.DataFrame({"item": NEW["id"][:200], "reviewer": "rater_b"})
    deferred = Predictor(run).predict(NEW, available=available).query("defer == 1")
    assert set(deferred["reviewer"]) == {"rater_b"} and deferred.index.max() < 200


def test_capacities_within_the_budget_are_filled_from_all_items(run):
    """A reviewer who may only see items below the threshold still takes those on which they save most."""
    kept = Predictor(run).predict(NEW).query("defer == 0")
    available = pd.DataFrame({"item": kept["id"], "reviewer": "rater_a"})
    decisions = Predictor(run).predict(NEW, available=available, team={"reviewer": ["rater_a"], "capacity": [20]})
    assert set(decisions.query("defer == 1")["id"]) == set(kept.nlargest(20, "score")["id"])


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("--answers", "item,reviewer,label\n00001,a,ham\n99999,a,ham", "row 3, column 'item': '99999' is not the id"),
        ("--answers", "item,reviewer,label\n00001,a,hamm", "row 2, column 'label': 'hamm' is not a class"),
        ("--answers", "item,reviewer,label\n00001,a,ham\n00001,a,spam", "row 3, column 'label': 'spam' contradicts"),
        ("--team", "reviewer,capacity\na,-1", "row 2, column 'capacity': '-1' is no capacity"),
        ("--team", "reviewer,capacity\na,5\nb,0.5", "row 3, column 'capacity': '0.5' is no whole number"),
        ("--team", "reviewer,capacity\na,0.1\na,0.2", "row 3, column 'reviewer'"),
        ("--team", "reviewer,capacity\na,0.1\nTotal,0.1", "'Total' is a sum"),
        ("--costs.matrix", "spam,ham,truth,note\n\uff12,0,ham,x\n0,1,spam,y", "'\uff12' is not a finite number"),
        ("--costs.matrix", "truth,ham,spam\nham,0,-2\nspam,1,0", "row 2, column 'spam': '-2' is not a cost"),
        ("--costs.matrix", "truth,ham,spam\nham,0,2", "no row for the class 'spam'"),
    ],
)
def test_a_bad_table_gets_one_line_that_names_its_row(run, option, content, message, tmp_path, capsys):
    (tmp_path / "bad.csv").write_text(content)
    command = ["calibrate", run] if option.startswith("--costs") else ["predict", run, run.parent / "scored.csv"]
    assert main(list(map(str, [*command, option, tmp_path / "bad.csv", "--out", tmp_path / "out.csv"]))) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out.csv").exists()


def test_arrays_in_the_manner_of_scikit_learn(tmp_path):
    def arrays(frame):
        return frame[["p_ham", "p_spam"]].to_numpy(), frame["truth"].to_numpy(), frame.filter(like="rater")

    system = triage.TriageClassifier(0.3, combine=True, choose=True).fit(*arrays(FRAME))
    figures, decisions = system.evaluate(*arrays(NEW)), system.predict(arrays(NEW)[0])
    assert figures["system_error"] < figures["threshold_error"] < figures["model_error"]
    assert decisions["defer"].mean() == pytest.approx(figures["deferral_rate"], abs=0.01)
    system.save(tmp_path / "model")
    assert Predictor(tmp_path / "model").predict(NEW)["score"].equals(decisions["score"])
