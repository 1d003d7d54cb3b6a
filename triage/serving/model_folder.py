"""The model folder: safetensors and JSON, which load alone, offline and without pickle."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from datamodules.errors import InputError
from datamodules.files.storage import atomic
from datamodules.inputs import Inputs, Preprocessor
from datamodules.inputs.features import FeaturePreprocessor
from datamodules.inputs.images import ImagePreprocessor
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.others import MixedPreprocessor, ProbabilityPreprocessor, TensorPreprocessor, read_as_format_1
from datamodules.inputs.text import TextPreprocessor
from datamodules.items import Schema
from triage.decision.predictions import Predictions
from triage.decision.storage import from_plain, to_plain
from triage.decision.system import System
from triage.methods import METHODS, migrations
from triage.methods.network import TriageModel
from triage.models import encoders
from triage.models.encoders.adapters import merge_lora
from triage.models.encoders.migrations import migrate_model_description, restore_encoder
from triage.models.head import HeadShape
from triage.models.inference import run_batches
from triage.own_code import import_path
from triage.serving.onnx_network import FILE_NAME, OnnxNetwork

FORMAT_VERSION = 3
PREPROCESSORS: dict[str, Any] = {
    "text": TextPreprocessor,
    "image": ImagePreprocessor,
    "features": FeaturePreprocessor,
    "probabilities": ProbabilityPreprocessor,
    "tensor": TensorPreprocessor,
}
BATCH_SIZES = {"text": 64, "image": 32, "tensor": 64, "features": 8192}
FEW_ITEMS = 64
"""Setting batches up would take longer than a small network takes for these."""


@dataclass
class Bundle:
    """Everything that a model folder holds."""

    model: TriageModel | None
    """None in an export, and where the inputs are someone's own probabilities."""
    preprocessor: Preprocessor
    schema: Schema
    classes: list[str]
    system: System | None = None
    """None for a mediator that started untrained."""
    frozen_encoder: nn.Module | None = None
    """If set, `model` reads this encoder's embeddings."""
    humans: dict[str, Any] | None = None
    """What the data showed about the humans, for a mediator to start from."""
    linear: LinearModel | None = None
    """The system blends its output with the network's."""
    exported: OnnxNetwork | None = None

    @property
    def network(self) -> TriageModel:
        if self.exported:
            raise InputError(
                "This needs the network in torch, and an export holds it as ONNX. Use the run that was exported."
            )
        if self.model is None:
            raise InputError("This run was fitted on a file's own probabilities, so it has no network.")
        return self.model

    @property
    def encoder(self) -> nn.Module:
        return self.network.encoder if self.frozen_encoder is None else self.frozen_encoder

    @property
    def layers(self) -> nn.Module:
        return nn.ModuleDict(
            {"model": self.model or nn.Identity(), "frozen_encoder": self.frozen_encoder or nn.Identity()}
        )

    def predictions(self, inputs: Inputs, device: torch.device) -> Predictions:
        """For all that the preprocessor has made ready. The layers must be on `device`."""
        if self.exported:
            return self.exported.predictions(inputs, BATCH_SIZES[self.schema.kind])
        if self.model is None:
            return own_predictions(inputs)
        forward = partial(self.model.hand_over, frozen_encoder=self.frozen_encoder)
        if self.schema.kind == "features" and device.type == "cpu" and len(inputs) <= FEW_ITEMS:
            with torch.inference_mode(), torch.autocast("cpu", enabled=False):
                return self.model.predictions(forward(inputs[np.arange(len(inputs))]))
        return self.model.predictions(run_batches(self.layers, forward, inputs, BATCH_SIZES[self.schema.kind], device))

    def save(self, folder: Path) -> None:
        with _new_folder(folder) as scratch:
            scratch.mkdir()
            description = {
                "format_version": FORMAT_VERSION,
                "classes": self.classes,
                "schema": asdict(self.schema),
                "preprocessing": self.preprocessor.save(scratch),
                "linear": self.linear and self.linear.save(scratch),
            }
            if self.model is not None:
                description |= self._save_network(self.model, scratch)
            if self.exported:
                self.exported.save(scratch)
                description["onnx"] = {"routing": self.exported.routing}
            for name, content in {"model": description, "system": to_plain(self.system), "humans": self.humans}.items():
                (scratch / f"{name}.json").write_text(
                    json.dumps(content, indent=1 if name == "model" else None), encoding="utf-8"
                )

    def _save_network(self, model: TriageModel, folder: Path) -> dict[str, Any]:
        layers, method = deepcopy(self.layers).cpu().float(), model.method
        merge_lora(layers)
        # Copies, because safetensors takes neither tied nor channels-last weights.
        weights = {name: w.clone(memory_format=torch.contiguous_format) for name, w in layers.state_dict().items()}
        (folder / "weights.safetensors").write_bytes(save(weights))  # save_file would hide it from colleagues
        return {
            "method": {"name": method.name, "class": import_path(type(method)), "options": method.options},
            "head": asdict(model.head.shape),
            "frozen": self.frozen_encoder is not None,
            "encoder": encoders.describe(self.encoder),
        }

    @classmethod
    def load(cls, folder: Path, encoder: nn.Module | None = None) -> "Bundle":
        """`folder` is a run or its `model` folder. `encoder` stands in for a class that cannot be imported."""
        folder, description = read_description(folder)
        with _reading(folder):
            if (format_version := description["format_version"]) < 3:
                description = migrate_model_description(description)
                if encoder is not None:
                    restore_encoder(encoder, format_version)
            schema, settings = Schema(**description["schema"]), dict(description["preprocessing"])
            context = settings.pop("context", None)
            preprocessor = (LinearModel if "linear" in settings else PREPROCESSORS[schema.kind]).load(folder, settings)
            if context:
                preprocessor = MixedPreprocessor(preprocessor, FeaturePreprocessor.load(folder, context))
            bundle = cls(None, preprocessor, schema, description["classes"], humans=_json(folder / "humans.json"))
            if description.get("linear"):
                bundle.linear = LinearModel.load(folder, description["linear"])
            if "onnx" in description:
                bundle.exported = OnnxNetwork(folder / FILE_NAME, **description["onnx"])
            weights = load_file(folder / "weights.safetensors") if "head" in description else {}
            if format_version == 1:
                weights = bundle._migrate_from_format_1(description, weights)
            else:
                bundle.system = from_plain(_json(folder / "system.json"))
            if weights:
                bundle._load_network(description, weights, encoder)
        return bundle

    def _load_network(self, description: dict[str, Any], weights: dict[str, Any], encoder: nn.Module | None) -> None:
        encoder = encoders.rebuild(description["encoder"]) if encoder is None else encoder
        frozen, method = description["frozen"], description["method"]
        name = method["name"] if method["name"] in METHODS else method.get("class", method["name"])
        shape = HeadShape(**description["head"] | {"hidden": tuple(description["head"]["hidden"])})
        self.model = TriageModel(nn.Identity() if frozen else encoder, shape, name, **method["options"])
        self.frozen_encoder = encoder if frozen else None
        self.layers.eval().load_state_dict(weights)
        if self.system:
            self.model.method.set_costs(self.system.costs)

    def _migrate_from_format_1(self, description: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
        read_as_format_1(self.preprocessor)
        self.system = migrations.system_of(weights, description["calibration"], len(self.classes))
        return migrations.network_weights(weights)


def own_predictions(inputs: Any) -> Predictions:
    """From the inputs of a run on probabilities."""
    if isinstance(inputs, torch.Tensor):
        return Predictions.from_probabilities(inputs.numpy())
    return Predictions.from_probabilities(inputs.main.numpy(), inputs.context[np.arange(len(inputs))].numpy())


def read_description(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The model folder in or at `folder`, and its `model.json`."""
    folder = folder / "model" if (folder / "model").is_dir() else folder
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} holds no model. Pass the --out folder of a finished `triage train`.")
    with _reading(folder):
        description = _json(folder / "model.json")
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer lightning-triage. Upgrade to open it.")
    return folder, description


def read_system(folder: Path) -> System:
    """Without loading the network, where the format allows."""
    folder, description = read_description(folder)
    with _reading(folder):
        system = (
            Bundle.load(folder).system
            if description["format_version"] == 1
            else from_plain(_json(folder / "system.json"))
        )
    if system is None:
        raise InputError(f"{folder} belongs to a mediator that started untrained. Open it with LiveMediator.")
    return system


def copy_with_system(source: Path, system: System, folder: Path) -> None:
    source, description = read_description(source)
    if description["format_version"] == 1:  # that format kept its router among the weights
        replace(Bundle.load(source), system=system).save(folder)
        return
    with _new_folder(folder) as scratch:
        shutil.copytree(source, scratch, copy_function=shutil.copyfile)
        (scratch / "system.json").write_text(json.dumps(to_plain(system)), encoding="utf-8")


def _new_folder(folder: Path) -> Any:
    if folder.exists():
        raise InputError(f"{folder} already exists, and a model is never overwritten.")
    return atomic(folder)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}. Put back a copy, or train again.") from error
