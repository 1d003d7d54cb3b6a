"""Fixtures for the whole suite. Nothing here or in any test reaches the network."""

import os
from pathlib import Path

import pytest

os.environ.update(HF_HUB_OFFLINE="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")

import torch
from hypothesis import settings

import triage
from tests import samples

torch.set_num_threads(1)  # a plugin may have imported torch already, and a fork after threads would hang
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    for name in ("TRIAGE_CACHE", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("TRIAGE_DATA") or samples.ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("needs the public data sets in the folder that TRIAGE_DATA names")
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return samples.save_text_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    path = tmp_path_factory.mktemp("tickets") / "tickets.csv"
    samples.tickets().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def feature_run(tmp_path_factory, tickets):
    out = tmp_path_factory.mktemp("features") / "run"
    triage.train("table", out, data=samples.feature_columns(tickets), budget=0.3, trainer={"max_epochs": 6})
    return out


@pytest.fixture(scope="session")
def text_run(tmp_path_factory, tickets, tiny_bert):
    out = tmp_path_factory.mktemp("text") / "run"
    settings = {"model.encoder": str(tiny_bert), "trainer.max_epochs": 2, "optimizer.encoder_lr": 3e-3}
    triage.train("table", out, data=samples.text_columns(tickets), budget=0.3, **settings)
    return out
