"""From settings to a data module, a LightningModule and a Trainer. `train` and `compare` both build theirs here."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import nn

from datamodules.batches import CPU
from datamodules.errors import InputError
from datamodules.inputs import Inputs, Preprocessor
from datamodules.inputs.features import SparseFeatures
from datamodules.inputs.linear import LinearModel
from datamodules.inputs.ngrams import Ngrams
from datamodules.inputs.others import Mixed, MixedPreprocessor
from datamodules.module import TriageDataModule, grown_batch
from triage.config import NGRAMS, CompareConfig, TrainConfig
from triage.console import console
from triage.decision.policy import Policy
from triage.methods.paper import TriagePaper
from triage.models.encoders import adapters, build_encoder
from triage.models.encoders.frozen import embedded_inputs
from triage.models.encoders.migrations import restore_encoder, restore_preprocessor
from triage.own_code import OWN_CLASS
from triage.serving.model_folder import own_predictions
from triage.training.build import build_model
from triage.training.module import TriageModule
from triage.training.paper import PaperModule
from triage.workflows.plan import Plan
from triage.workflows.trainer import build_trainer, fast_precision, start_method

SMALL_TABLE = 100_000
ROWS_FOR_LARGER_BATCH = 1000
"""From so many training rows, batches of 64 learn a table as well as those of 32, in half the time."""
MIN_BF16_IMAGE = 64
"""On a CPU, oneDNN's bf16 convolution gives wrong gradients once a feature map is a single pixel."""


class Experiment:
    """One data set and one encoder, which is loaded when it is first needed and then only once.

    `format_version` is the format that the run began in, which selects how its encoder reads the inputs.
    """

    def __init__(self, config: TrainConfig | CompareConfig, plan: Plan, format_version: int) -> None:
        self._format_version = format_version
        self.config, self.plan, model, kind = config, plan, config.model, plan.items.schema.kind
        self.is_frozen = model.frozen and model.encoder not in ("mlp", NGRAMS)
        self._is_head_alone = self.is_frozen or model.encoder == NGRAMS
        if model.linear and kind == "image":
            raise InputError("--model.linear needs texts or features, and these inputs are images.")
        if self.is_frozen and (model.lora_rank or model.gradient_checkpointing):
            raise InputError("A frozen encoder is not trained, so it takes neither LoRA nor gradient checkpointing.")
        trainer = build_trainer(config.trainer)
        self.processes, self.start_method = trainer.world_size, start_method(trainer)
        self.is_on_gpu = trainer.strategy.root_device.type != "cpu"
        # A forked child can use neither CUDA nor OpenMP's threads once its parent has.
        self.device = CPU if self.start_method == "fork" else trainer.strategy.root_device
        if self.start_method == "fork":
            torch.set_num_threads(1)
        self._defaults: dict[str, Any] = {"deterministic": "warn"} if self.is_on_gpu else {}  # for exact resuming
        self._defaults["enable_progress_bar"] = console.is_terminal or console.is_jupyter
        is_tiny = kind == "image" and model.image_size < MIN_BF16_IMAGE and not self.is_on_gpu
        if kind in ("text", "image") and not self._is_head_alone and not is_tiny:
            self._defaults["precision"] = fast_precision(trainer)
        self._encoders: dict[int | None, tuple[nn.Module, Preprocessor | None]] = {}
        self._prepared: Inputs | None = None

    def encoder(self, seed: int) -> tuple[nn.Module, Preprocessor | None]:
        model, kind = self.config.model, self.plan.items.schema.kind
        key = None if model.pretrained and not model.encoder.startswith(OWN_CLASS) else seed
        if key not in self._encoders:
            torch.manual_seed(seed)
            self._encoders = {key: (nn.Identity(), None) if kind == "probabilities" else build_encoder(model, kind)}
            self._prepared = None
            if self._format_version < 3:
                encoder, preprocessor = self._encoders[key]
                restore_encoder(encoder, self._format_version)
                restore_preprocessor(preprocessor, encoder)
        return self._encoders[key]

    def data(self, seed: int) -> TriageDataModule:
        (encoder, preprocessor), items = self.encoder(seed), self.plan.items
        is_fitted = items.schema.kind == "features" or self.config.model.encoder == NGRAMS  # to the split
        linear = self._linear()
        if self._format_version < 3:
            restore_preprocessor(linear)
        data = TriageDataModule(items, preprocessor, self.config.batch_size, seed, linear)
        is_table = items.schema.kind == "features" and items.reading.rules > 1
        if is_table and not self.config.batch_size and len(data.splits.train) >= ROWS_FOR_LARGER_BATCH:
            data.batch_size = max(data.batch_size, 64)
        if self.is_on_gpu and self.config.gpu_batch_size:
            data.batch_size = grown_batch(data.batch_size, self.config.gpu_batch_size, len(data.splits.train))
        if items.schema.kind == "probabilities":  # a baseline's network reads them as features
            own = own_predictions(data.inputs)
            data.inputs = torch.cat(
                [torch.from_numpy(own.logits).clamp(min=-20), torch.from_numpy(own.context)], 1
            ).float()
        elif self._prepared is None or is_fitted:
            data.inputs = (
                embedded_inputs(encoder, data.preprocessor, items, self.device) if self.is_frozen else data.inputs
            )
            self._prepared = getattr(data.inputs, "main", data.inputs)
        elif isinstance(data.preprocessor, MixedPreprocessor):
            data.inputs = Mixed(self._prepared, data.preprocessor.context(items.inputs, items.schema))
        else:
            data.inputs = self._prepared
        return data

    def module(self, data: TriageDataModule, method: str, policy: Policy, **options: float) -> TriageModule:
        config, head = self.config, self.config.model
        torch.manual_seed(data.seed)
        model = build_model(
            data, self._trainable_encoder(data), method, head.hidden, head.dropout, head.sigmoid, **options
        )
        if config.model.compile:
            model.encoder.compile(dynamic=True)
        growth = (data.batch_size / (config.batch_size or data.batch_size)) ** 0.5
        if self.plan.items.schema.kind == "features" and (epochs := self._epochs(data)):
            growth *= (config.trainer["max_epochs"] / epochs) ** 0.5  # fewer steps must be longer
        rates = {name: getattr(config.optimizer, name) * growth for name in ("lr", "encoder_lr")}
        shared = config.optimizer.model_copy(update=rates), self.plan.costs, policy
        if isinstance(model.method, TriagePaper):
            return PaperModule(model, policy.budget, *shared)
        return TriageModule(model, policy.budget, config.warmup, *shared)

    def trainer(self, data: TriageDataModule, stages: int, folder: Path, **own: Any) -> Trainer:
        if epochs := self._epochs(data):
            own = {"max_epochs": epochs * stages} | own
        # On SLURM, Lightning silently loads any hpc_ckpt file in its root folder, so that folder is one with none.
        return build_trainer(self._defaults | self.config.trainer, default_root_dir=folder / "logs", **own)

    def _epochs(self, data: TriageDataModule) -> int | None:
        epochs, visits = self.config.trainer.get("max_epochs"), self.config.max_visits
        if not epochs or not visits or self._is_head_alone:
            return epochs
        return min(epochs, max(1, round(visits / len(data.splits.train))))

    def _linear(self) -> LinearModel | None:
        model, items = self.config.model, self.plan.items
        if model.linear and items.schema.kind == "text" and model.encoder != NGRAMS:
            return LinearModel(Ngrams(model.social_media))
        # Without hidden layers the network is linear itself.
        if model.linear and items.schema.kind == "features" and model.hidden and len(items) <= SMALL_TABLE:
            return LinearModel(SparseFeatures())
        return None

    def _trainable_encoder(self, data: TriageDataModule) -> nn.Module | None:
        if self.is_frozen:
            return None
        encoder = deepcopy(self.encoder(data.seed)[0])
        if self.config.model.gradient_checkpointing:
            adapters.checkpoint_gradients(encoder)
        if self.config.model.lora_rank:
            inputs = getattr(data.inputs, "main", data.inputs)
            adapters.add_lora(encoder, self.config.model.lora_rank, inputs[data.splits.train[:2]])
        if self.config.model.frozen_layers:
            adapters.freeze_layers(encoder, self.config.model.frozen_layers)
        if not self.config.model.encoder_dropout:
            adapters.switch_off_dropout(encoder)
        return encoder
