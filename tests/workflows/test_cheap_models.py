"""N-grams, and the linear model that joins a network."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

import triage
from datamodules.inputs.linear import _Regression
from tests import samples
from triage import Predictor
from triage.config import TrainConfig
from triage.models.encoders.adapters import freeze_layers
from triage.settings import resolve

NEW, NGRAMS = samples.tickets(300, seed=1), {"model.encoder": "ngrams"}


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 5)).astype(np.float32)
    label = (x[:, :3] + rng.gumbel(size=(400, 3))).argmax(1)
    weights = _Regression(csr_array(x), np.eye(3)[label])._fit(0.05, np.zeros((6, 3)))
    np.testing.assert_allclose(weights[:-1].T, LogisticRegression(C=0.05).fit(x, label).coef_, atol=0.01)


@pytest.mark.parametrize("features", [[], ["links"]])
def test_ngrams_work_with_every_command(features, tickets, tmp_path):
    data = samples.text_columns(tickets) | {"features": features}
    found = triage.train("table", tmp_path / "run", data=data, **NGRAMS)
    decisions = Predictor(tmp_path / "run").predict(NEW.assign(body=NEW["body"].str.upper()))
    assert found["test"]["model_error"] < 0.3
    assert (decisions["prediction"] == np.where(NEW["links"] > 0, "spam", "ham")).mean() > 0.95
    assert triage.evaluate(tmp_path / "run", NEW, tmp_path / "new")["test"]["model_error"] < 0.3
    compared = triage.compare(
        "table", tmp_path / "compared", data=data, methods=["triage", "one_vs_all"], budgets=0.2, seeds=[0, 1], **NGRAMS
    )
    assert compared["system_error"][0] == pytest.approx(found["test"]["system_error"])
    settings = {"data": data, "runs": 1, "workers": 1, "policies": ["umpire_plus"], "mediation.rounds": 100}
    for name, start in {"cold": NGRAMS, "warm": {"warm_start": tmp_path / "run"}}.items():
        assert triage.mediate("table_online", tmp_path / name, **settings | start)["mistakes"].item() < 25


def test_ngrams_in_regression(tmp_path):
    frame = samples.tickets().assign(rater=lambda frame: frame["links"] + 0.5)
    found = triage.train(
        "table", tmp_path, data={"path": frame, "text": "body", "label": "links", "human": "rater"}, **NGRAMS
    )
    assert found["test"]["model_error"] == pytest.approx(1 - 2 / np.pi, abs=0.12)  # the variance of |x|


def test_a_many_valued_column_is_learnt_through_the_linear_model(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 300, 3000)
    truth = rng.normal(0, 3, 300)[shop] + rng.logistic(size=3000) > 0
    frame = pd.DataFrame(
        {"shop": np.char.add("s", shop.astype(str)), "noise": rng.normal(size=3000), "truth": truth, "human": truth}
    )
    data = {"path": frame, "label": "truth", "human": "human", "features": ["shop", "noise"]}
    blended, alone = (
        triage.train("table", tmp_path / str(on), data=data, model={"linear": on}, trainer={"max_epochs": 6})["test"][
            "model_error"
        ]
        for on in (True, False)
    )
    assert blended < alone - 0.05
    tested = samples.read_decisions(tmp_path / "True/test_predictions.csv")
    again = Predictor(tmp_path / "True").predict(frame.iloc[tested["id"].astype(int)])
    np.testing.assert_allclose(again["score"], tested["score"], atol=1e-5)


def test_large_data_gets_fewer_epochs_unless_they_are_set(tmp_path):
    triage.train("demo", tmp_path, data={"size": 1000}, max_visits=1800)
    assert pd.read_csv(tmp_path / "logs/version_0/metrics.csv")["val/system_error"].count() == 3
    assert resolve(TrainConfig, "hatespeech", {"trainer.max_epochs": 2}).max_visits is None


@pytest.mark.parametrize("blocks", [1, 9])
def test_the_lowest_blocks_freeze_and_never_the_last(blocks, tiny_bert):
    encoder, _ = triage.load_encoder(str(tiny_bert))
    freeze_layers(encoder, blocks)
    learning = [name for name, weight in encoder.named_parameters() if weight.requires_grad]
    assert len(learning) == 16 and all("layer.1." in name for name in learning)
