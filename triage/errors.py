"""The two exceptions, under the package that users import."""

from datamodules.errors import InputError, NumericalError

__all__ = ["InputError", "NumericalError"]
