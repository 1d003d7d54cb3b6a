"""`predict --audit`, and its log in `evaluate` and `train`. The reviewers are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import triage
from tests import samples
from tests.decision import worlds
from triage import InputError, Predictor
from triage.decision.policy import Policy

NEW = samples.scored_tickets(4000, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = {"path": samples.scored_tickets(4000), "label": "truth", "human": "rater_*", "probabilities": "p_*"}
    triage.train("table", out := tmp_path_factory.mktemp("audit") / "run", data=data, budget=0.3)
    return out


def log_of(run, items, audit):
    """People answer, and the truth is found, only where they were asked."""
    decisions = Predictor(run).predict(items, audit=audit)
    is_asked = decisions["defer"] == 1
    log = items.drop(columns=["rater_a", "rater_b", "rater_c"], errors="ignore").join(
        decisions[["prediction", "defer", "score", "propensity"]]
    )
    return log.assign(answer=items["rater_a"].where(is_asked), truth=items["truth"].where(is_asked))


def test_the_audit_is_seeded_and_fits_in_the_budget(run):
    plain, audited = (Predictor(run).predict(NEW, audit=share) for share in (None, 0.1))
    others = audited[audited["propensity"] < 1]
    assert set(others["propensity"]) == {0.1} and others["defer"].mean() == pytest.approx(0.1, abs=0.02)
    assert 0.26 < audited["defer"].mean() <= 0.3 and "propensity" not in plain
    assert audited.query("propensity == 1")["score"].min() >= others["score"].max()
    assert Predictor(run).predict(NEW[::-1], audit=0.1)["defer"][::-1].tolist() == audited["defer"].tolist()
    with pytest.raises(InputError, match="fit in the budget of 0.3"):
        Predictor(run).predict(NEW, audit=0.31)


def test_caps_and_capacities_count_the_audit(run):
    team = pd.DataFrame({"reviewer": ["rater_a", "rater_c"], "capacity": [150, 300]})
    drawn = Predictor(run).predict(NEW, audit=0.05).query("propensity < 1 and defer == 1").index
    for decisions in (
        Predictor(run).predict(NEW, audit=0.05, **cap) for cap in ({"max_deferred": 450}, {"team": team})
    ):
        assert 400 < decisions["defer"].sum() <= 450 and decisions["defer"][drawn].all()
    assert (decisions["reviewer"].value_counts()[team["reviewer"]].to_numpy() <= team["capacity"]).all()
    for cap in ({"max_deferred": 20}, {"team": team.assign(capacity=5)}):
        with pytest.raises(InputError, match="Lower --audit"):
            Predictor(run).predict(NEW, audit=0.05, **cap)


def test_an_audited_item_is_asked_about_once(run, tmp_path):
    triage.calibrate(run, out=tmp_path, budget=0.8, review={"combine": True, "most": 3})
    first = Predictor(tmp_path).predict(NEW, audit=0.2)
    asked = first[first["defer"] == 1]
    disputes = pd.DataFrame(
        {"item": asked["id"], "reviewer": "rater_c", "label": np.where(asked["prediction"] == "ham", "spam", "ham")}
    )
    second = Predictor(tmp_path).predict(NEW, audit=0.2, answers=disputes)
    assert second["propensity"].equals(first["propensity"])
    assert second.groupby("propensity")["defer"].any().to_dict() == {0.2: False, 1: True}


def test_weights_on_paper():
    """Two certain items stand for themselves, and two audited ones for the eight others."""
    log = pd.DataFrame({"x": range(10), "defer": [1] * 4 + [0] * 6, "propensity": [1, 1] + [0.1] * 8})
    log["answer"] = log["truth"] = ["a", "b"] * 2 + [None] * 6
    assert triage.load(log).weights.tolist() == [1, 1, 4, 4]
    assert triage.load(log[:4]).weights.tolist() == [1, 1, 10, 10]
    assert triage.load(log.assign(truth=["a", None, "a", "b"] + [None] * 6)).weights.tolist() == [2, 0, 4, 4]
    assert triage.load(log.assign(truth=["a", "b"] * 5)).weights is None
    for broken, message in {1: "only deferred items", 7: "not a chance"}.items():
        with pytest.raises(InputError, match=message):
            triage.load(log.assign(propensity=[1, 1] + [broken] * 8))


def test_a_feature_called_propensity_stays_a_feature():
    frame = samples.tickets().assign(propensity=np.random.default_rng(0).random(600)).drop(columns="body")
    items = triage.load(frame, label="truth", human="rater_*")
    assert items.weights is None and "propensity" in items.schema.features


def test_the_interval_covers_the_error_and_narrows_with_the_audit():
    system, widths = worlds.held_out(3000, 0).calibrate(Policy(0.3)), []
    true = system.evaluate(*worlds.world(400_000, 1))["system_error"]
    for share in (0.02, 0.2):
        found = []
        for seed in range(2, 152):
            predictions, outcomes = worlds.world(3000, seed)
            turn = system.auditing(share).decide(predictions, outcomes.ids)
            weighed = replace(outcomes, weights=1 / turn.propensity)
            rows = np.flatnonzero(turn.defer)
            found.append(system.evaluate(predictions.take(rows), weighed.take(rows)))
        figures = pd.DataFrame(found)
        assert ((figures["system_error_low"] <= true) & (true <= figures["system_error_high"])).mean() >= 0.92
        assert figures["system_error"].mean() == pytest.approx(true, abs=0.006)
        widths.append((figures["system_error_high"] - figures["system_error_low"]).mean())
    assert widths[1] < 0.45 * widths[0]


def test_a_log_of_all_items_or_of_the_reviewed_ones_gives_the_error(run, tmp_path):
    log, true = (
        log_of(run, NEW, 0.1),
        triage.evaluate(run, NEW.drop(columns=["rater_b", "rater_c"]), tmp_path / "all")["test"],
    )
    for name, rows in {"whole": log, "reviewed": log[log["defer"] == 1]}.items():
        found = triage.evaluate(run, rows, tmp_path / name)["test"]
        assert found["system_error_low"] < true["system_error"] < found["system_error_high"]
        assert found["model_error"] == pytest.approx(true["model_error"], abs=0.03)
        assert found["deferral_rate"] == pytest.approx(true["deferral_rate"], abs=0.03)
    calibrated = triage.calibrate(run, log, tmp_path / "calibrated", budget=0.2)
    assert calibrated["budget"] == 0.2 and 0.1 < Predictor(tmp_path / "calibrated").predict(NEW)["defer"].mean() < 0.2


@pytest.mark.parametrize("dropped", [[], ["truth"]])
def test_without_an_audit_there_are_only_bounds(run, dropped, tmp_path):
    decisions = Predictor(run).predict(NEW)
    log = log_of(run, NEW, 0.1).drop(columns=dropped).assign(defer=decisions["defer"], propensity=decisions["defer"])
    log["answer"], measure = NEW["rater_a"].where(log["defer"] == 1), "disagreement" if dropped else "error"
    log = log if dropped else log.assign(truth=NEW["truth"].where(log["defer"] == 1))
    found = triage.evaluate(run, log, tmp_path / "out")["test"]
    assert found["deferral_rate"] == pytest.approx(log["defer"].mean(), abs=0.002)
    assert np.isnan(found[f"system_{measure}"]) and found[f"system_{measure}_high"] > 1 - log["defer"].mean()
    retrained = triage.train(run / "config.yaml", tmp_path / "again", **{"data.path": log})
    assert np.isnan(retrained["test"]["system_error"]) and "says nothing of" in " ".join(retrained["notes"])


def test_without_a_truth_it_is_disagreement(run, tmp_path, capsys):
    log = log_of(run, NEW, 0.1).drop(columns="truth")
    found = triage.evaluate(run, log, tmp_path / "out", examples=2)["test"]
    assert np.isnan(found["system_error"]) and np.isnan(found["model_error_high"])
    assert found["model_disagreement"] == pytest.approx((log["prediction"] != NEW["rater_a"]).mean(), abs=0.03)
    assert "Disagreement (95%)" in capsys.readouterr().out
    assert "System disagreement" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(InputError, match="needs a truth column"):
        triage.calibrate(run, log, tmp_path / "target", target_error=0.2)


def test_a_shift_shows_in_the_log_and_retraining_mends_it(feature_run, tmp_path):
    items = samples.tickets(20_000, seed=4).drop(columns="body")
    is_turned = (items["channel"] == "app") & (items["links"] > 0.7)  # where the model is sure of spam
    shifted = items.assign(**{name: items[name].mask(is_turned, "ham") for name in ("truth", "rater_a")})
    log = log_of(feature_run, shifted[:16_000], 0.1)
    later, unshifted = (frame[16_000:].drop(columns=["rater_b", "rater_c"]) for frame in (shifted, items))

    def error(run, rows, name, key="system_error"):
        return triage.evaluate(run, rows, tmp_path / name, data={"label": "truth", "human": "rater_a"})["test"][key]

    usual, broken = error(feature_run, unshifted, "usual"), error(feature_run, later, "broken")
    assert error(feature_run, log, "log", "system_error_low") > usual
    log.to_csv(tmp_path / "log.csv", index=False)
    retrained = triage.train("table", tmp_path / "retrained", budget=0.3, data={"path": tmp_path / "log.csv"})
    assert retrained["features"] == ["links", "size", "channel"]
    assert error(tmp_path / "retrained", later, "mended") < usual + 0.3 * (broken - usual)
