"""Files that release 0.2.0 wrote open whole, and decide as they did."""

import json
import shutil
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch import Trainer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling

import triage
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.ngrams import Ngrams
from tests import samples
from tests.encoders.architectures import IMAGE_SIZE, save_vision_checkpoint
from tests.releases.checkout import run_with_release
from tests.serving.test_service import post, serving

pytestmark = pytest.mark.xdist_group("release_v2")
TEXT_RUNS = ["text", "dense", "ngrams"]
# That release pooled BEiT and I-JEPA otherwise, normalised for EfficientNet otherwise, and cropped for LeViT otherwise.
IMAGE_RUNS = ["beit", "ijepa", "efficientnet", "levit"]
UNAFFECTED_RUNS = ["features", "regression", "team"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_bert):
    directory = samples.galaxy_folder(tmp_path_factory.mktemp("release_v2"))
    frame = samples.scored_tickets(160)
    # That release read 128 tokens and, for n-grams, 5,000 characters.
    frame.loc[::4, "body"] = samples.generate_long_tickets(160, filler_count=1200)["body"]
    frame["file"] = [f"images_training_rev1/{100_000 + row}.jpg" for row in range(160)]
    frame.assign(guess=frame["links"] + np.sin(np.arange(160))).to_csv(path := directory / "items.csv", index=False)
    samples.save_sentence_model(directory / "dense-encoder", tiny_bert, Pooling(16), Dense(16, 6), Normalize())
    roles = {"path": str(path), "label": "truth", "human": "rater_*"}
    text = {"data": roles | {"text": "body"}}
    runs = {
        "text": text | {"model": {"encoder": str(tiny_bert)}},
        "dense": text | {"model": {"encoder": str(directory / "dense-encoder"), "linear": False}},
        "ngrams": text | {"model": {"encoder": "ngrams"}},
        "features": {"data": roles | {"features": ["links", "size", "channel"]}},
        "regression": {"data": {"path": str(path), "label": "links", "human": "guess", "features": ["size", "truth"]}},
        "team": {"data": roles | {"probabilities": "p_*"}, "review": {"combine": True, "choose": True, "most": 2}},
    }
    for name in IMAGE_RUNS:
        save_vision_checkpoint(directory / f"{name}-encoder", name)
        model = {"encoder": str(directory / f"{name}-encoder"), "image_size": IMAGE_SIZE, "frozen": name == "beit"}
        runs[name] = {"data": roles | {"image": "file"}, "model": model}
    runs = {name: {"trainer.max_epochs": 2, "budget": 0.5} | settings for name, settings in runs.items()}
    run_with_release("fc99932", "generate_v2_artifacts.py", directory, runs)
    return directory, runs


def assert_decides_as_recorded(run, directory, name):
    expected = pd.read_json(directory / f"{name}.json", dtype={"id": "str"})
    actual = triage.Predictor(run).predict(directory / "items.csv")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4, check_dtype=False, check_index_type=False)


def read_test_metrics(run):
    return json.loads((run / "metrics.json").read_text())["test"]


@pytest.mark.parametrize("name", [*TEXT_RUNS, *IMAGE_RUNS, *UNAFFECTED_RUNS, "onnx"])
def test_model_directory_decides_as_recorded(stored, name, tmp_path):
    directory, _ = stored
    assert json.loads((directory / name / "model/model.json").read_text())["format_version"] == 2
    assert_decides_as_recorded(directory / name, directory, name)
    triage.Predictor(directory / name).bundle.save(tmp_path / "model")
    assert_decides_as_recorded(tmp_path, directory, name)


@pytest.mark.parametrize("name", UNAFFECTED_RUNS)
def test_new_run_reproduces_recorded_metrics(stored, name, tmp_path):
    directory, runs = stored
    triage.train("table", tmp_path, **runs[name])
    assert read_test_metrics(tmp_path) == pytest.approx(read_test_metrics(directory / name))
    assert_decides_as_recorded(tmp_path, directory, name)


@pytest.mark.parametrize("name", ["text", "dense", "beit"])
def test_interrupted_run_ends_as_uninterrupted_run_after_second_interruption(stored, name):
    directory, runs = stored
    run = directory / f"{name}-interrupted"
    with (
        patch.object(triage.TriageModule, "on_test_start", side_effect=InterruptedError),
        pytest.raises(InterruptedError),
    ):
        triage.train("table", run, **runs[name])
    triage.train("table", run, **runs[name])
    assert_decides_as_recorded(run, directory, name)


@pytest.mark.parametrize("name", [*TEXT_RUNS, "ijepa", "efficientnet", "levit"])
def test_checkpoint_loads_into_default_encoder(stored, name, tmp_path):
    directory, runs = stored
    items, settings = triage.load(**runs[name]["data"]), runs[name]["model"]
    encoder, preprocessor = triage.load_encoder(settings["encoder"], items.schema.kind, image_size=IMAGE_SIZE)
    data = triage.TriageDataModule(items, preprocessor, linear=LinearModel(Ngrams()) if name == "text" else None)
    model = triage.build_model(data, encoder, dropout=0.1)
    module = triage.TriageModule.load_from_checkpoint(directory / name / "checkpoints/final.ckpt", model=model)
    Trainer(logger=False, accelerator="cpu").test(module, datamodule=data, verbose=False)
    assert module.tested.figures["system_error"] == pytest.approx(read_test_metrics(directory / name)["system_error"])
    triage.export(module, data, tmp_path / "model")
    assert_decides_as_recorded(tmp_path, directory, name)


def test_calibrate_and_export_keep_truncation(stored, tmp_path):
    directory, _ = stored
    triage.calibrate(directory / "text", out=tmp_path / "calibrated")
    triage.export_onnx(tmp_path / "calibrated", out=tmp_path / "onnx")
    assert_decides_as_recorded(tmp_path / "onnx", directory, "text")


def test_live_mediator_continues_as_recorded(stored, tmp_path):
    directory, _ = stored
    records = pd.read_csv(directory / "items.csv", dtype={"id": "str"}).to_dict("records")
    with triage.LiveMediator(shutil.copytree(directory / "mediator", tmp_path / "mediator")) as mediator:
        assert mediator.pending()
        for record in records[5:15]:
            mediator.decide(record, record["rater_b"], "b", record["id"])
        actual, expected = mediator.audit_log(), pd.read_json(directory / "mediator.json")
    assert actual[["action", "label"]].to_numpy().tolist() == expected[["action", "label"]].to_numpy().tolist()
    assert actual["accept_cost"].tolist() == pytest.approx(expected["accept_cost"].tolist(), abs=1e-4)


def test_service_state_keeps_decisions_and_pending_reviews(stored):
    directory, _ = stored
    expected = json.loads((directory / "service.json").read_text())
    items = pd.read_csv(directory / "items.csv", dtype={"id": "str"})[["id", "body"]].to_dict("records")
    with serving(directory / "text", directory / "service", audit=0.2) as client:
        assert expected["pending"] and client.get("/pending").json()["pending"] == expected["pending"]
        assert post(client, "decisions", items[:60]) == expected["decisions"]
        assert client.get("/health").json()["answers"] == 1
