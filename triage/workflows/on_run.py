"""A command on a finished run takes that run's `--data.*` as its defaults. Importing this is cheap."""

import json
from pathlib import Path
from typing import Any

from datamodules.config import DataConfig, Section, validate
from datamodules.errors import InputError
from triage.settings import merge, nest
from triage.workflows.output_folder import stored_settings

_DECISIONS = ("human", "votes", "annotations")
_OF_THE_OLD_FILE = ("split", "split_names", "time", "ignore", "rules", "size")


def run_folder(run: str | Path) -> Path:
    """A run's own folder, if `run` is the model folder in it."""
    path = Path(run)
    if not (path / "model.json").is_file() and not (path / "model" / "model.json").is_file():
        raise InputError(f"{path} holds no model. Pass the --out folder of a finished `triage train`.")
    return path.parent if path.name == "model" and (path.parent / "config.yaml").is_file() else path


def resolve_on_run[Config: Section](command: type[Config], run: Path, file: Any, overrides: dict[str, Any]) -> Config:
    """Without `file` the data is left open, since the run's own need not exist any more: see `own_data`."""
    given = nest(overrides)
    if file is None:
        return validate(command, given)
    stored = stored_settings(run)["data"] if (run / "config.yaml").is_file() else {}
    return validate(command, merge({"data": _for_new_file(stored, given.get("data", {}), run) | {"path": file}}, given))


def own_data(run: Path, changes: DataConfig) -> DataConfig:
    """What the run was trained on, read as it was then."""
    if not (run / "config.yaml").is_file():
        raise InputError(f"{run} is a model folder alone, with no record of its data. Pass a labelled file.")
    stored = {"rules": 1} | stored_settings(run)["data"]
    return validate(DataConfig, stored | {name: getattr(changes, name) for name in changes.model_fields_set}, "data")


def _for_new_file(stored: dict[str, Any], given: dict[str, Any], run: Path) -> dict[str, Any]:
    folder = run / "model" if (run / "model").is_dir() else run
    try:
        model = json.loads((folder / "model.json").read_bytes())
        schema, classes = model["schema"], model["classes"]
    except (ValueError, KeyError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}. Put back a copy, or train again.") from error
    data = {key: value for key, value in stored.items() if key not in _OF_THE_OLD_FILE}
    if given.keys() & set(_DECISIONS):
        data = {key: value for key, value in data.items() if key not in (*_DECISIONS, "reviewer")}
    elif data.get("annotations"):  # without ids they name items by position, which holds only in the run's own file
        data |= {"skip_unknown_items": True} if schema["id"] else {"annotations": None}
    if schema["kind"] in ("text", "probabilities"):
        data[schema["kind"]] = schema["columns"]
    elif schema["kind"] == "image" and not stored:
        data |= {"image": schema["columns"][0], "image_pattern": schema["image_pattern"]}
    features = schema["columns"] if schema["kind"] == "features" else schema.get("context", [])
    return data | {"features": features, "classes": classes, "task": "classification" if classes else "regression"}
