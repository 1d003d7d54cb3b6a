"""Reading data, under the package that users import."""

from datamodules.catalog import load
from datamodules.stream import draw_stream

__all__ = ["draw_stream", "load"]
