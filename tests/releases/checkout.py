"""Run a script with the source code of an earlier release."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests import samples


def run_with_release(commit, script_name, directory, runs):
    """Run a script of this package in `directory`, with the settings `runs` as its JSON argument."""
    archive = subprocess.run(["git", "archive", commit], cwd=samples.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history holds the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as code:
        code.extractall(directory / "code", filter="data")
    subprocess.run(
        [sys.executable, "-c", Path(__file__).with_name(script_name).read_text(), json.dumps(runs)],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(directory / "code")},
        check=True,
    )
