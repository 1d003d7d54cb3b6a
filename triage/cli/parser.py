"""Command-line options, made from the config classes so that the two cannot disagree."""

from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_origin

import yaml
from pydantic import BaseModel

from datamodules.config import options
from datamodules.errors import InputError, suggest
from triage import workflows
from triage.config import CalibrateConfig, CompareConfig, EvaluateConfig, ExportConfig, MediateConfig, TrainConfig
from triage.settings import defaults_by_kind, preset_names


class Command(NamedTuple):
    function: Callable[..., Any]
    usage: str
    arguments: dict[str, dict[str, Any]]
    """Its own, as `add_argument` takes them."""
    config: type[BaseModel] | None = None


def _path(meaning: str, **more: Any) -> dict[str, Any]:
    return {"type": Path, "help": meaning} | more


_CONFIG = {"--config": {"required": True, "help": f"A YAML file, or one of: {', '.join(preset_names())}."}}
_RUN = {"run": _path("A finished run, or its model folder.")}
_RESUMABLE = _CONFIG | {"--out": _path("A new folder, or an interrupted one.", required=True)}
_NEW = {"--out": _path("A new folder.", required=True)}
_OWN_FILE = {"file": _path("Labelled items. Default: the run's own held-out ones.", nargs="?")}
_DECIDING: dict[str, dict[str, Any]] = {
    "--audit": {
        "type": float,
        "metavar": "SHARE",
        "help": "Also send people this share of the other items, within the budget.",
    },
    "--device": {"help": "Such as cpu or cuda:1. Default: a GPU if there is one."},
}
_SERVE: dict[str, dict[str, Any]] = {
    "--state": _path(
        "The folder that keeps decisions and answers: new, or an earlier one.", required=True, metavar="DIR"
    ),
    "--port": {"type": int, "default": 8000, "help": "0 takes a free one. Default: 8000."},
    "--host": {"default": "127.0.0.1", "help": "Any but loopback needs a token in $TRIAGE_TOKEN. Default: 127.0.0.1."},
}
_PREDICT = {
    "input": _path("A table with the training columns, or a folder or zip of images."),
    "--out": _path("The CSV file to write.", required=True),
    "--max_deferred": {"type": int, "metavar": "N", "help": "Defer at most the N highest-scoring items."},
    "--answers": _path("A table of item, reviewer and label: what people have said so far.", metavar="FILE"),
    "--available": _path("A table of item and reviewer: who may be asked about what. Default: anyone.", metavar="FILE"),
    "--team": _path(
        "A table of reviewer, capacity (a share or a count) and price. Default: the run's.", metavar="FILE"
    ),
    "--decimal": {"choices": [".", ","], "help": "The decimal mark, where the file and training leave it open."},
}
_ON_CONFIG = "--config PRESET|FILE.yaml [options]"
COMMANDS = {
    "inspect": Command(
        workflows.inspect, f"{_ON_CONFIG} [--out FILE.json]", _CONFIG | {"--out": _path("A JSON file.")}, TrainConfig
    ),
    "train": Command(workflows.train, f"{_ON_CONFIG} --out FOLDER", _RESUMABLE, TrainConfig),
    "evaluate": Command(
        workflows.evaluate,
        "RUN FILE [options] --out FOLDER",
        _RUN | {"file": _path("Labelled items.")} | _NEW,
        EvaluateConfig,
    ),
    "calibrate": Command(
        workflows.calibrate, "RUN [FILE] [options] --out NEW_RUN", _RUN | _OWN_FILE | _NEW, CalibrateConfig
    ),
    "predict": Command(workflows.predict, "RUN INPUT [options] --out FILE.csv", _RUN | _PREDICT | _DECIDING),
    "export": Command(
        workflows.export_onnx, "RUN [FILE] [--int8] --out NEW_RUN", _RUN | _OWN_FILE | _NEW, ExportConfig
    ),
    "serve": Command(workflows.serve, "RUN --state DIR [options]", _RUN | _SERVE | _DECIDING),
    "compare": Command(workflows.compare, f"{_ON_CONFIG} --out FOLDER", _RESUMABLE, CompareConfig),
    "mediate": Command(workflows.mediate, f"{_ON_CONFIG} --out FOLDER", _RESUMABLE, MediateConfig),
    "fetch": Command(workflows.fetch, _ON_CONFIG, _CONFIG, TrainConfig),
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # slow, and seldom needed

        print(f"lightning-triage {version('lightning-triage')}")
        parser.exit()


def parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the arguments of its function."""
    version: dict[str, Any] = {
        "action": _Version,
        "nargs": 0,
        "default": SUPPRESS,
        "help": "Show the version and exit.",
    }
    parser = _Parser("triage", description="Models that share work with people.", allow_abbrev=False)
    parser.add_argument("--version", **version)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = str(command.function.__doc__).partition(". ")[0].rstrip(".") + "."
        usage = f"triage {name} {command.usage}"
        own = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, usage=usage, prog=f"triage {name}"
        )
        if name in argv[:1]:
            for argument, how in (command.arguments | {"--version": version}).items():
                own.add_argument(argument, **how)
            if command.config:
                _add_settings(own, command.config, argv)

    arguments, unknown = parser.parse_known_args(argv)
    name = vars(arguments).pop("command")
    if unknown:
        config = COMMANDS[name].config
        known = [*COMMANDS[name].arguments, *(f"--{option}" for option in (options(config) if config else ()))]
        raise InputError(f"Unknown option {unknown[0]}. {suggest(unknown[0], known)}")
    return name, vars(arguments)


def _add_settings(command: ArgumentParser, config: type[BaseModel], argv: list[str]) -> None:
    groups: dict[str, Any] = {"": command}
    by_kind = defaults_by_kind(config) if {"-h", "--help"} & set(argv) and "model" in config.model_fields else {}
    for name, field in options(config).items():
        section = name.rpartition(".")[0]
        if section not in groups:
            groups[section] = command.add_argument_group(section)
        described = _with_default(field, by_kind.get(name)).replace("%", "%%")
        if get_origin(field.annotation) is dict:
            command.add_argument_group(f"--{name}.NAME", described)
            # Its keys are open, so those that were typed become options.
            for flag in dict.fromkeys(word.partition("=")[0] for word in argv if word.startswith(f"--{name}.")):
                nargs = "+" if name == "sweep" else None
                command.add_argument(
                    flag, dest=flag[2:], type=_yaml_value, nargs=nargs, default=SUPPRESS, help=SUPPRESS
                )
            continue
        shape: dict[str, Any] = {"metavar": "X"}
        if get_origin(field.annotation) is list:
            shape["nargs"] = "*"
        elif field.annotation in (bool, bool | None):
            shape = {"nargs": "?", "const": True, "metavar": "true|false"}
        groups[section].add_argument(f"--{name}", default=SUPPRESS, help=described, **shape)


def _with_default(field: Any, by_kind: dict[str, Any] | None) -> str:
    def typed(value: Any) -> str:
        if isinstance(value, list):
            return " ".join(map(typed, value)) or "none"
        return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    described = field.description or ""
    others = [f"{typed(value)} for {kind}" for kind, value in (by_kind or {}).items()]
    if "Default" in described or field.default in (None, [], {}):
        return f"{described} Set to {', '.join(others)}." if others else described
    return f"{described} Default: {'; '.join([typed(field.default), *others])}."


def _yaml_value(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return text
