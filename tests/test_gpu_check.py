import pandas as pd
import torch

from benchmarks import gpu_check
from tests import samples


def test_a_reduced_run_writes_one_table_and_goes_on_after_a_failure(tiny_bert, tmp_path, monkeypatch):
    tickets = samples.tickets()
    (tmp_path / "hatespeech").mkdir()
    votes = {"hate_speech": tickets["rater_a"] == "spam", "neither": tickets["rater_a"] == "ham"}
    votes = pd.DataFrame(votes).astype(int).mul(2).assign(offensive_language=1, tweet=tickets["body"], id=tickets["id"])
    votes.to_csv(tmp_path / "hatespeech/labeled_data.csv", index=False)
    samples.galaxy_folder(tmp_path / "galaxy_zoo")
    monkeypatch.setattr(gpu_check, "device_tests", lambda: 1 / 0)
    encoders = ["--hatespeech_encoder", tiny_bert, "--galaxy_zoo_encoder", samples.save_vision_model(tmp_path / "vit")]
    options = [
        "--reduced",
        "--data",
        tmp_path,
        "--out",
        tmp_path / "table.md",
        "--only",
        "tests",
        "hatespeech",
        "galaxy_zoo",
    ]
    assert gpu_check.main(list(map(str, [*options, *encoders]))) == 1
    title, _, _, _, failed, texts, images = (tmp_path / "table.md").read_text().splitlines()
    assert (torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU") in title
    assert "FAILED: division by zero" in failed and "dropout callback costs" in texts and "system error 0." in images
