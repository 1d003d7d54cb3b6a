import multiprocessing
import sys
import time

import pandas as pd
import psutil
import pytest
import torch

import triage
from tests import samples
from triage import InputError
from triage.cli import main
from triage.config import MediateConfig
from triage.settings import resolve
from triage.simulation.environment import Environment

SMALL = {"data.size": 600, "mediation.rounds": 60, "runs": 2}


def test_the_papers_table(tmp_path):
    results = triage.mediate("gauss_sine", tmp_path, **SMALL)
    assert pd.read_csv(tmp_path / "results.csv").shape == results.shape
    assert results.groupby("policy").size().tolist() == [2] * 13
    oracle_cost = (results["cost"] - results["regret"]).round(6)
    assert oracle_cost.groupby(results["run"]).nunique().tolist() == [1, 1], "the policies saw different streams"
    human = results.query("policy == 'human'")
    assert (human["cost"] == human["erroneous_acceptance"]).all()


def test_workers_change_nothing(tmp_path):
    one, two = (triage.mediate("gauss_sine", tmp_path / str(n), workers=n, policies="umpire", **SMALL) for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)


def test_a_sweep(tmp_path):
    options = "--data.size 600 --mediation.rounds 60 --runs 1 --policies umpire --sweep.mediation.k_req 0.05 0.6"
    assert main(["mediate", "--config", "gauss_sine", *options.split(), "--out", str(tmp_path)]) == 0
    requests = pd.read_csv(tmp_path / "results.csv").set_index("mediation.k_req")["requests"]
    assert requests[0.05] > requests[0.6]
    assert "Regret against mediation.k_req" in (tmp_path / "report.html").read_text()


def test_a_warm_start_streams_only_items_that_the_model_has_not_seen(feature_run, tickets, tmp_path):
    data = samples.feature_columns(tickets)
    results = triage.mediate("table_online", tmp_path / "warm", data=data, warm_start=feature_run, runs=1)
    assert results["policy"].tolist() == ["human", "umpire", "umpire_plus"]
    assert results["rounds"].max() <= len(pd.read_csv(feature_run / "test_predictions.csv"))
    with pytest.raises(InputError, match="The warm start reads"):
        triage.mediate("demo", tmp_path / "other", warm_start=feature_run)


@pytest.mark.parametrize("posterior", ["gp", "dropout", "dropout_network"])
def test_texts_under_each_posterior(tickets, tiny_bert, tmp_path, posterior):
    settings = {"mediation": {"posterior": posterior, "rounds": 100, "samples": 4}, "model.encoder": str(tiny_bert)}
    results = triage.mediate("table_online", tmp_path, data=samples.text_columns(tickets), runs=1, **settings)
    cost = results.set_index("policy")["cost"]
    assert cost["umpire_plus"] < cost["umpire"]


def test_a_table_saved_another_way_is_still_seen(feature_run, tmp_path):
    samples.tickets().iloc[::-1, ::-1].assign(extra=1).to_parquet(tmp_path / "a.parquet")
    settings = {"data": samples.feature_columns(tmp_path / "a.parquet"), "warm_start": feature_run}
    environment = Environment(resolve(MediateConfig, feature_run / "config.yaml", settings), torch.device("cpu"))
    assert 110 < len(environment.items) <= 120
    assert set(environment.items.ids) <= set(samples.read_decisions(feature_run / "test_predictions.csv")["id"])


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_a_killed_simulation_leaves_no_workers(tmp_path):
    child = multiprocessing.get_context("fork").Process(
        target=triage.mediate, args=("gauss_sine", tmp_path), kwargs={"workers": 2}
    )
    child.start()
    while len(workers := psutil.Process(child.pid).children()) < 2:
        time.sleep(0.02)
    child.kill()
    for _ in range(200):
        time.sleep(0.05)
        if not (alive := [each for each in workers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]):
            break
    assert not alive
