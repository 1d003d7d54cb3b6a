import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch import nn

import triage
from tests import samples
from triage import InputError, Predictor
from triage.methods import METHODS, Method

QUICK = {"trainer.max_epochs": 2, "budget": 0.3}


class OwnEncoder(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 8), nn.Tanh())


def assert_repeats_its_test_decisions(run, items):
    expected = samples.read_decisions(run / "test_predictions.csv").set_index("id")
    found = Predictor(run).predict(items).set_index("id").loc[expected.index]
    pd.testing.assert_frame_equal(found, expected, atol=1e-4, check_dtype=False, check_index_type=False)


def test_the_metrics_follow_from_the_predictions(feature_run):
    rows = samples.read_decisions(feature_run / "test_predictions.csv").merge(samples.tickets(), on="id")
    human, model = rows.filter(like="rater").ne(rows["truth"], axis=0).mean(axis=1), rows["prediction"] != rows["truth"]
    test = json.loads((feature_run / "metrics.json").read_text())["test"]
    assert [test[name] for name in ("system_error", "model_error", "human_error", "deferral_rate")] == pytest.approx(
        [np.where(rows["defer"], human, model).mean(), model.mean(), human.mean(), rows["defer"].mean()]
    )


def test_the_stored_config_repeats_the_run(feature_run, tmp_path):
    triage.train(feature_run / "config.yaml", tmp_path)
    assert (tmp_path / "test_predictions.csv").read_text() == (feature_run / "test_predictions.csv").read_text()


def test_routing_never_reads_test_labels_or_votes(tmp_path):
    frame = samples.tickets().assign(part=np.repeat(["train", "validation", "test"], [400, 100, 100]))
    for run in ("plain", "scrambled"):
        triage.train("table", tmp_path / run, data=samples.feature_columns(frame) | {"split": "part"}, **QUICK)
        frame.loc[500:, ["truth", "rater_a", "rater_b", "rater_c"]] = ["ham", "spam", "spam", "spam"]
    assert len({(tmp_path / run / "test_predictions.csv").read_text() for run in ("plain", "scrambled")}) == 1


def test_nothing_is_overwritten(feature_run, tmp_path):
    with pytest.raises(InputError, match="finished run"):
        triage.train(feature_run / "config.yaml", feature_run)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        triage.train("demo", tmp_path)


def test_a_diverging_loss_is_an_error_and_exports_nothing(tmp_path):
    with pytest.raises(InputError, match="Lower the learning rate"):
        triage.train("demo", tmp_path, optimizer={"lr": 1e30}, **QUICK)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_exports(method, tickets, tmp_path):
    metrics = triage.train("table", tmp_path, data=samples.feature_columns(tickets), method=method, **QUICK)
    assert metrics["test"]["system_error"] < 0.35
    assert_repeats_its_test_decisions(tmp_path, tickets)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.frozen": True},
        {"model.lora_rank": 2, "model.gradient_checkpointing": True, "optimizer.encoder_lr": 0.01},
        {"method": "triage_paper"},
        {"trainer.precision": "bf16-mixed", "trainer.accumulate_grad_batches": 2},
    ],
    ids=["frozen", "lora", "paper", "bf16"],
)
def test_text_models_export(settings, tickets, tiny_bert, tmp_path):
    encoder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    data = samples.text_columns(tickets)
    triage.train("table", tmp_path / "run", data=data, model={"encoder": str(encoder)}, **QUICK | settings)
    shutil.rmtree(encoder)
    assert_repeats_its_test_decisions(tmp_path / "run", tickets)
    exported, name = load_file(tmp_path / "run/model/weights.safetensors"), "layer.0.attention.self.query.weight"
    trained = next(weight for key, weight in exported.items() if key.endswith(name) and "method" not in key)
    assert torch.equal(trained, load_file(tiny_bert / "model.safetensors")[f"encoder.{name}"]) == (
        "model.frozen" in settings
    )


@pytest.mark.parametrize("encoder", ["timm/test_resnet", "torchvision/shufflenet_v2_x0_5", "transformers"])
def test_vision_models_export(encoder, tmp_path):
    galaxies = samples.galaxy_folder(tmp_path / "data")
    encoder = str(samples.save_vision_model(tmp_path / "vit")) if encoder == "transformers" else encoder
    model = {"encoder": encoder, "pretrained": False, "image_size": 24}
    triage.train("galaxy_zoo", tmp_path / "run", data={"path": galaxies}, model=model, **QUICK)
    assert_repeats_its_test_decisions(tmp_path / "run", galaxies / "images_training_rev1")


def test_galaxies_through_a_table_match_their_preset(tmp_path):
    galaxies = samples.galaxy_folder(tmp_path / "data")
    votes = pd.read_csv(galaxies / "training_solutions_rev1.csv").set_axis(["id", "early_type", "spiral", "_"], axis=1)
    votes.assign(file=votes["id"].map("images_training_rev1/{}.jpg".format)).to_csv(galaxies / "mine.csv", index=False)
    own = {"name": "table", "path": galaxies / "mine.csv", "image": "file", "votes": ["early_type", "spiral"]}
    model = {"encoder": "timm/test_resnet", "pretrained": False, "image_size": 24}
    for name, data in (("preset", {"path": galaxies}), ("table", own)):
        triage.train("galaxy_zoo", tmp_path / name, data=data, model=model, **QUICK)
    assert (tmp_path / "table/test_predictions.csv").read_text() == (
        tmp_path / "preset/test_predictions.csv"
    ).read_text()


def test_your_own_module_is_an_encoder(tmp_path):
    triage.train("demo", tmp_path, data={"size": 500}, model={"encoder": f"python:{__name__}.OwnEncoder"}, **QUICK)
    assert_repeats_its_test_decisions(tmp_path, triage.load("demo", size=500).inputs.frame)


def test_regression_in_any_units(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    price = 5e5 + 1e5 * x
    pd.DataFrame({"x": x, "price": price, "guess": price + 3e4 * noise}).to_csv(tmp_path / "a.csv", index=False)
    data = {"path": tmp_path / "a.csv", "label": "price", "human": "guess"}
    test = triage.train("table", tmp_path / "run", data=data)["test"]
    assert test["system_error"] < test["human_error"] / 5


def test_the_report_stands_alone_and_keeps_users_text_as_text(tmp_path):
    frame = samples.tickets().replace({"spam": "<script>$\\x$", "ham": "None"}).rename(columns={"rater_a": "rater_<b>"})
    frame.loc[:99, frame.columns.str.startswith("rater")] = ""
    frame.to_csv(tmp_path / "a.csv", index=False)
    triage.train("table", tmp_path / "run", data=samples.feature_columns(tmp_path / "a.csv"), **QUICK)
    page = (tmp_path / "run" / "report.html").read_text()
    assert all(
        text in page for text in ("&lt;script&gt;$\\x$", "<td>None</td>", "rater_&lt;b&gt;", "100 items have no")
    )
    assert not any(text in page for text in ("<script", 'src="http', "<link"))


def test_a_config_attaches_mediation(tickets, tmp_path):
    metrics = triage.train("table", tmp_path, data=samples.feature_columns(tickets), mediation={"rounds": 50}, **QUICK)
    actions = pd.read_csv(tmp_path / "mediation.csv", dtype="str")
    assert set(actions["id"]) < set(samples.read_decisions(tmp_path / "test_predictions.csv")["id"])
    assert (len(actions), (actions["action"] == "request").sum()) == (50, metrics["mediation"]["requests"])


def test_a_compiled_encoder_trains_as_a_plain_one(tickets, tmp_path, monkeypatch):
    # This backend traces both passes as the default one does, without a minute of C++.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    encoder = samples.save_text_model(tmp_path / "bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    settings = {"data": samples.text_columns(tickets), "trainer": {"max_epochs": 1, "precision": "32-true"}}
    for run, compiles in (("plain", False), ("compiled", True)):
        triage.train("table", tmp_path / run, model={"encoder": str(encoder), "compile": compiles}, **settings)
    plain, compiled = (load_file(tmp_path / run / "model/weights.safetensors") for run in ("plain", "compiled"))
    torch.testing.assert_close(compiled, plain, atol=1e-3, rtol=0)


def test_renaming_the_classes_changes_no_figure(tmp_path):
    frame, data = samples.tickets(), {"human": ["rater_b", "rater_c"], "features": ["links", "size"]}
    first, second = (
        triage.train("table", tmp_path / name, data=data | {"path": frame.replace({"spam": name})}, **QUICK)
        for name in ("bulk", "spam")
    )
    assert first["items"]["ties"] > 100
    assert first["test"] == pytest.approx(second["test"])


@pytest.mark.parametrize(
    "settings", [{"model.frozen": True}, {"optimizer.lr": 0.01}, {"method": "triage_paper", "optimizer.lr": 0.01}]
)
def test_features_beside_a_text(settings, tiny_bert, tmp_path):
    frame = samples.tickets().assign(body=samples.tickets(seed=1)["body"])  # so only the features tell
    data, model = samples.text_columns(frame) | {"features": ["links", "channel"]}, {"encoder": str(tiny_bert)}
    assert (
        triage.train("table", tmp_path, data=data, model=model, trainer={"max_epochs": 5}, **settings)["test"][
            "model_error"
        ]
        < 0.33
    )
    assert_repeats_its_test_decisions(tmp_path, frame)


class Margin(Method):
    def score(self, output):
        return -output.logits.diff().abs()[:, 0]


def test_objects_from_yaml_and_your_own_method(tmp_path):
    (tmp_path / "mine.yaml").write_text(f"""
extends: demo
method: {__name__}.Margin
trainer:
  strategy: {{class_path: SingleDeviceStrategy, init_args: {{device: cpu}}}}
  plugins: [{{class_path: lightning.pytorch.plugins.TorchCheckpointIO}}]
  logger: {{class_path: CSVLogger, init_args: {{save_dir: {tmp_path}/own}}}}
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {{monitor: val/system_error, min_delta: 1e2, patience: 1}}
""")
    triage.train(tmp_path / "mine.yaml", tmp_path / "run", data={"size": 500})
    assert pd.read_csv(next(tmp_path.glob("own/*/*/metrics.csv")))["epoch"].max() == 2
    assert_repeats_its_test_decisions(tmp_path / "run", triage.load("demo", size=500).inputs.frame)


def test_the_run_names_its_features_and_its_weights_can_be_read_by_others(tmp_path):
    data = {
        "path": samples.tickets().drop(columns="body").assign(number=range(600)),
        "label": "truth",
        "human": "rater_*",
    }
    triage.train("table", tmp_path, data=data, **QUICK)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["data"]["features"] == ["links", "size", "channel"]
    assert all(text in (tmp_path / "report.html").read_text() for text in ("links, size, channel", "serial id: number"))
    assert len({path.stat().st_mode for path in (tmp_path / "model").iterdir()}) == 1


def test_a_listed_date_is_read_as_a_date(tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=300))
    frame = pd.DataFrame({"opened": days.dt.strftime("%d.%m.%Y"), "rule": np.where(days.dt.month > 5, "new", "old")})
    triage.train(
        "table",
        tmp_path,
        data={"path": frame.eval("said = rule"), "label": "rule", "human": "said", "features": "opened"},
    )
    assert Predictor(tmp_path).predict(["2023-06-01", "2025-02-01"])["prediction"].tolist() == ["old", "new"]
