"""Files that release 0.1.0 wrote open whole, and decide as they did."""

import json

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch import Trainer

import triage
from tests import samples
from tests.releases.checkout import run_with_release

pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("released")
    frame = samples.tickets(300).assign(day=["2024-01-05", "2024-02-13"] * 150, paid=[True, False, False] * 100)
    frame = frame.assign(
        guess=frame["links"] + np.sin(np.arange(300)),
        file=[f"images_training_rev1/{100_000 + k % 160}.jpg" for k in range(300)],
    )
    frame.to_csv(path := samples.galaxy_folder(folder) / "a.csv", index=False)
    frame.drop(columns=["body", "file"]).to_csv(folder / "b.csv", index=False)
    roles, quick = {"path": str(path), "label": "truth", "human": "rater_*"}, {"trainer.max_epochs": 4, "budget": 0.4}
    text = {"data": roles | {"text": "body"}, "model.encoder": str(tiny_bert)}
    image = {"encoder": "timm/test_resnet", "pretrained": False, "image_size": 16, "frozen": True}
    runs = {
        "features": {"data": roles | {"path": str(folder / "b.csv")}},
        "text": text,
        "paper": text | {"method": "triage_paper", "trainer.max_epochs": 1},
        "image": {"data": roles | {"image": "file"}, "model": image, "method": "one_vs_all"},
        "regression": {"data": {"path": str(path), "label": "links", "human": "guess", "features": ["size", "truth"]}},
    }
    runs = {name: quick | settings for name, settings in runs.items()}
    run_with_release("6dab857", "generate_v1_artifacts.py", folder, runs)
    return folder, runs


def ids_tested(run):
    return samples.read_decisions(run / "test_predictions.csv")["id"].tolist()


@pytest.mark.parametrize("name", ["features", "text", "paper", "image", "regression"])
def test_a_model_folder_predicts_as_before(stored, name):
    folder, runs = stored
    assert json.loads((folder / name / "model/model.json").read_text())["format_version"] == 1
    before = pd.read_json(folder / f"{name}.json", dtype={"id": "str"})
    now = triage.Predictor(folder / name).predict(runs[name]["data"]["path"])
    pd.testing.assert_frame_equal(now, before, atol=1e-4, check_dtype=False, check_index_type=False)


def test_an_interrupted_run_resumes_on_its_own_split(stored):
    folder, runs = stored
    resumed = triage.train("table", folder / "interrupted", **runs["features"])
    assert ids_tested(folder / "interrupted") == ids_tested(folder / "features")
    assert pd.read_csv(folder / "interrupted/logs/version_1/metrics.csv")["step"].min() > 12
    assert resumed["test"]["human_error"] == pytest.approx(
        json.loads((folder / "features/metrics.json").read_text())["test"]["human_error"]
    )


def test_a_checkpoint_is_tested_on_its_own_split_as_before(stored, tiny_bert):
    folder, runs = stored
    encoder, preprocessor = triage.load_encoder(str(tiny_bert))
    data = triage.TriageDataModule(triage.load(**runs["text"]["data"]), preprocessor)
    module = triage.TriageModule.load_from_checkpoint(
        folder / "text/checkpoints/final.ckpt", model=triage.build_model(data, encoder)
    )
    (now,) = Trainer(logger=False, accelerator="cpu").test(module, datamodule=data, verbose=False)
    before = json.loads((folder / "text/metrics.json").read_text())["test"]
    assert module.budget == 0.4
    assert {name: now[f"test/{name}"] for name in before} == pytest.approx(before, abs=1e-5)


def test_a_run_can_be_calibrated_evaluated_and_mediated(stored, tmp_path):
    folder, runs = stored
    assert triage.calibrate(folder / "features", out=tmp_path / "a", review={"combine": True})["budget"] == 0.4
    assert ids_tested(tmp_path / "a") == ids_tested(folder / "features")
    found = triage.evaluate(folder / "features", runs["features"]["data"]["path"], tmp_path / "b")["test"]
    before = json.loads((folder / "features/metrics.json").read_text())["test"]
    assert {name: found[name] for name in before} == pytest.approx(before)
    assert (
        len(
            triage.mediate(
                "table_online", tmp_path / "c", data=runs["text"]["data"], warm_start=folder / "text", runs=1
            )
        )
        == 3
    )


@pytest.mark.parametrize("name", ["warm", "gp", "network"])
def test_a_live_mediator_goes_on_as_it_would_have(stored, name):
    folder, runs = stored
    with triage.LiveMediator(folder / name) as mediator:
        for record in pd.read_csv(runs["text"]["data"]["path"]).to_dict("records")[25:40]:
            mediator.decide(record, record["rater_b"], "b", record["id"])
        now, before = mediator.audit_log(), pd.read_json(folder / f"{name}.json")
        for request in mediator.pending():
            mediator.answer(request.id, "ham")
    assert now[["action", "label"]].to_numpy().tolist() == before[["action", "label"]].to_numpy().tolist()
    assert now["accept_cost"].tolist() == pytest.approx(
        before["accept_cost"].tolist(), abs=0.02 if name == "network" else 1e-5
    )
