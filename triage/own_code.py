"""Users' own classes, by import path."""

import sys
from importlib import import_module
from pathlib import Path

from datamodules.errors import InputError

OWN_CLASS = "python:"


def import_path(cls: type) -> str:
    return f"{OWN_CLASS}{cls.__module__}.{cls.__qualname__}"


def look_in_working_folder() -> None:
    """As `python -m` does, but last, so that no installed package is shadowed."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_class[T](path: str, base: type[T]) -> type[T]:
    """The subclass of `base` at `module.Class`."""
    module, _, name = path.removeprefix(OWN_CLASS).replace(":", ".").rpartition(".")
    look_in_working_folder()
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{path} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path} is no subclass of {base.__name__}.")
    return found
