import multiprocessing
import os
import resource
import signal

import numpy as np
import pytest

import triage
from tests import samples
from triage import InputError
from triage.training.module import TriageModule
from triage.workflows import fitting, results

# 19 steps an epoch. The warm-up ends at step 38, and triage_paper's router starts at step 76.
SETTINGS = {
    "data.size": 1000,
    "model": {"hidden": [8], "dropout": 0.2},
    "trainer": {"max_epochs": 4, "enable_progress_bar": False},
    "warmup": 0.5,
    "checkpoint_every": 5,
}


def dies(out, place, step, how, settings):
    owner, name = next(each for each in (fitting, results, TriageModule) if hasattr(each, place)), place
    original = getattr(owner, name)

    def sabotaged(*arguments, **options):
        if step is None or arguments[0].global_step == step:
            how()
        return original(*arguments, **options)

    setattr(owner, name, sabotaged)
    triage.train("demo", out, **SETTINGS | settings)


def interrupt(out, place, step=None, how=lambda: os.kill(os.getpid(), signal.SIGKILL), **settings):
    child = multiprocessing.get_context("fork").Process(target=dies, args=(out, place, step, how, settings))
    child.start()
    child.join()
    assert not (out / "report.html").exists()
    return child.exitcode


def finish(out, **settings):
    triage.train("demo", out, **SETTINGS | settings)
    return (out / "test_predictions.csv").read_text()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize(
    ("place", "step"),
    [
        ("on_train_batch_end", 2),
        ("on_train_batch_end", 27),
        ("on_train_batch_end", 39),
        ("on_train_batch_end", 68),
        ("on_validation_epoch_end", 57),
        ("finish", None),
        ("on_test_epoch_end", None),
        ("export", None),
        ("training_report", None),
    ],
)
def test_a_killed_run_ends_as_an_unbroken_one(unbroken, tmp_path, place, step):
    assert interrupt(tmp_path, place, step) == -signal.SIGKILL
    assert finish(tmp_path) == unbroken


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"method": "triage_paper"}, 47),
        ({"method": "triage_paper"}, 77),
        ({"method": "triage_paper"}, 103),
        ({"trainer.accumulate_grad_batches": 2}, 27),
        ({"trainer.val_check_interval": 5}, 46),
    ],
)
def test_so_does_one_with_two_stages_or_another_rhythm(tmp_path, settings, step):
    interrupt(tmp_path / "killed", "on_train_batch_end", step, **settings)
    assert finish(tmp_path / "killed", **settings) == finish(tmp_path / "unbroken", **settings)


@pytest.mark.parametrize("step", [43, 57])
def test_sigterm_is_no_success_and_the_run_carries_on(unbroken, tmp_path, step):
    status = interrupt(tmp_path, "on_train_batch_end", step, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert status == 128 + signal.SIGTERM
    assert finish(tmp_path) == unbroken


def test_a_full_disk_keeps_the_last_checkpoint(unbroken, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    assert interrupt(tmp_path, "on_train_batch_end", 43, fill_disk) == 1
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]
    assert finish(tmp_path) == unbroken


def test_changed_settings_are_named_and_refused(tmp_path):
    interrupt(tmp_path, "on_train_batch_end", 27)
    with pytest.raises(InputError, match=r"budget was 0\.3 and is 0\.1; seed was 0 and is 5"):
        finish(tmp_path, budget=0.1, seed=5)


def test_after_slurms_signal_the_model_is_an_unbroken_runs(unbroken, tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "77", "SLURM_JOB_NAME": "a", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    for name, value in (job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)

    def requeue():
        os.kill(os.getpid(), signal.SIGUSR1)
        os.kill(os.getpid(), signal.SIGTERM)

    interrupt(tmp_path / "run", "training_step", 23, requeue)
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    assert finish(tmp_path / "run") == unbroken


def test_a_damaged_checkpoint_is_named_and_a_damaged_log_is_passed_over(unbroken, tmp_path):
    interrupt(tmp_path, "on_train_batch_end", 43)
    whole = (last := tmp_path / "checkpoints/last.ckpt").read_bytes()
    last.write_bytes(whole[:3000])
    with pytest.raises(InputError, match=r"last\.ckpt is damaged.*delete it"):
        finish(tmp_path)
    last.write_bytes(whole)
    (tmp_path / "logs/version_0/metrics.csv").write_text("")
    assert finish(tmp_path) == unbroken
    assert "version_0/metrics.csv is damaged" in (tmp_path / "report.html").read_text()


def test_a_changed_split_is_refused(tmp_path):
    parts = np.repeat(["train", "validation", "test"], [400, 100, 100])
    settings = {"data": samples.feature_columns(tmp_path / "a.csv") | {"name": "table", "split": "part"}}
    samples.tickets().assign(part=parts).to_csv(tmp_path / "a.csv")
    interrupt(tmp_path / "run", "on_train_batch_end", 27, **settings)
    samples.tickets().assign(part=parts[::-1]).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="The data has changed"):
        finish(tmp_path / "run", **settings)
