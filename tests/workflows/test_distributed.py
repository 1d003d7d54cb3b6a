"""Two CPU processes over gloo."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import triage
from tests import samples


@pytest.mark.parametrize("method", ["triage", "triage_paper"])
def test_two_processes_give_what_one_does(method, tmp_path):
    encoder = samples.save_text_model(tmp_path / "bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    samples.tickets(305).to_csv(tmp_path / "a.csv", index=False)
    settings = {
        "data": samples.text_columns(tmp_path / "a.csv"),
        "model": {"encoder": str(encoder), "dropout": 0},
        "trainer": {"max_epochs": 3, "precision": "32-true", "accelerator": "cpu"},
    }
    one = triage.train("table", tmp_path / "one", method=method, budget=0.3, batch_size=21, **settings)
    assert one["items"]["test"] % 2 == 1
    command = [sys.executable, samples.ROOT / "scripts/train.py", "--config", tmp_path / "one/config.yaml"]
    subprocess.run([*command, "--trainer.devices", "2", "--out", tmp_path / "two"], check=True, timeout=300)

    assert json.loads((tmp_path / "two/metrics.json").read_text())["test"] == pytest.approx(one["test"])
    assert len(list(tmp_path.glob("two/logs/*"))) == 1
    predictions = (samples.read_decisions(tmp_path / run / "test_predictions.csv") for run in ("one", "two"))
    pd.testing.assert_frame_equal(*predictions, atol=1e-4)
    weights = (load_file(tmp_path / run / "model/weights.safetensors") for run in ("one", "two"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_spawned_and_forked_processes_finish_with_the_same_files(tmp_path):
    def run(strategy):
        options = (
            f"--config demo --data.size 600 --trainer.max_epochs 2 --trainer.devices 2 --trainer.strategy {strategy}"
        )
        command = [sys.executable, samples.ROOT / "scripts/train.py", *options.split(), "--trainer.accelerator", "cpu"]
        subprocess.run([*command, "--out", tmp_path / strategy], check=True, timeout=300)
        files = {path.relative_to(tmp_path / strategy) for path in (tmp_path / strategy).rglob("*")}
        return (
            files,
            (tmp_path / strategy / "model/weights.safetensors").read_bytes(),
            (tmp_path / strategy / "test_errors.csv").read_text(),
        )

    assert run("ddp") == run("ddp_spawn") == run("ddp_fork")
