"""What only some users install."""

import os
from importlib.util import find_spec

from datamodules.errors import InputError


def require(extra: str, *modules: str) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its maker once it is imported
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This needs {missing[0]}. Install it with: pip install 'lightning-triage[{extra}]'")
