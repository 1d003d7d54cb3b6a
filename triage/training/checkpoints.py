"""Checkpoints that earlier releases wrote."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.module import TriageDataModule
from triage.decision.storage import to_plain
from triage.methods.migrations import network_weights, system_of
from triage.methods.network import TriageModel
from triage.models.encoders.migrations import restore_encoder, restore_preprocessor
from triage.models.encoders.text import TextEncoder

FORMAT = 3


def migrate(checkpoint: dict[str, Any], classes: int) -> None:
    """Bring it to FORMAT, in place."""
    state = checkpoint["triage"]
    if state["format"] > FORMAT:
        raise InputError("This checkpoint was written by a newer lightning-triage. Upgrade to open it.")
    if state["format"] == 1:
        system, best = system_of(checkpoint["state_dict"], state["calibration"], classes), state["best"]
        outcome = {"system": to_plain(system), "scored": None, "is_filtered": False}
        checkpoint["state_dict"] = network_weights(checkpoint["state_dict"]) | {"_extra_state": outcome}
        checkpoint["triage"] = {
            "began_in_format": 1,
            "best": {
                "lowest_cost": best["lowest_error"],
                "weights": network_weights(best["weights"]),
                "step": best["step"],
            },
            "unfiltered": {},
            "earlier_scores": state["earlier_gains"],
            "random": state["random"],
        }
    checkpoint["triage"]["format"] = FORMAT  # format 3 has the layout of 2; `began_in_format` selects the encoder


def restore_data(data: TriageDataModule, encoder: nn.Module, format_version: int) -> None:
    """Make `data` split and prepare its items as it did for a checkpoint of format 1 or 2."""
    if format_version == 1:
        data.follow_format_1()
    if any([restore_preprocessor(data.preprocessor, encoder), restore_preprocessor(data.linear)]):
        data.refit_preprocessing()


def restore_model(model: TriageModel, state_dict: dict[str, Tensor], format_version: int) -> TriageModel:
    """Return a model with the encoder that the weights in a checkpoint of format 1 or 2 were trained with.

    It is `model` itself, unless removing the encoder's dense layers changes the dimension of its features.
    """
    for encoder in model.encoders:
        restore_encoder(encoder, format_version)
    extra_width = len(state_dict["model.scale.mean"]) - len(model.scale.mean)
    if not extra_width or not isinstance(model.encoder, TextEncoder):
        return model
    shape = replace(model.head.shape, width=model.head.shape.width + extra_width)
    return TriageModel(model.encoder, shape, model.method.name, **model.method.options)
