"""Resolve settings: defaults for the kind of input, then a preset or file, then overrides."""

from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from datamodules.config import DataConfig, validate
from datamodules.errors import InputError, suggest
from triage.config import NGRAMS, CompareConfig, MediateConfig, TrainConfig

_PACKAGE = Path(__file__).parent
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"
_ADAPTED_BY = {"batch_size": "gpu_batch_size", "trainer.max_epochs": "max_visits"}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def resolve[Config: (TrainConfig, CompareConfig, MediateConfig)](
    command: type[Config], source: str | Path, overrides: dict[str, Any] | None = None
) -> Config:
    """`source` is a preset's name or a YAML file. Keys of `overrides` may be dotted, as on the command line."""
    layers: list[dict[str, Any]] = [_for_command(command, _read(source)), nest(overrides or {})]
    given = merge(*layers)
    kind = validate(DataConfig, given.get("data", {}), "data").kind
    names: list[str] = ["features" if kind == "probabilities" else kind]
    model = validate(command, given).model
    if command is MediateConfig:
        names.append("online")
    elif model.encoder == NGRAMS or (model.frozen and kind in ("text", "image")):
        names.append(NGRAMS if model.encoder == NGRAMS else "frozen")
    defaults: list[dict[str, Any]] = [
        _for_command(command, _read(PRESETS / "defaults" / f"{name}.yaml")) for name in names
    ]
    return validate(command, reduce(_override, [*defaults, *layers]))


def _override(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Whoever sets an option means that value, so the rule that would adapt it is dropped."""
    dropped = {rule for option, rule in _ADAPTED_BY.items() if flatten(top).get(option)}
    return merge({key: value for key, value in base.items() if key not in dropped}, top)


def defaults_by_kind(command: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """For each dotted option that depends on the kind of input, its value for each kind."""
    found: dict[str, dict[str, Any]] = {}
    for layer in ("features", "text", "image", *(["online"] if command is MediateConfig else ["frozen", NGRAMS])):
        for option, value in flatten(_read(PRESETS / "defaults" / f"{layer}.yaml")).items():
            found.setdefault(option, {})[layer] = value
    return found


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in top if isinstance(top[key], dict) and isinstance(base.get(key), dict)]
    return base | top | {key: merge(base[key], top[key]) for key in both}


def nest(values: dict[str, Any]) -> dict[str, Any]:
    """{"a.b": 1} as {"a": {"b": 1}}. Only the first dot nests: a sweep's keys are dotted themselves."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, inner = key.partition(".")
        nested = merge(nested, {section: {inner: value} if inner else value})
    return nested


def flatten(values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def _read(source: str | Path) -> dict[str, Any]:
    path = PRESETS / f"{source}.yaml" if source in preset_names() else Path(source)
    if not path.is_file():
        raise InputError(f"{str(source)!r} is neither a preset nor a file. {suggest(str(source), preset_names())}")
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings as `name: value`.")
    values = nest({str(key): value for key, value in values.items()})
    base = values.pop("extends", None)
    if base is not None and base not in preset_names():
        raise InputError(f"{path} extends the unknown preset {base!r}. {suggest(str(base), preset_names())}")
    return _override(_read(base), values) if base else values


def _for_command(command: type[BaseModel], values: dict[str, Any]) -> dict[str, Any]:
    """One file can serve all three commands: each leaves out the settings that only the others have."""
    known = {name for other in (TrainConfig, CompareConfig, MediateConfig) for name in other.model_fields}
    own = {key: value for key, value in values.items() if key in command.model_fields or key not in known}
    return {key: value for key, value in own.items() if value is not None or key != "mediation"}
