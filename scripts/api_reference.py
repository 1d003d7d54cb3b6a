"""Write docs/api.md from the docstrings of `triage`'s public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import triage

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
SECTIONS = {
    "Commands": "inspect train evaluate calibrate predict export_onnx serve compare mediate fetch",
    "Deciding": "Predictor TriageClassifier Costs Policy",
    "Training with your own Trainer": "load load_encoder TriageDataModule build_model TriageModule PaperModule "
    "OptimizerConfig export",
    "Mediation": "OnlineMediation MediationConfig draw_stream describe_humans LiveMediator",
    "Errors": "InputError NumericalError",
}
METHODS = {
    "Predictor": "predict stream predict_file",
    "TriageClassifier": "fit calibrate predict evaluate save",
    "OnlineMediation": "totals",
    "LiveMediator": "from_run from_scratch decide answer pending pending_in audit_log",
}
INTRODUCTION = """# API reference

Every name here is an attribute of `triage`. `python scripts/api_reference.py` writes this page from the docstrings.
A command takes its `--help` options as keywords: `budget=0.1`, `data={"path": frame}` or `**{"costs.review": 0.05}`.
"""


def reference() -> str:
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(entry for name in names.split() for entry in _entries(name))]
    return "\n".join(parts)


def _entries(name: str) -> Iterator[str]:
    value = getattr(triage, name)
    yield f"### {name}\n"
    if isinstance(value, type) and issubclass(value, BaseModel):
        fields = (
            f"- `{key}={field.default!r}` {field.description or ''}".strip()
            for key, field in value.model_fields.items()
        )
        yield f"{value.__doc__}\n\n" + "\n".join(fields) + "\n"
        return
    yield _described(name, value)
    for method in METHODS.get(name, "").split():
        yield _described(f"{name}.{method}", getattr(value, method))


def _described(name: str, value: Any) -> str:
    text, _, example = (inspect.getdoc(value) or "").partition(">>>")
    text, _, arguments = text.partition("Args:\n")
    parts = [] if isinstance(value, type) and issubclass(value, Exception) else [f"`{name}({_parameters(value)})`"]
    parts += [text.strip(), re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", re.sub(r"\n {5,}", " ", arguments)).strip()]
    return "\n\n".join(filter(None, [*parts, example and f"```pycon\n>>>{example}\n```"])) + "\n"


def _parameters(value: Any) -> str:
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))[1:-1]


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
