"""What a release stored must open in every later one. These spell the layouts out: add, and never edit."""

import json
import math
import sqlite3
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import samples
from triage import InputError, LiveMediator, Predictor
from triage.serving.ledger import Ledger

MODEL_1 = {
    "format_version": 1,
    "classes": ["ham", "spam"],
    "calibration": {"budget": 0.2, "threshold": 0.1, "items": 100, "deferred": 12},
    "method": {"name": "triage", "options": {}},
    "head": {"width": 1, "classes": 2, "hidden": [], "dropout": 0.1, "sigmoid": False},
    "schema": {"kind": "features", "columns": ["links"], "id": None, "image_pattern": "{}", "categorical": []},
    "preprocessing": {"scales": {"links": [10.0, 2.0]}, "flagged": [], "categories": {}},
    "frozen": False,
    "encoder": {"type": "identity"},
}


def write_model_1(folder, **changes):
    """The logits are (0, x). The router takes the model's error to be its doubt, and the human's to be 0.2."""
    weights = {"head.output.weight": torch.tensor([[0.0], [1.0]]), "head.output.bias": torch.zeros(2)}
    for scale in ("scale", "head.label_scale", "method.router.critic.label_scale"):
        weights |= {f"{scale}.mean": torch.zeros(1), f"{scale}.deviation": torch.ones(1)}
    for layer, shape in {"body.0": (64, 1), "body.3": (64, 64), "output": (3, 64)}.items():
        weights[f"method.router.critic.{layer}.weight"] = torch.zeros(shape)
        weights[f"method.router.critic.{layer}.bias"] = torch.zeros(shape[0])
    weights["method.router.blend"] = torch.tensor([[0, 1, 0, 0, 0, 0], [math.log(0.25), 0, 0, 0, 0, 0]])
    weights["method.mean_human_error"] = torch.tensor(0.2)
    save_file({f"model.{name}": weight for name, weight in weights.items()}, folder / "weights.safetensors")
    (folder / "model.json").write_text(json.dumps(MODEL_1 | changes))
    (folder / "humans.json").write_text("null")
    return folder


def test_a_model_folder_of_version_1(tmp_path):
    decisions = Predictor(write_model_1(tmp_path)).predict([10 + 2 * math.log(9), 10 - 2 * math.log(1.5)])
    assert decisions[["prediction", "defer"]].to_numpy().tolist() == [["spam", 0], ["ham", 1]]
    assert decisions["score"].tolist() == pytest.approx([0.1 - 0.2, 0.4 - 0.2])


def test_a_newer_model_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="Upgrade"):
        Predictor(write_model_1(tmp_path, format_version=99))


def test_checkpoints_have_the_layout_of_version_3(feature_run):
    checkpoint = torch.load(feature_run / "checkpoints" / "last.ckpt", weights_only=True)
    assert checkpoint["triage"]["format"] == 3
    assert set(checkpoint["triage"]) == {"format", "began_in_format", "best", "unfiltered", "earlier_scores", "random"}
    assert set(checkpoint["triage"]["best"]) == {"lowest_cost", "weights", "step"}
    assert set(checkpoint["state_dict"]) == {"_extra_state", *load_file(feature_run / "model" / "weights.safetensors")}


SYSTEM_2 = """{"type": "System", "items": 100, "deferred": 12, "seed": 0, "baseline": null,
"costs": {"type": "Costs", "matrix": {"type": "array", "shape": [2, 2], "values": [0, 1, 1, 0]}, "review": 0.05},
"policy": {"type": "Policy", "budget": 0.2, "combine": false, "choose": false, "most": 1, "team": null,
    "by_confidence": false},
"threshold": {"type": "Threshold", "low": 0.1, "high": 0.1, "share": 0},
"router": {"type": "ClassRouter", "recalibration": {"type": "Recalibration", "model": {}, "belief": {}},
    "reviewers": {"type": "ReviewerModel", "answers": 2, "names": [], "named": {}, "sequence": {},
        "centre": {"type": "array", "shape": [2], "values": [0, 0]},
        "sharpness": {"type": "array", "shape": [1], "values": [1]},
        "pool": {"skill": {"type": "array", "shape": [1, 1], "values": [1.3862943611]}}}}}"""


def test_a_model_folder_of_version_2(tmp_path):
    schema = {
        "kind": "probabilities",
        "columns": ["a", "b"],
        "id": None,
        "image_pattern": "{}",
        "categorical": [],
        "context": [],
    }
    description = {"format_version": 2, "classes": ["ham", "spam"], "schema": schema, "preprocessing": {}}
    for name, text in {"model": json.dumps(description), "system": SYSTEM_2, "humans": "null"}.items():
        (tmp_path / f"{name}.json").write_text(text)
    decisions = Predictor(tmp_path).predict([(0.1, 0.9), (0.6, 0.4)])
    assert decisions[["prediction", "defer"]].to_numpy().tolist() == [["spam", 0], ["ham", 1]]
    assert decisions["score"].tolist() == pytest.approx([0.1 - 0.25, 0.4 - 0.25])


GP_1 = {"lengthscale", "variance", "basis", "weights", "covariance", "inverse_gram", "target_sum", "size", "count"}
POSTERIORS_1 = {"gp": {"gp", "first_lengthscale", "early_labels"}, "dropout": {"head", "optimizer", "items", "labels"}}


@pytest.mark.parametrize("posterior", POSTERIORS_1)
def test_mediators_have_the_layout_of_version_2(posterior, tickets, tmp_path):
    folder, data = tmp_path / "live", samples.feature_columns(tickets)
    LiveMediator.from_scratch("table_online", folder, data=data, mediation={"posterior": posterior}).close()
    with closing(Ledger(folder)) as ledger:
        state = ledger.snapshot()
    assert set(state) == {"posterior", "humans", "rounds", "requests", "random_state"}
    assert set(state["posterior"]) == POSTERIORS_1[posterior]
    assert set(state["humans"]["imitation"]) == GP_1
    assert set(state["humans"]["reliability"]) == {
        "log_confusion",
        "class_bias",
        "from_answers",
        "from_recent",
        "reviewers",
    }
    with closing(sqlite3.connect(folder / "mediator.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
