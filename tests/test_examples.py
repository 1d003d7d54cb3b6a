import runpy
import sys

import pytest

import triage
from scripts import api_reference
from tests import samples

EXPECTED = {
    "fine_tune": "p_refuse",
    "own_model": "keeps the error under 0.1",
    "team": "Overruled",
    "costs": "aware: an item costs",
    "production_loop": '"pending":0',
}


@pytest.mark.parametrize("name", sorted({path.stem for path in samples.ROOT.glob("examples/*.py")} - {"simulated"}))
def test_an_example_runs(name, tiny_bert, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(samples.ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, str(tiny_bert)])
    runpy.run_path(str(samples.ROOT / f"examples/{name}.py"))
    assert EXPECTED[name] in capsys.readouterr().out


def test_the_api_reference_is_whole_and_current():
    assert sorted(" ".join(api_reference.SECTIONS.values()).split()) == sorted(triage.__all__)
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.reference(), "Run scripts/api_reference.py"
