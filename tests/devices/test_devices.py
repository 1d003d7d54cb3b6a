"""Runs `scenarios.py` on each device, in a process of its own: the emulated one cannot be uninstalled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests import samples

needs_emulator = pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")
    or not hasattr(getattr(torch._C, "_acc", None), "create_empty_tensor"),
    reason="this torch lacks the private APIs that the emulated device is built on",
)


def run_scenarios(device, *options):
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("scenarios.py"), *options]
    environment = os.environ | {"TRIAGE_TEST_DEVICE": device}
    return subprocess.run(command, cwd=samples.ROOT, env=environment, capture_output=True, text=True)


@needs_emulator
def test_on_the_emulated_device():
    outcome = run_scenarios("emu")
    assert outcome.returncode == 0, outcome.stdout[-6000:]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_on_cuda():
    outcome = run_scenarios("cuda")
    assert outcome.returncode == 0, outcome.stdout[-6000:]
