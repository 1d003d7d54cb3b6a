import subprocess
import sys

import pytest

from triage.cli import main
from triage.config import CompareConfig, MediateConfig, TrainConfig
from triage.settings import preset_names, resolve


@pytest.mark.parametrize("command", [TrainConfig, CompareConfig, MediateConfig])
@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_resolves(preset, command):
    assert preset.startswith(resolve(command, preset).data.name)


def test_options_beat_the_file_which_beats_its_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: demo\nbudget: 0.1\nseed: 4\noptimizer.weight_decay: 0.5\n")
    config = resolve(TrainConfig, tmp_path / "mine.yaml", {"seed": 7})
    assert (config.data.name, config.budget, config.seed, config.optimizer.weight_decay) == ("demo", 0.1, 7, 0.5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config demo --budget 1.5", "--budget is 1.5"),
        ("train --config demo --budget nan", "--budget is 'nan'"),
        ("train --config demo --budgte 0.1", "Did you mean '--budget'"),
        ("train --config hatespeach", "Did you mean 'hatespeech'"),
        ("train --config demo --method selectve", "Did you mean 'selective'"),
        ("train --config demo --trainer.max_epoch 2", "Did you mean 'max_epochs'"),
        ("train --config table --data.path absent.csv", "absent.csv does not exist"),
        ("train --config synthetic --method selective", "needs classes"),
        ("train --config demo --data.size 100 --budget 0.05", "20 items are held out"),
        ("train --config demo --model.encoder timm/resnet18", "cannot read features"),
        ("train --config demo --trainer.strategy fsdp", "The strategy fsdp is not supported"),
        ("train --config demo --trainer.strategy deepspeed_stage_2", "deepspeed_stage_2 is not supported"),
        ("train --config demo --trainer.precision 16-true", "The precision 16-true is not supported"),
        ("train --config demo --trainer.callbacks NoSuchCallback", "NoSuchCallback"),
        ("train --config demo --method no_such.Method", "no_such.Method cannot be imported"),
        ("train --config demo --costs.miss.rde 3", "'rde' is not a class. Did you mean 'red'"),
        ("train --config demo --costs.miss.red -3", "--costs.miss.red is -3"),
        ("train --config synthetic --costs.miss.red 3", "--costs.miss needs classes"),
        ("train --config synthetic --review.combine", "--review.combine needs classes"),
        ("train --config demo --method selective --review.most 2", "needs the router"),
        ("compare --config demo --budgets 0.1 -1", "--budgets is '-1'"),
        ("mediate --config gauss_sine --policies umpier", "Did you mean 'umpire'"),
        ("mediate --config gauss_sine --trainer.devices 2 --trainer.accelerator cpu", "cannot run under DDP"),
        ("mediate --config synthetic", "does not apply to regression"),
        ("predict absent also_absent.csv", "absent does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(command, message, tmp_path, capsys):
    assert main([*command.split(), "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["--help", "train --config hatespeech --data.path absent --out x", "train --oops"])
def test_help_and_mistakes_come_before_the_heavy_imports(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "triage", *command.split()]
    lines = subprocess.run(arguments, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "triage.cli" in imported
    assert not imported & {"torch", "pandas", "numpy"}


def test_fetch_reads_the_data_and_the_encoder(tickets, tiny_bert, capsys):
    columns = ["--data.path", str(tickets), "--data.text", "body", "--data.label", "truth"]
    assert main(["fetch", "--config", "table", *columns, "--model.encoder", str(tiny_bert)]) == 0
    assert "600 items" in capsys.readouterr().out
    assert main(["fetch", "--config", "table", *columns, "--model.encoder", "no/such-model"]) == 2
    assert "'no/such-model' could not be loaded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "text"), [("--version", "lightning-triage 0."), ("train --help", "Default: 0.67; 0.5 for features.")]
)
def test_the_version_and_the_defaults_are_shown(command, text, capsys):
    with pytest.raises(SystemExit):
        main(command.split())
    assert text in " ".join(capsys.readouterr().out.split())
