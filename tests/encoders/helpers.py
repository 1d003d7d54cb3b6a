"""Run an encoder on texts or image files."""

import json

import pandas as pd
import torch

from datamodules.files.table import Table
from datamodules.items import Schema
from triage.models.encoders import describe, frozen, rebuild


def prepare_inputs(preprocessor, *columns, kind="text"):
    frame = pd.DataFrame({f"column_{index}": column for index, column in enumerate(columns)})
    return preprocessor(Table(frame), Schema(kind, list(frame)))


def compute_features(encoder, preprocessor, *columns, kind="text"):
    return frozen.embed(encoder, prepare_inputs(preprocessor, *columns, kind=kind), torch.device("cpu"))


def reload_encoder(encoder):
    """Rebuild `encoder` from its description and weights, as a model directory does."""
    reloaded = rebuild(json.loads(json.dumps(describe(encoder))))
    reloaded.load_state_dict(encoder.state_dict())
    return reloaded
