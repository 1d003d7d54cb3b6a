"""The docs' examples run, their commands parse, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

from tests import samples
from triage.cli import main
from triage.cli.parser import COMMANDS, parse
from triage.mediation.policies import POLICIES
from triage.methods import METHODS
from triage.settings import resolve

PAGES = sorted([*samples.ROOT.glob("*.md"), *samples.ROOT.glob("docs/*.md")])
BIN = Path(sys.executable).parent


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(page):
    """Its Python, and its `triage` commands, in order and in this process."""
    names = {}
    for language, code in blocks(samples.ROOT / f"docs/{page}.md", "bash", "python"):
        if language == "python":
            exec(code, names)
        elif page == "walkthrough":
            assert main(shlex.split(code.replace("\\\n", " "))[1:]) == 0


@pytest.fixture
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(METHODS), patch.dict(POLICIES):  # the examples add their own
        yield


@pytest.mark.usefixtures("_in_a_new_folder")
def test_the_walkthrough(tmp_path):
    run("walkthrough")
    decisions = samples.read_decisions(tmp_path / "decisions.csv")
    assert decisions["id"].tolist() == [f"{claim:05d}" for claim in range(2500, 3000)]
    assert decisions["defer"].sum() > pd.read_csv(tmp_path / "today.csv")["defer"].sum() == 25


@pytest.mark.usefixtures("_in_a_new_folder")
@pytest.mark.parametrize("name", ["training", "decisions", "mediation", "architecture"])
def test_python_examples(name, tmp_path):
    run(name)
    assert list(tmp_path.glob("runs/*/report.html"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    text = page.read_text().replace("\\\n", " ").replace("python scripts/train.py --", "triage train --")
    for line in re.findall(r"^triage (.*)", text, re.MULTILINE):
        command, arguments = parse(shlex.split(line, comments=True))
        if "config" in arguments and not (config := arguments.pop("config")).endswith(".yaml"):
            files = {"data.path", "data.annotations", "costs.matrix", "review.team", "warm_start", "out"}
            resolve(
                COMMANDS[command].config, config, {key: value for key, value in arguments.items() if key not in files}
            )
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / target).exists()
        assert not heading or re.search(f"(?im)^#+ {heading.replace('-', ' ')}$", (page.parent / target).read_text())


def test_the_slurm_script_trains(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    job = {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}", "SLURM_JOB_NUM_NODES": "1", "SLURM_NTASKS_PER_NODE": "1"}
    command = ["scripts/slurm.sh", "--config", "demo", "--data.size", "500", "--out", tmp_path / "run"]
    subprocess.run(command, cwd=samples.ROOT, env=os.environ | job, check=True)
    assert (tmp_path / "run/report.html").exists()
