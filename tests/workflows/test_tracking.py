"""The real W&B client, offline."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import triage
from tests import samples


def recorded(folder):
    """Everything that `wandb sync` would send: each run's log, and the files that it names."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        # LevelDB's log format: blocks of 32 KiB hold chunks, each with a checksum, a length and a type.
        log, at, pending, records = path.read_bytes(), 7, b"", []
        while at + 7 <= len(log):
            if 32768 - at % 32768 < 7:
                at += 32768 - at % 32768
                continue
            length, kind = int.from_bytes(log[at + 4 : at + 6], "little"), log[at + 6]
            pending, at = pending + log[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4):
                records.append(Record.FromString(pending))
                pending = b""
        runs.append(records)
    return runs


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def sent_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.glob("wandb/offline-run-*/**/*") if path.is_file())


def test_the_script_records_config_metrics_and_model_but_no_text(tickets, tiny_bert, tmp_path):
    frame = samples.tickets()
    frame.assign(body=frame["body"] + " confidential").to_csv(tmp_path / "a.csv", index=False)
    options = "--config table --data.text body --data.label truth --data.human rater_* --trainer.max_epochs 1"
    paths = ["--data.path", tmp_path / "a.csv", "--model.encoder", tiny_bert, "--out", tmp_path / "run"]
    script = samples.ROOT / "scripts" / "train.py"
    subprocess.run([sys.executable, script, *options.split(), *paths, "--wandb.project", "tests"], check=True)
    (records,) = recorded(tmp_path / "run")
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, values(run.config.update)["budget"]) == ("tests", 0.2)
    history = {key for record in records for key in values(record.history.item)}
    assert {"train/loss", "val/system_error"} <= history
    assert any(key.startswith("figures/error_against_budget") for key in history)
    summary = {key: value for record in records for key, value in values(record.summary.update).items()}
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert summary["test/system_error"] == pytest.approx(metrics["test"]["system_error"])
    (model,) = (record.artifact for record in records if record.artifact.type == "model")
    assert {"weights.safetensors", "model.json"} <= {entry.path for entry in model.manifest.contents}
    assert all(entry.local_path.startswith(str(tmp_path / "run")) for entry in model.manifest.contents)
    assert list(tmp_path.glob("run/wandb/offline-run-*/files/model/weights.safetensors"))
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run" / "model").iterdir())
    assert b"confidential" not in sent_bytes(tmp_path / "run") + stored


def test_inputs_are_sent_on_request(tickets, tiny_bert, tmp_path):
    settings = {"model.encoder": str(tiny_bert), "trainer.max_epochs": 1, "wandb": {"project": "t", "examples": 20}}
    triage.train("table", tmp_path, data=samples.text_columns(tickets), **settings)
    assert b"zanzibar" in sent_bytes(tmp_path)


def test_without_a_project_there_are_only_csv_logs(feature_run):
    assert not (feature_run / "wandb").exists()
    assert "val/system_error" in (feature_run / "logs/version_0/metrics.csv").read_text()


def test_a_comparisons_runs_form_one_group(tmp_path):
    grid = {"methods": ["selective", "one_vs_all"], "budgets": 0.2, "seeds": 0}
    triage.compare("demo", tmp_path, data={"size": 500}, trainer={"max_epochs": 1}, wandb={"project": "t"}, **grid)
    runs = [next(record.run for record in records if record.HasField("run")) for records in recorded(tmp_path)]
    assert (len({run.run_id for run in runs}), len({run.run_group for run in runs})) == (3, 1)


def test_a_resumed_run_keeps_its_id(tmp_path, monkeypatch):
    settings = {"data.size": 500, "trainer.max_epochs": 1, "wandb.project": "t"}
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("triage.workflows.fitting.export", lambda *_: 1 / 0)
        triage.train("demo", tmp_path, **settings)
    triage.train("demo", tmp_path, **settings)
    first, second = (next(r.run.run_id for r in records if r.HasField("run")) for records in recorded(tmp_path))
    assert first == second


def test_the_callers_own_run_is_left_alone(tmp_path):
    import wandb

    with wandb.init(project="mine", dir=tmp_path) as mine:
        triage.train("demo", tmp_path / "run", data={"size": 500}, trainer={"max_epochs": 1}, wandb={"project": "t"})
        mine.log({"after": 1})
        assert wandb.run is mine
    assert len(recorded(tmp_path / "run")) == 1 and b"system_error" not in sent_bytes(tmp_path)


def test_the_sweeps_command_runs_and_logs_its_metric(tiny_bert, tmp_path):
    sweep, tickets = yaml.safe_load((samples.ROOT / "scripts/sweep.yaml").read_text()), samples.tickets()
    votes = {
        "hate_speech": 1,
        "offensive_language": 2 * (tickets["truth"] == "spam"),
        "neither": 2 * (tickets["truth"] == "ham"),
    }
    tickets.assign(tweet=tickets["body"], **votes).to_csv(tmp_path / "a.csv", index=False)
    drawn = [f"--{name}={space.get('min') or space['values'][0]}" for name, space in sweep["parameters"].items()]
    small = [f"--data.path={tmp_path / 'a.csv'}", f"--model.encoder={tiny_bert}", "--trainer.max_epochs=1"]
    agent = {
        "WANDB_RUN_ID": "abc",
        "WANDB_SWEEP_ID": "s",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    command = [*sweep["command"][:-2], samples.ROOT / sweep["program"], *drawn, *small]
    subprocess.run(command, cwd=tmp_path, env=os.environ | agent, check=True)
    (records,) = recorded(run := tmp_path / "runs/sweep/abc")
    summary = {key: value for record in records for key, value in values(record.summary.update).items()}
    assert (
        summary[sweep["metric"]["name"]]
        == json.loads((run / "metrics.json").read_text())["calibration"]["system_error"]
    )
    assert next(record.run.run_id for record in records if record.HasField("run")) == "abc"
