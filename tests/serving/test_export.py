import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

import triage
from tests import samples
from triage import InputError, Predictor
from triage.cli import main

NEW = samples.tickets(300, seed=1)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, atol=2e-4)


@pytest.fixture(scope="module")
def int8_run(text_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("int8") / "run"
    assert main(["export", str(text_run), "--int8", "--out", str(out)]) == 0
    return out


@pytest.mark.parametrize("name", ["feature_run", "text_run"])
def test_an_export_decides_as_its_run(name, request, tmp_path):
    run, items = request.getfixturevalue(name), pd.concat([NEW, NEW[:1].assign(id="empty", body="")])
    assert triage.export_onnx(run, out=tmp_path)["export"]["changed_decisions"] == 0
    assert_same(Predictor(tmp_path).predict(items), Predictor(run).predict(items))
    assert not (tmp_path / "model/weights.safetensors").exists()
    assert str(samples.ROOT).encode() not in (tmp_path / "model/network.onnx").read_bytes()


def test_tensors_from_a_dataset(tmp_path):
    generator = torch.Generator().manual_seed(0)
    old, new = (
        TensorDataset(x := torch.randn(300, 2, 3, generator=generator), y := (x[:, 0, 0] > 0).long(), y)
        for _ in range(2)
    )
    triage.train("table", tmp_path / "run", data={"path": old}, trainer={"max_epochs": 3})
    triage.export_onnx(tmp_path / "run", new, tmp_path / "onnx")
    assert (
        Predictor(tmp_path / "onnx")
        .predict(new)["prediction"]
        .equals(Predictor(tmp_path / "run").predict(new)["prediction"])
    )


def test_images_with_features_beside_them(tmp_path):
    folder, vit = samples.galaxy_folder(tmp_path / "galaxies"), samples.save_vision_model(tmp_path / "vit")
    model = {"encoder": str(vit), "image_size": 32, "symmetry": "flip"}
    data = {"path": folder, "features": "Class1.3"}
    triage.train("galaxy_zoo", tmp_path / "run", data=data, model=model, trainer={"max_epochs": 1})
    triage.export_onnx(tmp_path / "run", out=tmp_path / "onnx")
    assert_same(
        *(Predictor(tmp_path / name).predict(folder / "training_solutions_rev1.csv") for name in ("run", "onnx"))
    )


@pytest.mark.xdist_group("int8")
def test_int8_keeps_the_labels_and_the_budget_whatever_the_batch(text_run, int8_run):
    items, predictor = samples.tickets(2000, seed=2), Predictor(int8_run)
    before, after = Predictor(text_run).predict(items), predictor.predict(items)
    weights = onnx.load(int8_run / "model/network.onnx").graph.initializer
    assert sum(each.data_type == onnx.TensorProto.INT8 and len(each.dims) == 2 for each in weights) == 2 * 6
    assert (before["prediction"] == after["prediction"]).mean() >= 0.98 and after["defer"].mean() <= 0.3
    assert_same(
        pd.concat([predictor.predict(items[row : row + 1]) for row in range(20)], ignore_index=True), after[:20]
    )


@pytest.mark.xdist_group("int8")
def test_the_changes_are_counted_and_other_commands_take_the_export(text_run, int8_run, tmp_path):
    before, after = (samples.read_decisions(run / "test_predictions.csv") for run in (text_run, int8_run))
    changed = (before[["prediction", "defer"]] != after[["prediction", "defer"]]).any(axis=1).sum()
    assert f"changed {changed} of {len(before)} test decisions" in (int8_run / "report.html").read_text()
    assert triage.evaluate(int8_run, NEW, tmp_path / "a")["test"]["system_error"] < 0.3
    assert triage.calibrate(int8_run, samples.tickets(900, 3), tmp_path / "b", budget=0)["test"]["deferral_rate"] == 0
    with pytest.raises(InputError, match="Use the run that was exported"):
        triage.LiveMediator.from_run(int8_run, tmp_path / "c")
    shutil.copytree(int8_run / "model", tmp_path / "damaged").joinpath("network.onnx").write_text("oops")
    with pytest.raises(InputError, match="network.onnx cannot be loaded"):
        Predictor(tmp_path / "damaged").predict(NEW)


def test_a_run_on_probabilities_keeps_to_the_file_that_it_was_calibrated_on(tmp_path):
    data = {"label": "truth", "human": "rater_*", "probabilities": "p_*"}
    triage.train("table", tmp_path / "run", data=data | {"path": samples.scored_tickets()})
    samples.scored_tickets(1000, 1).to_csv(tmp_path / "recent.csv", index=False)
    recent = triage.calibrate(tmp_path / "run", tmp_path / "recent.csv", tmp_path / "recent")
    exported = triage.export_onnx(tmp_path / "recent", out=tmp_path / "export", int8=True)
    assert np.isclose(exported["test"]["system_error"], recent["test"]["system_error"])
    assert "--int8 did nothing" in exported["notes"][-1]


@pytest.mark.parametrize(("command", "extra"), [("export --out", "onnx"), ("serve --state", "serve")])
def test_a_missing_extra_gets_one_line(command, extra, feature_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("triage.extras.find_spec", lambda name: None)
    assert main([*command.split(), str(tmp_path / "out"), str(feature_run)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"pip install 'lightning-triage[{extra}]'" in line
