"""A system, and the scores that it was fitted on, as plain values that load without pickle."""

import json
import math
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import InputError
from datamodules.files.storage import atomic
from datamodules.reviews import Outcomes, Reviews
from triage.decision.costs import Costs
from triage.decision.format_1 import BlendRouter
from triage.decision.held_out import HeldOut
from triage.decision.policy import Policy, Team
from triage.decision.predictions import Predictions
from triage.decision.recalibration import Recalibration
from triage.decision.router import ClassRouter, OwnScore, QuantityRouter
from triage.decision.rule import Threshold
from triage.decision.system import Level, System
from triage.reviewers.model import ReviewerModel

_ROUTERS = (BlendRouter, ClassRouter, OwnScore, QuantityRouter, Recalibration, ReviewerModel)
_DATA = (HeldOut, Outcomes, Predictions, Reviews)
_TYPES = {kind.__name__: kind for kind in (*_ROUTERS, *_DATA, Costs, Level, Policy, System, Team, Threshold)}


def to_plain(value: Any, arrays: dict[str, np.ndarray] | None = None) -> Any:
    """What JSON can hold. Given `arrays`, those are put there and only named."""
    if is_dataclass(value):
        own = {part.name: getattr(value, part.name) for part in fields(value) if part.init}
        return {"type": type(value).__name__} | to_plain(own, arrays)
    if isinstance(value, np.ndarray) and value.dtype == object:  # ids
        return {"type": "texts", "values": value.tolist()}
    if isinstance(value, np.ndarray) and arrays is not None:
        arrays[name := str(len(arrays))] = value
        return {"type": "stored", "name": name}
    if isinstance(value, np.ndarray):
        values = [None if math.isnan(number) else number for number in value.ravel().tolist()]
        return {"type": "array", "shape": list(value.shape), "values": values}
    if isinstance(value, dict):
        return {key: to_plain(part, arrays) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(part, arrays) for part in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any, arrays: Any = None) -> Any:
    if isinstance(value, list):
        return [from_plain(part, arrays) for part in value]
    if not isinstance(value, dict):
        return value
    match value.get("type"):
        case "texts":
            return np.array(value["values"], object)
        case "stored":
            return arrays[value["name"]]
        case "array":
            return np.array(value["values"], float).reshape(value["shape"])
    parts = {key: from_plain(part, arrays) for key, part in value.items() if key != "type"}
    return _TYPES[value["type"]](**parts) if "type" in value else parts


def save_arrays(value: Any, path: Path) -> None:
    arrays: dict[str, Any] = {}
    layout = json.dumps(to_plain(value, arrays))
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, layout=np.frombuffer(layout.encode(), np.uint8), **arrays)


def load_arrays(path: Path) -> Any:
    try:
        with np.load(path) as arrays:
            return from_plain(json.loads(arrays["layout"].tobytes()), arrays)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged. Put back a copy, or delete it to read the run's data again.") from error
