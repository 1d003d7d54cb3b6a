"""The commands, as Python functions. Settings override a config, and their keys may be dotted.

    triage.train("hatespeech", "runs/first", budget=0.1, trainer={"max_epochs": 2})

They are checked before the heavy imports, so that a mistake is reported at once.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.errors import InputError
from datamodules.files.storage import atomic
from triage import extras
from triage.config import CalibrateConfig, CompareConfig, EvaluateConfig, ExportConfig, MediateConfig, TrainConfig
from triage.settings import resolve
from triage.workflows.on_run import resolve_on_run, run_folder
from triage.workflows.output_folder import OutputFolder, add_earlier_defaults

if TYPE_CHECKING:
    import pandas as pd

    from triage.serving.predictor import Summary


def inspect(config: str | Path = "table", out: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Show what is understood of the data, and what `train` would refuse. Returns what the JSON file `out` holds."""
    settings = resolve(TrainConfig, config, overrides)
    if out is not None and Path(out).exists() and not _is_inspection(Path(out)):
        raise InputError(f"{out} exists and is not an earlier output of `triage inspect`. Choose another --out.")
    from triage.workflows import inspection

    found = inspection.run(settings)
    if out is not None:
        with atomic(Path(out)) as scratch:
            scratch.write_text(json.dumps(found, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return found


def train(config: str | Path, out: str | Path, **overrides: Any) -> dict[str, Any]:
    """Train, calibrate, test and export. Returns what `metrics.json` holds, with NaN for its nulls."""
    settings = resolve(TrainConfig, config, add_earlier_defaults(overrides, Path(out)))
    folder = OutputFolder(Path(out), settings, config)
    from triage.workflows import training

    return training.run(settings, folder)


def evaluate(run: str | Path, file: Any, out: str | Path, **overrides: Any) -> dict[str, Any]:
    """Measure a finished run on new labelled data. Returns what `metrics.json` holds."""
    settings = resolve_on_run(EvaluateConfig, run := run_folder(run), file, overrides)
    folder = OutputFolder(Path(out), settings)
    from triage.workflows import evaluation

    return evaluation.evaluate(run, settings, folder)


def calibrate(run: str | Path, file: Any = None, out: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Make a new run with another budget, costs, reviewers or target error. Returns what `metrics.json` holds."""
    settings = resolve_on_run(CalibrateConfig, run := run_folder(run), file, overrides)
    folder = _new_run(out, settings)
    from triage.workflows import evaluation

    return evaluation.calibrate(run, settings, file is not None, folder)


def predict(run: str | Path, input: Any, out: str | Path, device: str | None = None, **options: Any) -> "Summary":
    """Write decisions on new items as CSV. `options` are those of `Predictor.stream`."""
    for path in (run, input, *(options.get(name) for name in ("answers", "available", "team"))):
        if isinstance(path, str | Path) and not Path(path).exists():
            raise InputError(f"{path} does not exist.")
    from triage.workflows import prediction

    return prediction.run(run, input, out, device, options)


def export_onnx(run: str | Path, file: Any = None, out: str | Path | None = None, **overrides: Any) -> dict[str, Any]:
    """Make a new run whose network is ONNX. Returns what `metrics.json` holds."""
    extras.require("onnx", "onnx", "onnxruntime", "onnxscript")
    settings = resolve_on_run(ExportConfig, run := run_folder(run), file, overrides)
    folder = _new_run(out, settings)
    from triage.workflows import export

    return export.run(run, settings, file is not None, folder)


def serve(
    run: str | Path,
    state: str | Path,
    port: int = 8000,
    host: str = "127.0.0.1",
    audit: float | None = None,
    device: str | None = None,
) -> None:
    """Decide over HTTP, and keep every decision and answer. Any host but loopback needs a token in $TRIAGE_TOKEN."""
    extras.require("serve", "fastapi", "uvicorn")
    run = run_folder(run)
    from triage.workflows import service

    service.run(run, Path(state), host, port, audit, device)


def compare(config: str | Path, out: str | Path, **overrides: Any) -> "pd.DataFrame":
    """Train methods by budgets by seeds. Returns what `results.csv` holds."""
    settings = resolve(CompareConfig, config, add_earlier_defaults(overrides, Path(out)))
    folder = OutputFolder(Path(out), settings)
    from triage.workflows import comparison

    return comparison.run(settings, folder)


def mediate(config: str | Path, out: str | Path, **overrides: Any) -> "pd.DataFrame":
    """Simulate policies on the same streams. Returns what `results.csv` holds."""
    settings = resolve(MediateConfig, config, overrides)
    folder = OutputFolder(Path(out), settings)
    from triage.workflows import mediation

    return mediation.run(settings, folder)


def fetch(config: str | Path, **overrides: Any) -> None:
    """Download a config's data and weights, for machines without a network."""
    settings = resolve(TrainConfig, config, overrides)
    from datamodules import catalog
    from triage.console import console
    from triage.models.encoders import build_encoder

    items = catalog.read(settings.data)
    if items.schema.kind in ("text", "image"):
        build_encoder(settings.model, items.schema.kind)
    console.print(f"Ready to run offline: {len(items):,} items and the encoder {settings.model.encoder}.")


def _new_run(out: str | Path | None, settings: Any) -> OutputFolder:
    if out is None:
        raise InputError("Pass the new run's folder as `out`.")
    return OutputFolder(Path(out), settings)


def _is_inspection(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(200)
    return not head or (head.startswith(b'{\n  "items": ') and b'"decisions": ' in head)
